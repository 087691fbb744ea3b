"""The objective of classification."""

from functools import partial
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from shardmill.models.layers.endings import ending_in, logits_of
from shardmill.models.objectives.base import Losses, Objective


class CrossEntropy(Objective):
    """The objective for a probability for each class. The second measure is whether the model's guess is right."""

    def last_layer(self, scores: Any) -> Any:
        return layers.Activation("softmax", dtype="float32", name="probabilities")(scores)

    def adapted(self, model: keras.Model, sample: np.ndarray) -> keras.Model:
        """A classifier may end in a softmax, in logits, or for two classes in one unit."""
        scores = model.outputs[0]
        if self.target.outputs == 2 and sample.shape[1:] == (1,):
            squashed = getattr(model.layers[-1], "activation", None) is keras.activations.sigmoid
            both = layers.Concatenate(dtype="float32")
            if (logit := logits_of(model, "sigmoid") if squashed else scores) is None:
                return ending_in(model, both([1 - scores, scores]))
            return ending_in(model, layers.Activation("softmax", dtype="float32")(both([0 * logit, logit])))
        model = super().adapted(model, sample)
        if sample.min() >= 0 and np.allclose(sample.sum(axis=1), 1, atol=0.02):
            return model
        return ending_in(model, layers.Activation("softmax", dtype="float32")(scores))

    def for_training(self, model: keras.Model) -> tuple[keras.Model, Losses]:
        if (logits := logits_of(model, "softmax")) is None:
            return model, self.losses
        return ending_in(model, logits), partial(self.losses, from_logits=True)

    def losses(self, outputs: Any, labels: Any, from_logits: bool = False) -> tuple[Any, Any]:
        losses = keras.losses.sparse_categorical_crossentropy(labels, outputs, from_logits=from_logits)
        if (weights := self.record_weights(labels)) is not None:
            losses *= weights
        return losses, ops.cast(ops.argmax(outputs, axis=1) == ops.cast(labels, "int32"), "float32")

    def record_weights(self, labels: Any) -> Any:
        return None if self.class_weights is None else ops.take(self.class_weights.astype(np.float32), labels)

    def epoch_scores(self, loss: float, measure: float) -> dict[str, float]:
        return {"loss": loss, "accuracy": measure}

    def served(self, outputs: Any) -> dict[str, Any]:
        import tensorflow as tf

        decision, width = self.card.decision, len(self.card.classes)
        if decision.positive is None:
            scores = outputs * tf.constant(decision.weights or 1, tf.float32)
        else:  # Its score lies above all probabilities, or below them.
            is_positive = outputs[:, decision.positive, None] >= decision.threshold
            scores = tf.where(tf.range(width) == decision.positive, tf.where(is_positive, 2.0, -1.0), outputs)
        names = tf.gather(tf.constant(self.card.classes), tf.argmax(scores, axis=1))
        return {"class_name": names, "probabilities": outputs}
