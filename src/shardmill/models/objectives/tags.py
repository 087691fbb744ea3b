"""The objective of several labels."""

from typing import Any

import keras
import numpy as np
from keras import layers

from shardmill.errors import ConfigError
from shardmill.models.objectives.base import Objective
from shardmill.targets.tag_predictions import THRESHOLD


class BinaryCrossEntropy(Objective):
    """A model gives each tag a probability of its own."""

    def last_layer(self, scores: Any) -> Any:
        return layers.Activation("sigmoid", dtype="float32", name="probabilities")(scores)

    def adapted(self, model: keras.Model, sample: np.ndarray) -> keras.Model:
        """A user's model may end in a sigmoid or in logits. Its values tell, if its last layer does not."""
        model = super().adapted(model, sample)
        activation = getattr(model.layers[-1], "activation", None)
        if activation is keras.activations.softmax or isinstance(model.layers[-1], layers.Softmax):
            raise ConfigError(
                f"train.model: {self.card.model} ends in a softmax, which can give a record only one tag. "
                "End it in a sigmoid, or in logits."
            )
        if activation is keras.activations.sigmoid or (activation is None and 0 < sample.min() <= sample.max() <= 1):
            return model
        inputs = model.inputs[0] if isinstance(model, keras.Sequential) else model.input
        return keras.Model(inputs, layers.Activation("sigmoid", dtype="float32")(model.outputs[0]))

    def losses(self, outputs: Any, labels: Any) -> tuple[Any, Any]:
        losses = keras.losses.binary_crossentropy(labels, outputs)
        return losses, losses

    def epoch_scores(self, loss: float, measure: float) -> dict[str, float]:
        return {"loss": loss}

    def served(self, outputs: Any) -> dict[str, Any]:
        import tensorflow as tf

        tags = tf.where(outputs > THRESHOLD, tf.constant(self.card.classes), "")
        return {"tags": tags, "probabilities": outputs}
