"""Run a model over a split."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import keras

from shardmill.errors import DataError
from shardmill.features.batches import FeatureBatches
from shardmill.features.store import FeatureStore
from shardmill.feed.feed import Feed
from shardmill.feed.request import Request
from shardmill.modalities.registry import modality_of
from shardmill.models.card import Card
from shardmill.models.inputs import fitted_to
from shardmill.reports.sections import shortened
from shardmill.schema.settings import Config
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest
from shardmill.storage.store import DatasetStore
from shardmill.targets.base import Batch
from shardmill.targets.calibration import Calibration
from shardmill.targets.predictions import Predictions
from shardmill.targets.registry import trainable_target_of
from shardmill.targets.spatial_task import SpatialTask
from shardmill.training.backends.base import Backend, backend_of
from shardmill.training.embedding import features_of_model
from shardmill.training.located import on_photos
from shardmill.training.saving import SavedKeras, load_model
from shardmill.versions.groups import groups_of
from shardmill.versions.reading import read_records


def feed_for(card: Card, folder: Folder, manifest: Manifest, request: Request, config: Config) -> Feed:
    """A feed whose images or recordings have the model's shape."""
    if shape := card.image_shape:
        request = replace(request, image_size=(shape.height, shape.width), depth=shape.depth, scaling=card.scaling)
    return Feed(folder, manifest, replace(request, audio_shape=card.audio_shape), config)


class Scorer:
    """Runs a model over an unshuffled feed, as often as it is asked. The model may be of another version."""

    def __init__(self, model: keras.Model, card: Card, feed: Feed, backend: Backend) -> None:
        self._model, self._card, self._feed = model, card, feed
        self._forward = backend.forward(model)

    def batches(self) -> Iterator[Batch]:
        """The labels, and what the model gives with the weights that it has now."""
        for inputs, labels in self._feed.batches():
            fitted = fitted_to(self._model, inputs)
            try:
                outputs = self._forward(fitted)
            except (ValueError, TypeError) as error:  # As for a list column that has changed its length.
                reference = self._feed.manifest.reference
                raise DataError(f"The model cannot read {reference}: {shortened(str(error), 300)}") from error
            yield Batch(labels, outputs)

    def predictions(self, calibration: Calibration | None = None) -> Predictions:
        """What the model says about each record, or would say with a calibration."""
        feed, manifest = self._feed, self._feed.manifest
        target, batches = trainable_target_of(manifest), self.batches()
        if isinstance(target, SpatialTask):
            records = read_records(feed.reader.folder, manifest, feed.request.split)
            batches = on_photos(target, self._card, (batch.outputs for batch in batches), records)
        return gathered(batches, self._card, manifest, calibration)


class HeadScorer:
    """Gives what a `Scorer` of the whole model would, from its trunk's stored features."""

    def __init__(self, head: keras.Model, card: Card, store: FeatureStore, split: str, backend: Backend) -> None:
        self._card, self._manifest = card, store.manifest
        self._forward, self._batches = backend.forward(head), FeatureBatches(store, split)

    def batches(self) -> Iterator[Batch]:
        """The labels, and what the head gives with the weights that it has now."""
        return (Batch(labels, self._forward(features)) for features, labels in self._batches.in_order())

    def predictions(self, calibration: Calibration | None = None) -> Predictions:
        """What the head says about each record, or would say with a calibration."""
        return gathered(self.batches(), self._card, self._manifest, calibration)


def gathered(batches: Iterator[Batch], card: Card, manifest: Manifest, calibration: Calibration | None) -> Predictions:
    """A model's outputs, as predictions of a version's labels."""
    target = trainable_target_of(manifest)
    target.decision = card.decision
    if calibration:
        batches = (Batch(labels, calibration.applied(outputs)) for labels, outputs in batches)
    return target.predictions(batches, manifest, card.classes_as_in(manifest))


def scoring_backend(config: Config) -> Backend:
    """On a GPU if there is one. Scoring never insists on one."""
    return backend_of(config.train.model_copy(update={"device": "cpu" if config.train.device == "cpu" else "auto"}))


def load_for_scoring(dataset: DatasetStore, run: str, config: Config) -> tuple[keras.Model, Card, Backend]:
    """A run's model, and the back end that it is loaded on."""
    backend = scoring_backend(config)
    return *load_model(dataset.run_folder(run), config.code_dir), backend


def predictor_of_run(
    dataset: DatasetStore, run: str, manifest: Manifest, config: Config, batch_size: int | None = None
) -> Callable[[str], Predictions]:
    """From a split of any version to what a run's saved model says about it."""
    backend, saved = scoring_backend(config), SavedKeras(dataset.run_folder(run))
    card = saved.card
    if card.features:
        store = features_of_model(saved, dataset, manifest, backend)
    else:
        model = saved.model(config.code_dir)

    def predict(split: str) -> Predictions:
        if card.features:
            predictions = HeadScorer(saved.head, card, store, split, backend).predictions()
        else:
            request = Request(split, batch_size or modality_of(card.layout).scoring_batch)
            feed = feed_for(card, dataset.folder, manifest, request, config)
            predictions = Scorer(model, card, feed, backend).predictions()
        return replace(predictions, groups=groups_of(dataset.folder, manifest, split))

    return predict


def predictions_of_run(dataset: DatasetStore, run: str, manifest: Manifest, split: str, config: Config) -> Predictions:
    """A finished run's predictions on a split of any version."""
    return predictor_of_run(dataset, run, manifest, config)(split)
