"""The answers of a model that gives each record any number of tags, and their metrics."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from shardmill.targets.class_predictions import ByClass, as_ranks, share_interval
from shardmill.targets.predictions import Interval, Predictions
from shardmill.targets.ranking import Ranking

THRESHOLD = 0.5
"""A record is given the tags whose probability is above this."""
_LEAST_PROBABILITY = 1e-7


@dataclass(frozen=True)
class TagPredictions(Predictions):
    """The tags that a model gave.

    `labels`, `given` and `probabilities` are `[records, tags]`. Metrics are means over the tags with records.
    """

    given: np.ndarray
    probabilities: np.ndarray
    losses: np.ndarray

    @classmethod
    def of(cls, labels: np.ndarray, probabilities: np.ndarray) -> Self:
        """From multi-hot labels, and the probability of each tag."""
        labels = labels.astype(bool)
        of_truth = np.where(labels, probabilities, 1 - probabilities)
        return cls(
            labels=labels,
            answered=np.isfinite(probabilities).all(axis=1),
            given=probabilities > THRESHOLD,
            probabilities=probabilities,
            losses=-np.log(np.maximum(of_truth, _LEAST_PROBABILITY)).mean(axis=1, dtype=np.float64),
        )

    def by_tag(self, weights: np.ndarray | None = None) -> ByClass:
        """How often each tag is true, is given, and is both."""
        counted = np.ones(len(self)) if weights is None else weights
        return ByClass(*(counted @ marks for marks in (self.labels, self.given, self.labels & self.given)))

    def average_precision_of(self, tag: int) -> float:
        """The average precision of a single tag."""
        return Ranking(self.labels, self.probabilities, np.array([tag])).average_precision(np.ones(len(self)))

    def followed_by(self, other: Self) -> Self:
        """One model's 0.3 may mean what another's 0.9 does, so probabilities are mixed as ranks."""
        return Predictions.followed_by(self._ranked(), other._ranked())

    def known_interval(self, metric: str) -> Interval | None:
        """Resampling cannot tell how sure a score of 0 or 1 is."""
        if metric != "loss" and (score := self.score(metric)) in (0, 1):
            return share_interval(score, self._present().min())
        return None

    def within_classes_of(self, other: Self) -> Self:
        known = other.probabilities.any(axis=0)
        return self if known.all() else replace(self.of(self.labels, self.probabilities * known), groups=self.groups)

    def worth_of_a_record(self, metric: str) -> float:
        present = self._present()
        return float(1 / present.min() / len(present)) if metric != "loss" and len(present) else 0

    def cost(self, metric: str) -> int:
        return len(self) if metric == "loss" else self.labels.size

    def _score(self, metric: str, weights: np.ndarray) -> float:
        if metric == "loss":
            return np.average(self.losses, weights=weights)
        if metric == "average_precision":
            return self._ranking.average_precision(weights)
        counts = self.by_tag(weights)
        return counts.f1[counts.records > 0].mean() if counts.records.any() else np.nan

    def _present(self) -> np.ndarray:
        """The records of each tag that has any."""
        records = self.labels.sum(axis=0)
        return np.asarray(records[records > 0])

    @cached_property
    def _ranking(self) -> Ranking:
        return Ranking(self.labels, self.probabilities, np.flatnonzero(self.labels.any(axis=0)))

    def _ranked(self) -> Self:
        return replace(self, probabilities=as_ranks(self.probabilities))
