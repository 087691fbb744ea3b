"""One training step, on one device or mirrored over several."""

from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from shardmill.models.card import Card
from shardmill.training.devices import Devices


@dataclass(frozen=True)
class Objective:
    """`class_weights` has a weight for each class, or is None."""

    card: Card
    class_weights: np.ndarray | None

    def losses(self, outputs: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Each record's loss, and whether it is right, or for regression its squared error."""
        outputs = outputs if outputs.dtype == tf.float32 else tf.cast(outputs, tf.float32)
        if not self.card.classes:
            scaled = tf.square((outputs[:, 0] - labels) / self.card.profile.label_deviation)
            return scaled, scaled
        losses = keras.losses.sparse_categorical_crossentropy(labels, outputs)
        if self.class_weights is not None:
            losses *= tf.gather(self.class_weights.astype(np.float32), labels)
        return losses, tf.cast(tf.argmax(outputs, axis=1) == labels, tf.float32)


def training_step(
    model: keras.Model, optimizer: keras.Optimizer, objective: Objective, devices: Devices, xla: bool
) -> Any:
    """A function from a batch to its sums of loss, metric and records."""
    strategy = devices.strategy

    def gradients(inputs: Any, labels: tf.Tensor, shares: tf.Tensor) -> tuple[list[tf.Tensor], tf.Tensor]:
        with tf.GradientTape() as tape:
            losses, metric = objective.losses(model(inputs, training=True), labels)
            loss = tf.reduce_sum(losses * shares) + sum(model.losses) / strategy.num_replicas_in_sync
            loss = optimizer.scale_loss(loss)
        real = tf.sign(shares)
        sums = tf.stack([tf.reduce_sum(values) for values in (losses * real, metric * real, real)])
        return tape.gradient(loss, model.trainable_weights), sums

    def replica(*batch: Any) -> tf.Tensor:
        found, sums = gradients(*batch)
        optimizer.apply(found, model.trainable_weights)
        return sums

    if strategy.num_replicas_in_sync == 1:
        return tf.function(lambda batch: replica(*batch), jit_compile=xla, reduce_retracing=True, autograph=False)
    return tf.function(
        lambda batch: strategy.reduce("SUM", strategy.run(replica, batch), axis=None), reduce_retracing=True
    )
