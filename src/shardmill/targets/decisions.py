"""Choose the class to answer. Probabilities stay true, so it is this choice that gets a rare class its due."""

import numpy as np

from shardmill.schema.stored import Stored
from shardmill.storage.manifest import Manifest

_CLEARLY_RARER = 0.4


class Decision(Stored):
    """How a classifier gets from its probabilities to the one class that it answers.

    That is the likeliest, once each probability is multiplied by its class's entry in `weights`, if there are any.
    Of two classes, the one at `positive` is answered from the `threshold` on, and else the other.
    """

    weights: tuple[float, ...] = ()
    positive: int | None = None
    threshold: float | None = None


def chosen_classes(outputs: np.ndarray, decision: Decision) -> np.ndarray:
    """The place of the class that is answered, for each row of probabilities."""
    if decision.positive is None or decision.threshold is None:
        return np.asarray((outputs * np.array(decision.weights or 1, np.float32)).argmax(axis=1))
    others = outputs.copy()
    others[:, decision.positive] = -1
    is_positive = outputs[:, decision.positive] >= np.float32(decision.threshold)
    return np.where(is_positive, decision.positive, others.argmax(axis=1))


def positive_class(manifest: Manifest, before: str | None = None) -> int | None:
    """Of two classes, the one that a threshold is about: that of the model `before`, the clearly rarer, or the later.

    Classes with no train record do not count.
    """
    counts = manifest.class_counts["train"]
    used = sorted((at for at, count in enumerate(counts) if count), key=lambda at: manifest.classes[at])
    if manifest.layout.task != "classification" or len(used) != 2:
        return None
    kept = (at for at in used if manifest.classes[at] == before)
    return next(kept, used[0] if counts[used[0]] < _CLEARLY_RARER * sum(counts) else used[1])


def by_weights(weights: np.ndarray | None, positive: int | None, manifest: Manifest) -> Decision:
    """The decision that is best where each class's records count by its weight."""
    if positive is None:
        return Decision(weights=() if weights is None else tuple(weights.tolist()))
    total = 0 if weights is None else weights[np.flatnonzero(manifest.class_counts["train"])].sum()
    threshold = 1 - weights[positive] / total if weights is not None and total else 0.5
    return Decision(positive=positive, threshold=_rounded(threshold))


def best_threshold(probabilities: np.ndarray) -> float:
    """The one with the highest F1 to expect, where records have these probabilities of a rare class.

    True probabilities tell that far more steadily than the few records of the class would. It is half that F1.
    """
    ordered = np.sort(probabilities)[::-1].astype(np.float64)
    expected = 2 * np.cumsum(ordered) / (np.arange(1, len(ordered) + 1) + ordered.sum())
    return _rounded(expected.max() / 2)


def _rounded(threshold: float) -> float:
    return float(f"{threshold:.3g}")
