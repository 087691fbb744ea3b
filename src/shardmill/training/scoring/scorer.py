"""Run a model over a split."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import keras

from shardmill.errors import DataError
from shardmill.features.batches import FeatureBatches
from shardmill.features.store import FeatureStore
from shardmill.feed.feed import Feed
from shardmill.feed.request import Request
from shardmill.models.archive import Archive
from shardmill.models.batches import for_model
from shardmill.models.blend.native import with_native_trees
from shardmill.models.card import Card
from shardmill.models.inputs import by_length, fitted_to, named_inputs
from shardmill.reports.sections import shortened
from shardmill.schema.settings import Config
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest
from shardmill.storage.store import DatasetStore
from shardmill.targets.base import ScoredBatch
from shardmill.targets.calibration import Calibration
from shardmill.targets.predictions import Predictions
from shardmill.targets.registry import trainable_target_of
from shardmill.targets.spatial_task import SpatialTask
from shardmill.training.backends.base import Backend
from shardmill.training.backends.registry import backend_of
from shardmill.training.files.saving import SavedKeras, load_model
from shardmill.training.scoring.photo_coordinates import on_photos
from shardmill.training.scoring.stored_features import features_of_model
from shardmill.versions.groups import groups_of
from shardmill.versions.reading import read_records


def feed_for(card: Card, folder: Folder, manifest: Manifest, request: Request, config: Config) -> Feed:
    """A feed of the model's inputs."""
    if lacking := [name for name in card.beside if name not in (feature.name for feature in manifest.layout.body)]:
        raise DataError(f"The model needs the column {lacking[0]}, which {manifest.reference} lacks.")
    return Feed(folder, manifest, for_model(request, card), config)


class Scorer:
    """Runs a model over a split in its stored order, as often as it is asked. The model may be of another version.

    A head that reads stored features gives what the whole model would.
    """

    def __init__(self, model: keras.Model, card: Card, source: Feed | FeatureBatches, backend: Backend) -> None:
        self.model, self.card, self._source = model, card, source
        self.manifest = source.manifest
        self._forward = by_length(backend.forward(model), card.texts)

    @classmethod
    def of_head(cls, head: keras.Model, card: Card, store: FeatureStore, split: str, backend: Backend) -> "Scorer":
        """The scorer of a model's head, where the model's card names its `features`."""
        return cls(head, card, FeatureBatches(store, split, named_inputs(head) or ()), backend)

    def labelled(self) -> Iterator[tuple[Any, Any]]:
        """The batches of inputs, as the model takes them, and labels."""
        batches = self._source.batches() if isinstance(self._source, Feed) else self._source.in_order()
        return ((fitted_to(self.model, inputs), labels) for inputs, labels in batches)

    def outputs(self, inputs: Any) -> Any:
        """What the model gives with the weights that it has now."""
        try:
            return self._forward(inputs)
        except (ValueError, TypeError) as error:  # As for a list column that has changed its length.
            reference = self.manifest.reference
            raise DataError(f"The model cannot read {reference}: {shortened(str(error), 300)}") from error

    def batches(self) -> Iterator[ScoredBatch]:
        """The labels, and the outputs."""
        return (ScoredBatch(labels, self.outputs(inputs)) for inputs, labels in self.labelled())

    def predictions(self, calibration: Calibration | None = None) -> Predictions:
        """What the model says about each record, or would say with a calibration."""
        source, manifest = self._source, self.manifest
        target, batches = trainable_target_of(manifest), self.batches()
        if isinstance(target, SpatialTask) and isinstance(source, Feed):
            records = read_records(source.reader.folder, manifest, source.request.split)
            batches = on_photos(target, self.card, (batch.outputs for batch in batches), records)
        return gathered(batches, self.card, manifest, calibration)


def gathered(
    batches: Iterator[ScoredBatch], card: Card, manifest: Manifest, calibration: Calibration | None
) -> Predictions:
    """A model's outputs, as predictions of a version's labels."""
    target = trainable_target_of(manifest)
    target.decision = card.decision
    if calibration:
        batches = (ScoredBatch(labels, calibration.applied(outputs)) for labels, outputs in batches)
    return target.predictions(batches, manifest, card.classes_as_in(manifest))


def scoring_backend(config: Config) -> Backend:
    """The back end for scoring, on a GPU if there is one. Scoring never insists on one."""
    return backend_of(config.train.model_copy(update={"device": "cpu" if config.train.device == "cpu" else "auto"}))


def quickest(model: keras.Model, backend: Backend) -> keras.Model:
    """A finished model, in the form that runs best on these devices."""
    return model if backend.devices.are_gpus else with_native_trees(model)


def load_for_scoring(dataset: DatasetStore, run: str, config: Config) -> tuple[keras.Model, Card, Backend]:
    """A run's model, and the back end that it is loaded on."""
    backend = scoring_backend(config)
    return *load_model(dataset.run_folder(run), config.code_dir), backend


def scorers_of_run(
    dataset: DatasetStore, run: str, manifest: Manifest, config: Config, batch_size: int | None = None
) -> Callable[[str], Scorer]:
    """A function from a split of any version to the scorer of a run's saved model."""
    return scorers_of(SavedKeras(Archive(dataset.run_folder(run))), dataset, manifest, config, batch_size)


def scorers_of(
    saved: SavedKeras, dataset: DatasetStore, manifest: Manifest, config: Config, batch_size: int | None = None
) -> Callable[[str], Scorer]:
    """A function from a split to the scorer of a saved model, which may be another dataset's."""
    backend = scoring_backend(config)
    card = saved.card
    if card.features:
        store, head = features_of_model(saved, dataset, manifest, backend), quickest(saved.head, backend)
        return functools.cache(lambda split: Scorer.of_head(head, card, store, split, backend))
    model, size = quickest(saved.model(config.code_dir), backend), batch_size or (32 if card.inputs.files else 256)
    return functools.cache(
        lambda split: Scorer(
            model, card, feed_for(card, dataset.folder, manifest, Request(split, size), config), backend
        )
    )


def grouped_predictions(scorer: Scorer, dataset: DatasetStore, manifest: Manifest, split: str) -> Predictions:
    """A scorer's predictions on its split, with each record's group."""
    return replace(scorer.predictions(), groups=groups_of(dataset.folder, manifest, split))


def predictions_of_run(dataset: DatasetStore, run: str, manifest: Manifest, split: str, config: Config) -> Predictions:
    """A finished run's predictions on a split of any version."""
    return grouped_predictions(scorers_of_run(dataset, run, manifest, config)(split), dataset, manifest, split)
