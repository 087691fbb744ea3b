"""What an ingest gives to the steps after it."""

from typing import Any

import attrs

from shardmill.config.load import changed
from shardmill.config.resolve import located
from shardmill.schema.settings import Config
from shardmill.storage.manifest import Manifest
from shardmill.storage.store import DatasetStore
from shardmill.versions.describe import describe_version


@attrs.frozen
class Version:
    """A dataset's latest version, as an ingest left it.

    It is `changed` if that ingest published it. `converted` counts the records that it put into shards from the
    source, and `waiting` the files that were too new to take.
    """

    dataset: DatasetStore
    manifest: Manifest
    changed: bool = False
    converted: int = 0
    waiting: int = 0
    recipe_change: str | None = None

    @property
    def reference(self) -> str:
        """`NAME@3`, as `open_dataset` and the commands take it."""
        return self.manifest.reference

    @property
    def has_accepted(self) -> bool:
        """Whether that ingest took a change as meant."""
        return self.changed and any(change.version == self.manifest.version for change in self.manifest.accepted)

    def named_in(self, config: Config) -> Config:
        """The same settings, for training this version."""
        return changed(located(config), {"name": self.reference})

    def describe(self) -> dict[str, Any]:
        """What `ingest --json` prints."""
        outcome = {"changed": self.changed, "converted": self.converted, "waiting": self.waiting}
        described = describe_version(self.dataset, self.manifest)
        return described | outcome | {"notes": [*filter(None, [self.recipe_change]), *described["notes"]]}
