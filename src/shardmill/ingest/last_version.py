"""The version that an ingest starts from. Its records are loaded only if they are asked for."""

from functools import cached_property

import numpy as np

from shardmill.schema.features import Layout
from shardmill.schema.settings import Config
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest
from shardmill.versions.records import Records, load_records
from shardmill.versions.schema_changes import changed_settings


class LastVersion:
    """A dataset's latest version, or none."""

    def __init__(self, folder: Folder, manifest: Manifest | None, config: Config) -> None:
        self.folder, self.manifest, self.config = folder, manifest, config
        self.count = sum(map(manifest.count, manifest.splits)) if manifest else 0

    @cached_property
    def records(self) -> Records:
        """Its records."""
        return load_records(self.folder, self.manifest, self.config.ingest.rebuild)

    def lends_bodies(self, layout: Layout) -> bool:
        """Whether its bodies can be copied into a version with this layout."""
        manifest = self.manifest
        return bool(manifest and manifest.layout.body == layout.body and not changed_settings(manifest, self.config))

    def reusable(self, layout: Layout) -> np.ndarray:
        """The contents whose bodies can be."""
        return self.records.content if self.lends_bodies(layout) else np.empty((0, 2), np.uint64)
