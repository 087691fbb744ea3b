"""What the training process is asked to do. These functions are called in it, and only then import TensorFlow."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shardmill.models.recipe import Recipe
from shardmill.reports.sections import Section
from shardmill.schema.settings import Config, TrainSettings
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest
from shardmill.storage.store import DatasetStore
from shardmill.targets.scores import Predictions


@dataclass(frozen=True)
class TrainingJob:
    """`warm_start` is the run whose weights to start from."""

    dataset: DatasetStore
    manifest: Manifest
    run: str
    config: Config
    recipe: Recipe
    warm_start: str | None

    @property
    def folder(self) -> Folder:
        return self.dataset.run_folder(self.run)


def check_device(settings: TrainSettings) -> str:
    from shardmill.training.devices import choose_devices

    return choose_devices(settings).name


def fit(assignment: TrainingJob) -> list[Section]:
    from shardmill.training.trainer import train_run

    return train_run(assignment)


def answer(dataset: DatasetStore, run: str, manifest: Manifest, split: str, config: Config) -> Predictions:
    from shardmill.training.scorer import predictions_of_run

    return predictions_of_run(dataset, run, manifest, split, config)


def predict(dataset: DatasetStore, run: str, inputs: Sequence[str], config: Config) -> dict[str, Any]:
    from shardmill.inference.predict import predict_inputs

    return predict_inputs(dataset, run, inputs, config)
