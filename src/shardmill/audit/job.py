"""What an audit is given, and what it gives back."""

from typing import Any

import attrs

from shardmill.models.specs.registry import spec_named
from shardmill.reports.sections import Section
from shardmill.schema.settings import Config
from shardmill.storage.manifest import Manifest
from shardmill.storage.runs import Run
from shardmill.storage.store import DatasetStore


@attrs.frozen
class AuditJob:
    """A version to audit. `features` is the key of a backbone's features, if the store has them for its photos."""

    dataset: DatasetStore
    manifest: Manifest
    config: Config
    features: str | None = None

    @property
    def backbone(self) -> str | None:
        """The pretrained backbone that `train.model` names, if it names one."""
        model = self.config.train.model
        return model if model and spec_named(model).stores_features else None

    def run_to_share_with(self) -> Run | None:
        """The promoted run, if it has kept features and the settings ask for no others."""
        run = None if self.config.train.image_size else self.dataset.run_in_use()
        return run if run and run.features and self.backbone in (None, run.model) else None


@attrs.frozen
class AuditReport:
    """What `--json` prints, the page's path in the dataset's folder, and a short form of it for the dashboard."""

    result: dict[str, Any]
    path: str
    sections: list[Section]
