"""A run's history: the scores of each epoch, on the train split and, with a prefix, on the validation split."""

from collections.abc import Mapping, Sequence

from shardmill.targets.predictions import LOWER_IS_BETTER

Epoch = Mapping[str, float]


def curves(history: Sequence[Mapping[str, float | None]]) -> dict[str, dict[str, list[float]]]:
    """For each metric and split, its score in every epoch. One that some epoch lacks is left out."""
    found: dict[str, dict[str, list[float]]] = {}
    for key in history[0]:
        scores = [score for epoch in history if (score := epoch.get(key)) is not None]
        if len(scores) == len(history):
            metric = key.removeprefix("validation_")
            found.setdefault(metric, {})["train" if metric == key else "validation"] = scores
    return found


def best_epoch(history: Sequence[Epoch], metric: str) -> int:
    """The number, from 1, of the first epoch with the best validation score. The lower loss settles a tie."""
    sign = -1 if metric in LOWER_IS_BETTER else 1
    merits = [(sign * epoch[f"validation_{metric}"], -epoch["validation_loss"]) for epoch in history]
    return merits.index(max(merits)) + 1
