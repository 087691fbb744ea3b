"""The objective of classification."""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from shardmill.models.objectives.base import Objective


class CrossEntropy(Objective):
    """A model gives a probability for each class. The second measure is whether its guess is right."""

    def last_layer(self, scores: Any) -> Any:
        return layers.Activation("softmax", dtype="float32", name="probabilities")(scores)

    def adapted(self, model: keras.Model, sample: np.ndarray) -> keras.Model:
        """A classifier may end in a softmax, in logits, or for two classes in one unit."""
        inputs = model.inputs[0] if isinstance(model, keras.Sequential) else model.input
        scores = model.outputs[0]
        if self.target.outputs == 2 and sample.shape[1:] == (1,):
            squashed = getattr(model.layers[-1], "activation", None) is keras.activations.sigmoid
            second = scores if squashed else ops.sigmoid(scores)
            return keras.Model(inputs, layers.Concatenate(dtype="float32")([1 - second, second]))
        model = super().adapted(model, sample)
        if sample.min() >= 0 and np.allclose(sample.sum(axis=1), 1, atol=0.02):
            return model
        return keras.Model(inputs, layers.Activation("softmax", dtype="float32")(scores))

    def losses(self, outputs: Any, labels: Any) -> tuple[Any, Any]:
        losses = keras.losses.sparse_categorical_crossentropy(labels, outputs)
        if self.class_weights is not None:
            losses *= ops.take(self.class_weights.astype(np.float32), labels)
        return losses, ops.cast(ops.argmax(outputs, axis=1) == ops.cast(labels, "int32"), "float32")

    def epoch_scores(self, loss: float, measure: float) -> dict[str, float]:
        return {"loss": loss, "accuracy": measure}

    def served(self, outputs: Any) -> dict[str, Any]:
        import tensorflow as tf

        names = tf.gather(tf.constant(self.card.classes), tf.argmax(outputs, axis=1))
        return {"class_name": names, "probabilities": outputs}
