"""What the training process is asked to do. These functions are called in it, and only then import Keras."""

from dataclasses import dataclass, field
from typing import Any

import attrs

from shardmill.models.profile import Profile
from shardmill.models.recipe import Recipe
from shardmill.schema.decision import Decision
from shardmill.schema.notice import Notice
from shardmill.schema.settings import Config, TrainSettings
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest
from shardmill.storage.store import DatasetStore
from shardmill.targets.base import MetricChoice
from shardmill.targets.predictions import Predictions
from shardmill.targets.registry import trainable_target_of
from shardmill.training.checkpoints import TrainingState
from shardmill.training.claims import Claim
from shardmill.training.hosts import ALONE, Hosts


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
    recipe: Recipe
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

    recipe: Recipe
    profile: Profile
    validation: Predictions | None
    cross_validated: Predictions | None
    embedded: int


def check_device(settings: TrainSettings) -> str:
    """The name of the devices that would train, or an error if those that are asked for are not there."""
    from shardmill.training.backends.base import backend_of

    return backend_of(settings).devices.name


def fit(job: TrainingJob) -> TrainedModel:
    """Train from the start or from a checkpoint, and save the model."""
    from shardmill.training.trainer import train_model

    return train_model(job)


def try_out(job: TrainingJob) -> TriedModel:
    """Train a `trial`, and score it."""
    from shardmill.training.trainer import try_model

    return try_model(job)


def export(job: TrainingJob) -> list[str]:
    """Write the SavedModel of a model that another process has trained. Returns its paths."""
    from shardmill.training.export.saved_model import export_stored

    return export_stored(job)
