"""A classifier's answers, and their metrics."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shardmill.targets.predictions import Predictions

_LEAST_PROBABILITY = 1e-7  # As in Keras, so that one sure mistake does not make the loss infinite.


class ByClass(NamedTuple):
    """For each class: its records, the guesses of it, and how many of those were right."""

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


@dataclass(frozen=True)
class ClassPredictions(Predictions):
    """The class guessed for each record, the probability given to it, and the probability given to the label."""

    guesses: np.ndarray
    confidence: np.ndarray
    label_probability: np.ndarray

    def by_class(self, classes: int = 0, weights: np.ndarray | None = None) -> ByClass:
        """Counts for at least `classes` classes."""
        size = max(classes, self.labels.max() + 1, self.guesses.max() + 1)
        counted = np.ones(len(self)) if weights is None else weights
        return ByClass(
            records=np.bincount(self.labels, counted, size),
            guessed=np.bincount(self.guesses, counted, size),
            right=np.bincount(self.labels, counted * (self.labels == self.guesses), size),
        )

    def score(self, metric: str, weights: np.ndarray | None = None) -> float:
        if metric == "accuracy":
            return float(np.average(self.labels == self.guesses, weights=weights))
        if metric == "loss":
            losses = -np.log(np.maximum(self.label_probability, _LEAST_PROBABILITY), dtype=np.float64)
            return float(np.average(losses, weights=weights))
        counts = self.by_class(weights=weights)
        f1 = 2 * counts.right / np.maximum(counts.records + counts.guessed, 1)
        return float({"macro_f1": f1}[metric][counts.records > 0].mean())
