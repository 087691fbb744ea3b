"""What a training step lowers, and what it measures on the way. In `keras.ops`, for every back end."""

import math
from typing import Any

import keras
from keras import ops

from shardmill.models.inputs import fitted_to
from shardmill.models.layers.stacks import Stacked
from shardmill.models.objectives.base import Objective


class Criterion:
    """The target's loss, with the model's penalties.

    A step's *sums* start with those of the target's loss, of its second measure and of the records. They are added up
    over devices and over an epoch.
    """

    optimizer: keras.Optimizer | None = None
    """The model's own, if it has one."""

    def __init__(self, model: keras.Model, objective: Objective) -> None:
        self.model, self.objective = model, objective
        self._stacked = self._stack(model)
        self._trained, self._losses = objective.for_training(self._stacked.model)

    def _stack(self, model: keras.Model) -> Stacked:
        return Stacked.of(model)

    def arrays(self, inputs: Any) -> Any:
        """The NumPy inputs of one of the feed's batches, as a step takes them."""
        return self._stacked.arrays(fitted_to(self.model, inputs))

    def __call__(self, inputs: Any, labels: Any, shares: Any, replicas: int) -> tuple[Any, Any]:
        """One of the `replicas` parts of a batch's loss, and its sums. A row that only pads has no share."""
        losses, measures = self._losses(in_float32(self._trained(inputs, training=True)), labels)
        return ops.sum(losses * shares) + sum(self._trained.losses) / replicas, target_sums(losses, measures, shares)

    def epoch_scores(self, sums: list[float], steps: int) -> dict[str, float]:
        """The scores on the train split, from the sums of an epoch's `steps`."""
        loss, measure, records = sums[:3]
        return self.objective.epoch_scores(loss / records, measure / records)

    def is_finite(self, sums: list[float]) -> bool:
        """Whether the loss of a step was a number."""
        return math.isfinite(sums[0])


def in_float32(outputs: Any) -> Any:
    """The outputs in float32. A needless cast would hide a softmax's logits from Keras's losses, so none is made."""
    return outputs if keras.backend.standardize_dtype(outputs.dtype) == "float32" else ops.cast(outputs, "float32")


def target_sums(losses: Any, measures: Any, shares: Any) -> Any:
    """The first three sums."""
    real = ops.sign(shares)
    return ops.stack([ops.sum(values) for values in (losses * real, measures * real, real)])
