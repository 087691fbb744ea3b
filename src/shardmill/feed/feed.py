"""A split as a `tf.data.Dataset`."""

import itertools
from collections.abc import Iterator
from contextlib import closing

import numpy as np
import tensorflow as tf

from shardmill.errors import ShardmillError
from shardmill.feed.order import Order
from shardmill.feed.request import Request
from shardmill.feed.tensors import Labelled, batcher_of, without_autograph
from shardmill.feed.windows import WindowReader
from shardmill.modalities.registry import modality_of
from shardmill.records.decode import decode_records
from shardmill.schema.settings import Config
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest
from shardmill.targets.registry import target_of


class Feed:
    """The batches of one split of a version. An epoch has `steps` of them."""

    def __init__(self, folder: Folder, manifest: Manifest, request: Request, config: Config) -> None:
        self.manifest, self.request = manifest, request
        self.modality = modality_of(manifest.layout)
        self._target = target_of(manifest)
        self._label_dtype = self._target.batch_dtype
        shards = manifest.splits[request.split]
        self._order = Order(shards, request.shuffle, request.seed, config.feed.window, request.worker)
        self.reader = WindowReader(folder, shards, config)
        self.tensors = batcher_of(manifest.layout).tensors(manifest, request)
        self.error: ShardmillError | None = None
        """What stopped the feed. TensorFlow passes on only its message."""
        fewest = manifest.count(request.split) // request.worker[1]
        size = request.batch_size
        self.steps = fewest // size if request.drop_remainder else -(-self._order.count // size)
        self._iterations = itertools.count()

    def dataset(self) -> tf.data.Dataset:
        """Batches of (inputs, labels), or of inputs alone if there are no labels."""
        request = self.request
        label = tf.TensorSpec([None, *self._target.batch_shape], self._label_dtype or "int64")

        def epoch(number: tf.Tensor, first_step: tf.Tensor) -> tf.data.Dataset:
            signature = (self.tensors.specs, label)
            windows = tf.data.Dataset.from_generator(
                self._windows, args=(number, first_step), output_signature=signature
            )
            batches = self.tensors.batched(windows.prefetch(1), request.batch_size, request.drop_remainder)
            return batches.take(self.steps - first_step)

        # Batching inside each epoch keeps a batch from spanning two.
        epochs = tf.data.Dataset.from_generator(self._epochs, output_signature=(tf.TensorSpec([], tf.int64),) * 2)
        batches = epochs.flat_map(without_autograph(epoch))
        if self._label_dtype is None:
            batches = batches.map(without_autograph(lambda inputs, _: inputs))
        if not request.start_step:
            batches = batches.apply(tf.data.experimental.assert_cardinality(self.steps * request.epochs))
        options = tf.data.Options()
        options.autotune.enabled = False  # Its thread costs more than it finds in so short a pipeline.
        return batches.with_options(options)

    def _epochs(self) -> Iterator[tuple[int, int]]:
        """Each iteration's epochs, with the step at which each starts."""
        iteration, epochs = next(self._iterations), self.request.epochs
        skipped, step = divmod(self.request.start_step if iteration == 0 else 0, max(self.steps, 1))
        for epoch in range(skipped, epochs if self.steps else 0):
            yield iteration * epochs + epoch, step if epoch == skipped else 0

    def _windows(self, epoch: np.integer, first_step: np.integer) -> Iterator[Labelled]:
        windows = self._order.windows(int(epoch), int(first_step) * self.request.batch_size)
        try:
            with closing(self.reader.read(windows, self._decode)) as read:
                yield from self.tensors.handed_on(read, self.request.batch_size)
        except ShardmillError as error:
            self.error = error
            raise

    def _decode(self, data: np.ndarray, starts: np.ndarray, order: np.ndarray) -> Labelled:
        table = decode_records(data, starts[order], self.manifest.layout.features)
        labels = self._target.batch_labels(table) if self._label_dtype else np.zeros(len(table), np.int64)
        return self.tensors.arrays(table), labels
