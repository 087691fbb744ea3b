"""The objective of several labels."""

from functools import partial
from typing import Any

import keras
import numpy as np
from keras import layers

from shardmill.errors import ConfigError
from shardmill.models.layers.endings import ending_in, logits_of
from shardmill.models.objectives.base import Losses, Objective
from shardmill.targets.tag_predictions import THRESHOLD


class BinaryCrossEntropy(Objective):
    """The objective for tags. A model gives each tag a probability of its own."""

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
        return ending_in(model, layers.Activation("sigmoid", dtype="float32")(model.outputs[0]))

    def for_training(self, model: keras.Model) -> tuple[keras.Model, Losses]:
        if (logits := logits_of(model, "sigmoid")) is None:
            return model, self.losses
        return ending_in(model, logits), partial(self.losses, from_logits=True)

    def losses(self, outputs: Any, labels: Any, from_logits: bool = False) -> tuple[Any, Any]:
        losses = keras.losses.binary_crossentropy(labels, outputs, from_logits=from_logits)
        return losses, losses

    def epoch_scores(self, loss: float, measure: float) -> dict[str, float]:
        return {"loss": loss}

    def served(self, outputs: Any) -> dict[str, Any]:
        import tensorflow as tf

        tags = tf.where(outputs > THRESHOLD, tf.constant(self.card.classes), "")
        return {"tags": tags, "probabilities": outputs}
