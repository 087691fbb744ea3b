"""Run a model over a split."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import keras
import numpy as np
import tensorflow as tf

from shardmill.errors import DataError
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
from shardmill.targets.predictions import Predictions
from shardmill.targets.registry import trainable_target_of
from shardmill.training.devices import choose_devices
from shardmill.training.saving import load_model


def feed_for(card: Card, folder: Folder, manifest: Manifest, request: Request, config: Config) -> Feed:
    """A feed whose images or recordings have the model's shape."""
    if shape := card.image_shape:
        request = replace(request, image_size=(shape.height, shape.width), depth=shape.depth, scaling=card.scaling)
    return Feed(folder, manifest, replace(request, audio_shape=card.audio_shape), config)


@contextlib.contextmanager
def feed_errors(feed: Feed) -> Iterator[None]:
    """Raise what stopped a feed, in place of TensorFlow's wrapping of it."""
    try:
        yield
    except tf.errors.OpError as wrapped:
        if feed.error:
            raise feed.error from wrapped
        raise


class Scorer:
    """Runs a model over an unshuffled feed, as often as it is asked. The model may be of another version."""

    def __init__(self, model: keras.Model, card: Card, feed: Feed) -> None:
        self._card, self._feed = card, feed
        self._batches = feed.dataset()
        outputs = tf.function(
            lambda inputs: tf.cast(model(fitted_to(model, inputs), training=False), tf.float32), autograph=False
        )
        try:
            self._outputs = outputs.get_concrete_function(self._batches.element_spec[0])
        except (ValueError, TypeError) as error:  # As for a list column that has changed its length.
            raise DataError(f"The model cannot read {feed.manifest.reference}: {shortened(str(error), 300)}") from error

    def predictions(self) -> Predictions:
        """What the model, with the weights that it has now, says about each record."""
        batches = (
            Batch(tf.nest.map_structure(np.asarray, labels), self._outputs(inputs).numpy())
            for inputs, labels in self._batches
        )
        manifest = self._feed.manifest
        with feed_errors(self._feed):
            return trainable_target_of(manifest).predictions(batches, manifest, self._card.classes_as_in(manifest))


def load_for_scoring(dataset: DatasetStore, run: str, config: Config) -> tuple[keras.Model, Card]:
    """A run's model, on a GPU if there is one. Scoring never insists on one."""
    choose_devices(config.train.model_copy(update={"device": "cpu" if config.train.device == "cpu" else "auto"}))
    return load_model(dataset.run_folder(run), config.code_dir)


def predictions_of_run(dataset: DatasetStore, run: str, manifest: Manifest, split: str, config: Config) -> Predictions:
    """A finished run's predictions on a split of any version."""
    model, card = load_for_scoring(dataset, run, config)
    request = Request(split, modality_of(card.layout).scoring_batch)
    return Scorer(model, card, feed_for(card, dataset.folder, manifest, request, config)).predictions()
