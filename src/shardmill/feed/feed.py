"""A split as a `tf.data.Dataset`."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from shardmill.config.model import Config
from shardmill.errors import ShardmillError
from shardmill.feed.order import Order
from shardmill.feed.request import Request
from shardmill.feed.tensors import Arrays, tensors_for
from shardmill.feed.windows import WindowReader
from shardmill.records.decode import decode_records
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest

_PREFETCH = 4
_as_written = tf.autograph.experimental.do_not_convert  # There is nothing to convert, and trying takes a second.


class Feed:
    def __init__(self, folder: Folder, manifest: Manifest, request: Request, config: Config) -> None:
        self._layout, self.request = manifest.layout, request
        shards = manifest.splits[request.split]
        self._order = Order(shards, request.shuffle, request.seed, config.feed.window, request.worker)
        self.reader = WindowReader(folder, shards, config)
        self.tensors = tensors_for(manifest, request)
        self.error: ShardmillError | None = None
        """What stopped the feed. TensorFlow passes on only its message."""
        fewest = manifest.count(request.split) // request.worker[1]
        size = request.batch_size
        self.steps = fewest // size if request.drop_remainder else -(-self._order.count // size)
        self._iterations = itertools.count()

    def dataset(self) -> tf.data.Dataset:
        request, labelled = self.request, self._layout.task is not None
        label = tf.TensorSpec([None], tf.float32 if self._layout.task == "regression" else tf.int64)

        def epoch(number: tf.Tensor, first_step: tf.Tensor) -> tf.data.Dataset:
            signature = (self.tensors.specs, label)
            windows = tf.data.Dataset.from_generator(
                self._windows, args=(number, first_step), output_signature=signature
            )
            batches = self.tensors.batched(windows.prefetch(1), request.batch_size, request.drop_remainder)
            return batches.take(self.steps - first_step)

        def finished(batch: dict[str, tf.Tensor], label: tf.Tensor) -> Any:
            return (self.tensors.inputs(batch), label) if labelled else self.tensors.inputs(batch)

        # Batching inside each epoch keeps a batch from spanning two.
        epochs = tf.data.Dataset.from_generator(self._epochs, output_signature=(tf.TensorSpec([], tf.int64),) * 2)
        batches = epochs.flat_map(_as_written(epoch)).map(_as_written(finished))
        if not request.start_step:
            batches = batches.apply(tf.data.experimental.assert_cardinality(self.steps * request.epochs))
        options = tf.data.Options()
        options.autotune.enabled = False  # Its thread costs more than it finds in so short a pipeline.
        return batches.prefetch(_PREFETCH).with_options(options)

    def _epochs(self) -> Iterator[tuple[int, int]]:
        """Each iteration's epochs, with the step at which each starts."""
        iteration, epochs = next(self._iterations), self.request.epochs
        skipped, step = divmod(self.request.start_step if iteration == 0 else 0, max(self.steps, 1))
        for epoch in range(skipped, epochs if self.steps else 0):
            yield iteration * epochs + epoch, step if epoch == skipped else 0

    def _windows(self, epoch: np.integer, first_step: np.integer) -> Iterator[tuple[Arrays, np.ndarray]]:
        windows = self._order.windows(int(epoch), int(first_step) * self.request.batch_size)
        try:
            yield from self.reader.read(windows, self._decode)
        except ShardmillError as error:
            self.error = error
            raise

    def _decode(self, data: np.ndarray, starts: np.ndarray, order: np.ndarray) -> tuple[Arrays, np.ndarray]:
        table = decode_records(data, starts, self._layout.features).take(order)
        labels = table["label"].to_numpy() if self._layout.task else np.zeros(len(table), np.int64)
        return self.tensors.arrays(table), labels
