"""What the training process is asked to do. These functions are called in it, and only then import TensorFlow."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shardmill.config.model import Config, TrainSettings
from shardmill.reports.sections import Section
from shardmill.runs.recipe import Recipe
from shardmill.runs.scores import Answers
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest
from shardmill.storage.store import Shelf


@dataclass(frozen=True)
class Assignment:
    """`warm_start` is the run whose weights to start from."""

    shelf: Shelf
    manifest: Manifest
    run: str
    config: Config
    recipe: Recipe
    warm_start: str | None

    @property
    def folder(self) -> Folder:
        return self.shelf.run_folder(self.run)


def check_device(settings: TrainSettings) -> str:
    from shardmill.training.devices import choose_devices

    return choose_devices(settings).name


def fit(assignment: Assignment) -> list[Section]:
    from shardmill.training.run import train_run

    return train_run(assignment)


def answer(shelf: Shelf, run: str, manifest: Manifest, split: str, config: Config) -> Answers:
    from shardmill.training.evaluate import answers_of_run

    return answers_of_run(shelf, run, manifest, split, config)


def predict(shelf: Shelf, run: str, inputs: Sequence[str], config: Config) -> dict[str, Any]:
    from shardmill.training.predict import predict_inputs

    return predict_inputs(shelf, run, inputs, config)
