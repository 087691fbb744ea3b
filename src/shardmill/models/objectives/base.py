"""The interface of a target's Keras side."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from shardmill.errors import ConfigError
from shardmill.models.card import Card
from shardmill.models.layers.endings import ending_in, logits_of
from shardmill.schema.names import unused_name
from shardmill.targets.calibration import Calibration
from shardmill.targets.registry import trainable_target_of

Losses = Callable[[Any, Any], tuple[Any, Any]]


class Objective(ABC):
    """How a model ends, and what it is trained toward. `class_weights` come from the target's `loss_weights`."""

    def __init__(self, card: Card, class_weights: np.ndarray | None = None) -> None:
        self.card, self.class_weights = card, class_weights
        self.target = trainable_target_of(card)

    @abstractmethod
    def last_layer(self, scores: Any) -> Any:
        """A model's outputs, from its head's scores. Always float32, also under mixed precision."""

    def adapted(self, model: keras.Model, sample: np.ndarray) -> keras.Model:
        """A user's model, made to end as the built-in ones do. `sample` is what it gives for a batch."""
        if sample.shape[1:] != (self.target.outputs,):
            raise ConfigError(
                f"train.model: {self.card.model} gives outputs of shape {sample.shape[1:]}, "
                f"and needs ({self.target.outputs},)."
            )
        return model

    @abstractmethod
    def losses(self, outputs: Any, labels: Any) -> tuple[Any, Any]:
        """Each record's loss, and a second measure of it that is averaged over the epoch. In `keras.ops` alone.

        `labels` are the feed's: an array, or a dict of them whose second axis may be padded further with -1.
        """

    def for_training(self, model: keras.Model) -> tuple[keras.Model, Losses]:
        """As much of the model as a step runs, and the `losses` of what that gives."""
        return model, self.losses

    def calibrated(self, model: keras.Model, calibration: Calibration) -> keras.Model:
        """A model that rates each class, with the calibration as a layer before its last. It shares the weights."""
        activation = "softmax" if calibration.exclusive else "sigmoid"
        logits = logits_of(model, activation)
        replaced = None if logits is None else model.outputs[0]._keras_history.operation
        if logits is None:
            odds = keras.ops.maximum(model.outputs[0], 1e-37)
            logits = keras.ops.log(odds if calibration.exclusive else odds / keras.ops.maximum(1 - odds, 3e-8))
        taken = [layer.name for layer in model.layers if layer is not replaced]
        scaled = keras.layers.Rescaling(
            calibration.factor, calibration.offsets.tolist(), dtype="float32", name=unused_name("calibration", taken)
        )(logits)
        outputs = keras.layers.Activation(activation, dtype="float32", name=unused_name("probabilities", taken))(scaled)
        return ending_in(model, outputs, model.name)

    def record_weights(self, labels: Any) -> Any:
        """How much each record counts in `losses`, or None if all count the same."""
        return None

    @abstractmethod
    def epoch_scores(self, loss: float, measure: float) -> dict[str, float]:
        """An epoch's scores on the train split, under the target's names, from the means of `losses`."""

    @abstractmethod
    def served(self, outputs: Any) -> dict[str, Any]:
        """What the SavedModel answers. Only this method and the next may import TensorFlow."""

    def served_on_photos(self, outputs: Any, sizes: Any, covered: Any) -> dict[str, Any]:
        """What it answers for files. Each has a height and a width, and covers so much of its canvas."""
        return self.served(outputs)
