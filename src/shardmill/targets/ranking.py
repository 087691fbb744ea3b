"""How well probabilities rank each class's records above the rest: the areas under the ROC and precision-recall curves.

Each class has a row of all records, the likeliest first. The rows lie end to end, and one running sum of weights
then says, for any record of the class, how much lies before its tie and how much up to the tie's end:

    probability  .9 .7 .7 .7 .2 | .8 ...
    of the class  x     x       |
                  ^  ^        ^   ^
                row  tie    end   next row

The sorting is done once, so that scoring again with other weights is cheap.
"""

from typing import NamedTuple

import numpy as np


class Curve(NamedTuple):
    """One class's counts by threshold.

    For each threshold, from the highest down: the records at or above it that are of the class, and that are not.
    """

    caught: np.ndarray
    false_alarms: np.ndarray


def curve_of(of_the_class: np.ndarray, probabilities: np.ndarray) -> Curve:
    """One class's curve, with a point for each distinct probability."""
    order = np.argsort(-probabilities, kind="stable")
    last_of_tie = np.append(np.diff(probabilities[order]) != 0, True)
    return Curve(np.cumsum(of_the_class[order])[last_of_tie], np.cumsum(~of_the_class[order])[last_of_tie])


class Ranking:
    """The records in order of probability, for each of `classes`. The areas are means over those classes.

    `labels` has each record's class id, or for tags a row with a boolean for each class.
    """

    def __init__(self, labels: np.ndarray, probabilities: np.ndarray, classes: np.ndarray) -> None:
        scores = probabilities[:, classes].T
        order = np.argsort(-scores, axis=1, kind="stable")
        ranked = np.take_along_axis(scores, order, axis=1)
        starts_tie = np.ones(ranked.shape, bool)
        starts_tie[:, 1:] = ranked[:, 1:] != ranked[:, :-1]
        tie_edges = np.append(np.flatnonzero(starts_tie), ranked.size)

        self._records = order.ravel()
        hits = labels[order] == classes[:, None] if labels.ndim == 1 else labels[order, classes[:, None]]
        self._hits = np.flatnonzero(hits)
        self._rows = self._hits // len(labels)
        ties = np.searchsorted(tie_edges, self._hits, "right")
        self._marks = np.stack([self._rows * len(labels), tie_edges[ties - 1], tie_edges[ties]])  # Row, tie, end.
        self._hit_marks = np.searchsorted(self._hits, self._marks)

    def roc_auc(self, weights: np.ndarray) -> float:
        """The chance that a record of a class is ranked above one that is not. A tie counts as half."""
        everything, hits = self._passed(weights)
        others_above = (everything - hits).mean(axis=0)
        mean_above, class_weights = self._by_class(others_above, weights)
        others = weights.sum() - class_weights
        return float(np.mean(1 - mean_above / others)) if len(others) and others.all() else np.nan

    def average_precision(self, weights: np.ndarray) -> float:
        """The mean, over a class's records, of the precision at each one's probability."""
        (_, flagged), (_, caught) = self._passed(weights)
        precision, _ = self._by_class(caught / np.maximum(flagged, 1e-12), weights)
        return float(precision.mean()) if len(precision) else np.nan

    def _passed(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each hit, the weight before its tie and up to the tie's end: of all records, and of the hits alone."""
        ranked = weights[self._records]
        everything = np.append(0, np.cumsum(ranked))[self._marks]
        hits = np.append(0, np.cumsum(ranked[self._hits]))[self._hit_marks]
        return everything[1:] - everything[0], hits[1:] - hits[0]

    def _by_class(self, values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mean of a value over each class's hits, and their weight. A class with none is left out."""
        hit_weights = weights[self._records[self._hits]]
        totals = np.bincount(self._rows, hit_weights)
        return np.bincount(self._rows, hit_weights * values)[totals > 0] / totals[totals > 0], totals[totals > 0]
