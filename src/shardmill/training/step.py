"""One training step, on one device or mirrored over several."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from shardmill.models.objectives.base import Objective
from shardmill.training.devices import Devices


def training_step(
    model: keras.Model, optimizer: keras.Optimizer, objective: Objective, devices: Devices, xla: bool
) -> Callable[[Any], tf.Tensor]:
    """A function that trains on a batch, and gives its sums of loss, of the second measure, and of records."""
    strategy = devices.strategy

    def replica(inputs: Any, labels: tf.Tensor, shares: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            outputs = model(inputs, training=True)
            outputs = outputs if outputs.dtype == tf.float32 else tf.cast(outputs, tf.float32)
            losses, measures = objective.losses(outputs, labels)
            loss = tf.reduce_sum(losses * shares) + sum(model.losses) / strategy.num_replicas_in_sync
            loss = optimizer.scale_loss(loss)
        real = tf.sign(shares)
        sums = tf.stack([tf.reduce_sum(values) for values in (losses * real, measures * real, real)])
        optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
        return sums

    def mirrored(batch: Any) -> tf.Tensor:
        return strategy.reduce("SUM", strategy.run(replica, batch), axis=None)

    step: Callable[[Any], tf.Tensor]
    if strategy.num_replicas_in_sync == 1:
        step = tf.function(lambda batch: replica(*batch), jit_compile=xla, reduce_retracing=True, autograph=False)
    else:
        step = tf.function(mirrored, reduce_retracing=True)
    return step
