"""Run a model over a split."""

import contextlib
from collections.abc import Iterator

import keras
import numpy as np
import tensorflow as tf

from shardmill.feed.feed import Feed
from shardmill.feed.request import Request
from shardmill.models.card import Card
from shardmill.models.inputs import fitted_to
from shardmill.schema.settings import Config
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest
from shardmill.storage.store import DatasetStore
from shardmill.targets.scores import Predictions
from shardmill.training.devices import choose_devices
from shardmill.training.saving import load_model


def feed_for(
    card: Card, folder: Folder, manifest: Manifest, config: Config, split: str, batch_size: int, **options: int
) -> Feed:
    """A feed whose images have the model's shape."""
    size, depth = (card.image_shape[:2], card.image_shape[2]) if card.image_shape else (None, None)
    request = Request(split, batch_size, split == "train", image_size=size, depth=depth, **options)  # type: ignore[arg-type]
    return Feed(folder, manifest, request, config)


@contextlib.contextmanager
def feed_errors(*feeds: Feed) -> Iterator[None]:
    """Raise what stopped a feed, in place of TensorFlow's wrapping of it."""
    try:
        yield
    except tf.errors.OpError as wrapped:
        for feed in feeds:
            if feed.error:
                raise feed.error from wrapped
        raise


class Scorer:
    """Predictions in the ids of `manifest`'s classes. The model gives no probability to a class that it lacks."""

    def __init__(
        self,
        model: keras.Model,
        card: Card,
        folder: Folder,
        manifest: Manifest,
        split: str,
        batch_size: int,
        config: Config,
    ) -> None:
        self._feed = feed_for(card, folder, manifest, config, split, batch_size)
        self._batches = self._feed.dataset()
        self._classifies = bool(card.classes)
        self._outputs = tf.function(
            lambda inputs: tf.cast(model(fitted_to(model, inputs), training=False), tf.float32),
            input_signature=[self._batches.element_spec[0]],
            autograph=False,
        )

    def answers(self) -> Predictions:
        pieces = []
        with feed_errors(self._feed):
            for inputs, labels in self._batches:
                outputs, labels = self._outputs(inputs).numpy(), labels.numpy()
                if self._classifies:  # A class keeps its id, so the model's classes are the version's first ones.
                    known = labels < outputs.shape[1]
                    right = outputs[np.arange(len(labels)), labels * known] * known
                    pieces.append((labels, outputs.argmax(axis=1), outputs.max(axis=1), right))
                else:
                    pieces.append((labels, outputs[:, 0], np.empty(0), np.empty(0)))
        return Predictions(*map(np.concatenate, zip(*pieces, strict=True)))


def load_for_scoring(dataset: DatasetStore, run: str, config: Config) -> tuple[keras.Model, Card]:
    """A run's model, on a GPU if there is one. Scoring never insists on one."""
    choose_devices(config.train.model_copy(update={"device": "cpu" if config.train.device == "cpu" else "auto"}))
    return load_model(dataset.run_folder(run), config.code_dir)


def predictions_of_run(dataset: DatasetStore, run: str, manifest: Manifest, split: str, config: Config) -> Predictions:
    model, card = load_for_scoring(dataset, run, config)
    return Scorer(model, card, dataset.folder, manifest, split, 32 if card.image_shape else 256, config).answers()
