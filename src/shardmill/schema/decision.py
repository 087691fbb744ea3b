"""How a classifier gets from its probabilities to the one class that it answers."""

from shardmill.schema.stored import Stored


class Decision(Stored):
    """The likeliest class, once each probability is multiplied by its class's entry in `weights`, if there are any.

    Of two classes, the one at `positive` is answered from the `threshold` on, and else the other.
    """

    weights: tuple[float, ...] = ()
    positive: int | None = None
    threshold: float | None = None
