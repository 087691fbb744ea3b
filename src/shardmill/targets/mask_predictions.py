"""A segmenter's answers, and their metrics."""

from dataclasses import dataclass

import numpy as np

from shardmill.targets.class_predictions import ByClass
from shardmill.targets.masks import IGNORED
from shardmill.targets.predictions import Predictions


def pixel_counts(true: np.ndarray, answered: np.ndarray, classes: int) -> ByClass:
    """How many of a mask's pixels each class has, is given, and has and is given. Ignored pixels are in none."""
    pairs = np.bincount((true.astype(np.int32) << 8 | answered).ravel(), minlength=1 << 16).reshape(256, 256)
    known = pairs[:IGNORED]
    return ByClass(known.sum(axis=1)[:classes], known.sum(axis=0)[:classes], known.diagonal()[:classes])


def overlap_by_class(counts: ByClass) -> np.ndarray:
    """Each class's intersection over union."""
    true, given, right = counts
    return np.asarray(right / np.maximum(true + given - right, 1e-12))


@dataclass(frozen=True)
class MaskPredictions(Predictions):
    """A model's masks, counted by pixel.

    `labels`, `given` and `right` are the `pixel_counts`, as `[records, classes]`. `masks` has a PNG for each.
    """

    given: np.ndarray
    right: np.ndarray
    masks: np.ndarray

    def by_class(self, weights: np.ndarray) -> ByClass:
        """The counts over all records."""
        return ByClass(weights @ self.labels, weights @ self.given, weights @ self.right)

    def cost(self, metric: str) -> int:
        return self.labels.size

    def _score(self, metric: str, weights: np.ndarray) -> float:
        """The mean is over the classes that have pixels, so that it is over the same ones for any two models."""
        true, _, right = counts = self.by_class(weights)
        if not true.any():
            return np.nan
        return float(overlap_by_class(counts)[true > 0].mean() if metric == "mean_iou" else right.sum() / true.sum())
