"""A run's history: the scores of each epoch, on the train split and, with a prefix, on the validation split."""

import math
from collections.abc import Mapping, Sequence

from shardmill.targets.predictions import lead

Epoch = Mapping[str, float]


def curves(history: Sequence[Mapping[str, float | None]]) -> dict[str, dict[str, list[float]]]:
    """For each metric and split, its score in every epoch. One that some epoch lacks is left out."""
    found: dict[str, dict[str, list[float]]] = {}
    for key in history[0] if history else ():
        scores = [score for epoch in history if (score := epoch.get(key)) is not None]
        if len(scores) == len(history):
            metric = key.removeprefix("validation_")
            found.setdefault(metric, {})["train" if metric == key else "validation"] = scores
    return found


def is_better(epoch: Epoch, other: Epoch, metric: str) -> bool:
    """Whether an epoch has the better validation score. The lower loss settles a tie, or the lack of a score.

    Where there is no loss either, as for boxes and masks, the later epoch is taken.
    """
    key = f"validation_{metric}"
    ahead = lead(metric, epoch[key], other[key]) if key in epoch and key in other else 0
    return ahead > 0 or (ahead == 0 and epoch.get("validation_loss", 0) < other.get("validation_loss", math.inf))
