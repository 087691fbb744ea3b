"""The version that an ingest starts from. Its records are loaded only if they are asked for."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from shardmill.schema.features import Layout
from shardmill.schema.settings import Config
from shardmill.schema.splits import SPLITS
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest
from shardmill.versions.diff import changed_settings
from shardmill.versions.records import Records, load_records


class NotOnlyAdded(Exception):
    """The plan needs every item and record, and not only those that the arrivals touch."""


class Settled(NamedTuple):
    """The records that a plan only counts, which `ingest/plan/appending.py` picks. As a rule there are none.

    `brought` says whether those of the validation and of the test split have that split from the source.
    """

    records: int = 0
    by_class: np.ndarray = np.zeros((len(SPLITS), 0), np.int64)
    brought: tuple[bool, ...] = (False, False)

    def counts(self, classes: int) -> np.ndarray:
        """How many each split has of each of the first so many classes. Without classes, all are of the first."""
        return np.pad(self.by_class, ((0, 0), (0, classes)))[:, :classes]


class LastVersion:
    """A dataset's latest version, or none."""

    def __init__(self, folder: Folder, manifest: Manifest | None, config: Config) -> None:
        self._folder, self.manifest, self._config = folder, manifest, config
        self.settled = Settled()

    def narrowed_to(self, records: Records, settled: Settled) -> "LastVersion":
        """The same version, of which a plan sees only these records."""
        narrow = LastVersion(self._folder, self.manifest, self._config)
        narrow.records, narrow.settled = records, settled
        return narrow

    @cached_property
    def records(self) -> Records:
        """Its records, but for the settled ones."""
        return load_records(self._folder, self.manifest, self._config.ingest.rebuild)

    def lends_bodies(self, layout: Layout) -> bool:
        """Whether its bodies can be copied into a version with this layout."""
        manifest = self.manifest
        return bool(manifest and manifest.layout.body == layout.body and not changed_settings(manifest, self._config))

    def reusable(self, layout: Layout) -> np.ndarray:
        """The contents whose bodies can be."""
        return self.records.content if self.lends_bodies(layout) else np.empty((0, 2), np.uint64)
