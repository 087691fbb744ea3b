"""The last layers of every built-in model."""

from typing import Any

from keras import layers

from shardmill.models.card import Card


def finished(scores: Any, card: Card) -> Any:
    """Probabilities, or a value in the label's own unit. Always float32, also under mixed precision."""
    if card.classes:
        return layers.Activation("softmax", dtype="float32", name="probabilities")(scores)
    return layers.Rescaling(card.profile.label_deviation, card.profile.label_mean, dtype="float32", name="value")(
        scores
    )
