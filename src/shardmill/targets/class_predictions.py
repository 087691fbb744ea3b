"""A classifier's answers, and their metrics."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from shardmill.targets.predictions import Interval, Predictions
from shardmill.targets.ranking import Ranking

_LEAST_PROBABILITY = 1e-7  # As in Keras, so that one sure mistake does not make the loss infinite.
_FEWEST_TAKEN, _MUCH_TAKEN = 4, 1 / 3
_BEYOND_CHANCE = 3  # Standard deviations.
_OF_RANKS = ("roc_auc", "average_precision")


class ByClass(NamedTuple):
    """Counts for each class: its records, the guesses of it, and how many of those were right."""

    records: np.ndarray
    guessed: np.ndarray
    right: np.ndarray

    @property
    def precision(self) -> np.ndarray:
        """The share of each class's guesses that were right."""
        return self.right / np.maximum(self.guessed, 1)

    @property
    def recall(self) -> np.ndarray:
        """The share of each class's records that were found."""
        return self.right / np.maximum(self.records, 1)

    @property
    def f1(self) -> np.ndarray:
        """The harmonic mean of each class's precision and recall."""
        return 2 * self.right / np.maximum(self.records + self.guessed, 1)


@dataclass(frozen=True)
class ClassPredictions(Predictions):
    """The class guessed for each record, the probability given to it, and the probability given to the label.

    `probabilities` has those of all classes, or is None if there are too many to keep. Of two classes, `sought` is
    the one that the metrics of ranks are about. With more, they are means over the classes that have records.
    """

    guesses: np.ndarray
    confidence: np.ndarray
    label_probability: np.ndarray
    probabilities: np.ndarray | None
    sought: int | None

    def by_class(self, classes: int = 0, weights: np.ndarray | None = None) -> ByClass:
        """Counts for at least `classes` classes."""
        size = max(classes, self.labels.max() + 1, self.guesses.max() + 1)
        counted = np.ones(len(self)) if weights is None else weights
        return ByClass(
            records=np.bincount(self.labels, counted, size),
            guessed=np.bincount(self.guesses, counted, size),
            right=np.bincount(self.labels, counted * (self.labels == self.guesses), size),
        )

    def followed_by(self, other: Self) -> Self:
        """One model's 0.3 may mean what another's 0.9 does, so probabilities are mixed as ranks."""
        return Predictions.followed_by(self._ranked(), other._ranked())

    def known_interval(self, metric: str) -> Interval | None:
        """Resampling cannot tell how sure a share of 0 or 1 is, and rare classes often have those."""
        counts = self.by_class()
        present = counts.records > 0
        if metric == "accuracy":
            return share_interval(self.score(metric), len(self))
        if metric == "balanced_accuracy":  # The recalls are independent, so their errors add up in squares.
            recall = counts.recall[present]
            low, high = _wilson(recall, counts.records[present])
            below, above = (np.linalg.norm(edge - recall) / len(recall) for edge in (low, high))
            return Interval(float(recall.mean() - below), float(recall.mean() + above))
        if metric != "loss" and (score := self.score(metric)) in (0, 1):
            return share_interval(score, counts.records[present].min())
        return None

    def filled_out(self, metric: str, members: np.ndarray, pool: np.ndarray) -> np.ndarray:
        """On records that lack a rare class, the model that never answers it would win, so that class is borrowed."""
        if metric in ("loss", "accuracy"):
            return members
        known = self.labels[self.label_probability > 0]
        return members | (pool & np.isin(self.labels, np.setdiff1d(known, self.labels[members])))

    def within_classes_of(self, other: Self) -> Self:
        if self.probabilities is None or other.probabilities is None:
            return self
        known = other.probabilities.any(axis=0)
        if known.all():
            return self
        probabilities = self.probabilities * known
        probabilities /= np.maximum(probabilities.sum(axis=1, keepdims=True), 1e-37)
        guesses = np.where(np.isin(self.guesses, np.flatnonzero(known)), self.guesses, probabilities.argmax(axis=1))
        of_label = probabilities[np.arange(len(self)), self.labels]
        return replace(self, probabilities=probabilities, guesses=guesses, label_probability=of_label)

    def class_taken_over(self, other: Self) -> tuple[int, int] | None:
        if other.probabilities is None:
            return None
        found = other.labels == other.guesses
        for new in np.flatnonzero(~other.probabilities.any(axis=0)).tolist():
            taken = np.bincount(self.labels[found & (self.guesses == new)], minlength=1)
            old = int(taken.argmax())
            if taken[old] >= max(_FEWEST_TAKEN, _MUCH_TAKEN * (found & (self.labels == old)).sum()):
                return old, new
        return None

    def swapped_classes(self) -> tuple[int, int] | None:
        pairs = Counter(zip(self.labels.tolist(), self.guesses.tolist(), strict=True))
        records = np.bincount(self.labels)
        mostly = {pair for pair, count in pairs.items() if count > records[pair[0]] / 2}
        for one, other in sorted(pair for pair in mostly if pair[0] < pair[1] and pair[::-1] in mostly):
            wrong, right = pairs[one, other] + pairs[other, one], pairs[one, one] + pairs[other, other]
            if wrong - right >= _BEYOND_CHANCE * (wrong + right) ** 0.5:
                return one, other
        return None

    def worth_of_a_record(self, metric: str) -> float:
        if metric in ("loss", "accuracy"):
            return 0 if metric == "loss" else 1 / len(self)
        records = self.by_class().records
        return float(1 / records[records > 0].min() / np.count_nonzero(records))

    def cost(self, metric: str) -> int:
        many = metric in _OF_RANKS and self.sought is None
        return self.probabilities.size if many and self.probabilities is not None else len(self)

    def _score(self, metric: str, weights: np.ndarray) -> float:
        if metric == "accuracy":
            return np.average(self.labels == self.guesses, weights=weights)
        if metric == "loss":
            losses = -np.log(np.maximum(self.label_probability, _LEAST_PROBABILITY), dtype=np.float64)
            return np.average(losses, weights=weights)
        if metric in _OF_RANKS:
            if self._ranking is None:
                return np.nan
            return self._ranking.roc_auc(weights) if metric == "roc_auc" else self._ranking.average_precision(weights)
        counts = self.by_class(weights=weights)
        return {"balanced_accuracy": counts.recall, "macro_f1": counts.f1}[metric][counts.records > 0].mean()

    @cached_property
    def _ranking(self) -> Ranking | None:
        if self.probabilities is None:
            return None
        classes = np.unique(self.labels) if self.sought is None else np.array([self.sought])
        return Ranking(self.labels, self.probabilities, classes)

    def _ranked(self) -> Self:
        return self if self.probabilities is None else replace(self, probabilities=as_ranks(self.probabilities))


def as_ranks(probabilities: np.ndarray) -> np.ndarray:
    """Each probability's rank among those of its class."""
    return np.array([np.searchsorted(np.sort(column), column) for column in probabilities.T], np.float32).T


def share_interval(share: float, count: float) -> Interval:
    """The 95% interval of one share of `count` records."""
    return Interval(*map(float, _wilson(np.array(share), np.array(count))))


def _wilson(share: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Wilson's 95% interval for a share of `count` records."""
    spread = 1.959964**2 / count
    centre, reach = share + spread / 2, np.sqrt(spread * share * (1 - share) + spread**2 / 4)
    return np.clip((centre - reach) / (1 + spread), 0, share), np.clip((centre + reach) / (1 + spread), share, 1)
