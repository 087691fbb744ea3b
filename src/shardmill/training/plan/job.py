"""What the training process is asked to do, and what it answers."""

from dataclasses import dataclass, field
from typing import Any

import attrs

from shardmill.execution.progress import log
from shardmill.models.profile import Profile
from shardmill.models.training_setup import TrainingSetup
from shardmill.models.unused import unused_setting
from shardmill.schema.notice import Notice, WarningCode
from shardmill.schema.settings import Config, TrainSettings
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest
from shardmill.storage.store import DatasetStore
from shardmill.targets.base import MetricChoice
from shardmill.targets.decisions import Decision
from shardmill.targets.predictions import Predictions
from shardmill.targets.registry import trainable_target_of
from shardmill.training.files.checkpoints import TrainingState
from shardmill.training.files.claims import Claim
from shardmill.training.hosts.addresses import ALONE, Hosts


@attrs.frozen
class TrainingJob:
    """One run to train: its version, claim and settings. `warm_start` is the run whose weights to start from.

    With several `hosts`, those are known once all are there. `chosen` has the settings that the run will remember.
    A `trial` reads and writes nothing in the run's folder.
    """

    dataset: DatasetStore
    manifest: Manifest
    claim: Claim
    config: Config
    setup: TrainingSetup
    metric: MetricChoice
    warm_start: str | None
    chosen: dict[str, Any]
    hosts: Hosts = ALONE
    trial: bool = False

    @property
    def run(self) -> str:
        """The run's id."""
        return self.claim.run

    @property
    def folder(self) -> Folder:
        """Where the run's files go."""
        return self.dataset.run_folder(self.run)

    @property
    def settings(self) -> TrainSettings:
        """The train settings."""
        return self.config.train

    @property
    def best_by(self) -> str:
        """The metric that picks the best epoch."""
        usual = None if self.config.retrain.metric else trainable_target_of(self.manifest).epoch_metric
        return usual or self.metric.name


@dataclass(frozen=True)
class TrainedModel:
    """A model that is trained and in the store, but not yet scored. `files` are those that its run has so far.

    `device_batch` is one device's part of a batch, which is as much as scoring can be sure to have room for.
    One that `awaits_export` was trained by a process that cannot make its SavedModel.
    """

    job: TrainingJob
    state: TrainingState
    device: str
    device_batch: int
    trained_since: int
    notes: tuple[str, ...]
    warnings: tuple[Notice, ...]
    files: tuple[str, ...]
    embedded: int = 0
    decision: Decision = field(default_factory=Decision)
    new_leaks: tuple[str, ...] = ()
    awaits_export: bool = False


@dataclass(frozen=True)
class TriedModel:
    """What a model that was not kept said about records that it had not seen. The test split is never among them.

    Only a model that is fitted on folds has `cross_validated` predictions, which are of train records.
    """

    setup: TrainingSetup
    profile: Profile
    validation: Predictions | None
    cross_validated: Predictions | None
    embedded: int


class Notes:
    """What a run has to say, in the log and in its report. A warning is one of the `lines` too."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.warnings: list[Notice] = []

    def add(self, note: str) -> None:
        """Say what was chosen or done."""
        self.lines.append(note)
        log.info("%s", note)

    def warn(self, code: WarningCode, message: str | None) -> None:
        """Warn, if there is a message."""
        if message:
            self.repeat(Notice(code=code, message=message))

    def repeat(self, notice: Notice) -> None:
        """Give a warning that was found elsewhere."""
        self.lines.append(notice.message)
        self.warnings.append(notice)
        log.warning("%s", notice.message)

    def unused(self, key: str, reason: str) -> None:
        """Warn that a train setting has no effect."""
        self.repeat(unused_setting(key, reason))
