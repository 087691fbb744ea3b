"""The objective of regression."""

from typing import Any

from keras import layers, ops

from shardmill.models.objectives.base import Objective


class SquaredError(Objective):
    """The objective for a value in the label's own unit. It trains on errors in the label's deviations."""

    def last_layer(self, scores: Any) -> Any:
        profile = self.card.profile
        return layers.Rescaling(profile.label_deviation, profile.label_mean, dtype="float32", name="value")(scores)

    def losses(self, outputs: Any, labels: Any) -> tuple[Any, Any]:
        scaled = ops.square((outputs[:, 0] - labels) / self.card.profile.label_deviation)
        return scaled, scaled

    def epoch_scores(self, loss: float, measure: float) -> dict[str, float]:
        squared = loss * self.card.profile.label_deviation**2
        return {"loss": squared, "rmse": squared**0.5}

    def served(self, outputs: Any) -> dict[str, Any]:
        return {"value": outputs[:, 0]}
