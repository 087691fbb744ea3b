"""The batches of a training run: from the feed, and on their way to the devices."""

from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from shardmill.feed.feed import Feed
from shardmill.models.inputs import fitted_to
from shardmill.training.devices import Devices
from shardmill.training.scorer import feed_errors


def training_batches(feed: Feed, model: keras.Model, devices: Devices) -> Iterator[Any]:
    """The feed's batches, ready for a step. Each is the inputs, the labels, and each record's share of its batch."""
    batches = feed.dataset().map(lambda inputs, labels: (fitted_to(model, inputs), labels))
    with feed_errors(feed):
        yield from _on_devices(batches, devices, numeric=feed.modality.numeric)


def _widened(labels: tf.Tensor) -> tf.Tensor:
    """Pad lists of labels to one of a few widths, since XLA compiles the step anew for each."""
    width, widths = tf.shape(labels)[1], 8 * 4 ** tf.range(10)
    more = tf.reduce_min(widths[widths >= width]) - width
    return tf.pad(labels, [[0, 0], [0, more], *[[0, 0]] * (labels.shape.rank - 2)], constant_values=-1)


def _on_devices(batches: tf.data.Dataset, devices: Devices, numeric: bool) -> Any:
    """Add each record's share of its batch, and prefetch to the devices. Images travel as uint8."""
    replicas = devices.strategy.num_replicas_in_sync

    def weighed(inputs: Any, labels: Any) -> tuple[Any, Any, tf.Tensor]:
        if isinstance(labels, dict):
            labels = tf.nest.map_structure(_widened, labels)
        count = tf.shape(tf.nest.flatten(labels)[0])[0]
        rows = tf.range(count + -count % replicas)
        if replicas > 1:  # Repeat records, with no share, until every replica has as many.
            inputs, labels = tf.nest.map_structure(lambda column: tf.gather(column, rows % count), (inputs, labels))
        return inputs, labels, tf.cast(rows < count, tf.float32) / tf.cast(count, tf.float32)

    batches = batches.map(weighed)
    if replicas > 1:
        options = tf.data.Options()
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
        return devices.strategy.experimental_distribute_dataset(batches.prefetch(2).with_options(options))
    if devices.single_gpu and numeric:
        return batches.apply(tf.data.experimental.prefetch_to_device(devices.single_gpu, 2))
    return batches.prefetch(2)
