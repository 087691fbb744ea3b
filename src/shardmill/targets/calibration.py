"""Make a classifier's probabilities true: one factor on its logits, and an offset for each class or tag.

Both are fitted on held-out records, and held toward "no change" as a prior would hold them. Thousands of records
then mend a model in full, and fifty hardly move it.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, special

_FACTOR_PRIOR, _OFFSET_PRIOR, _WEIGHTS_PRIOR = 0.35, 0.3, 0.5  # Deviations. The factor's is of its logarithm.
_LEAST_WEIGHT = 1e-3


class Calibration(NamedTuple):
    """The logits become `factor * logits + offsets`. Unless the classes are `exclusive`, each has its own sigmoid."""

    factor: float
    offsets: np.ndarray
    exclusive: bool = True

    def applied(self, probabilities: np.ndarray) -> np.ndarray:
        """What the calibrated model gives, where the model itself gives these."""
        return _squashed(self.factor * _logits(probabilities, self.exclusive) + self.offsets, self.exclusive)


def undoing(weights: np.ndarray) -> Calibration:
    """A class that weighs ten times as much in the loss is learnt as if it were ten times as common."""
    offsets = -np.log(np.maximum(weights, _LEAST_WEIGHT))
    return Calibration(1.0, offsets - offsets.mean())


def fit_calibration(probabilities: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None) -> Calibration:
    """The calibration that fits some logits best.

    `labels` are class ids, or for tags a row of 0 and 1. `weights` are those that the model was trained with.
    """
    exclusive, width = labels.ndim == 1, probabilities.shape[1]
    logits = _logits(probabilities, exclusive)
    truth = labels[:, None] == np.arange(width) if exclusive else labels > 0
    undone = np.zeros(width) if weights is None else undoing(weights).offsets
    priors = np.array([_FACTOR_PRIOR, _WEIGHTS_PRIOR, *_offset_priors(truth.mean(axis=0), exclusive)])

    def calibration(deviations: np.ndarray) -> Calibration:
        values = deviations * priors
        factor = float(np.exp(values[0]))
        return Calibration(factor, factor * (1 + values[1]) * undone + values[2:], exclusive)

    def loss_and_slope(deviations: np.ndarray) -> tuple[float, np.ndarray]:
        factor, offsets, _ = calibration(deviations)
        scores = factor * logits + offsets
        normaliser = special.logsumexp(scores, axis=1) if exclusive else np.logaddexp(0, scores)
        errors = _squashed(scores, exclusive) - truth
        by_class = errors.sum(axis=0)
        by_factor = (errors * (scores - deviations[2:] * priors[2:])).sum()
        slope = np.array([by_factor, factor * by_class @ undone, *by_class]) * priors
        return normaliser.sum() - scores[truth].sum() + deviations @ deviations / 2, slope + deviations

    bounds = [(-10, 10)] + [(None, None)] * (width + 1)
    found = optimize.minimize(loss_and_slope, np.zeros(width + 2), jac=True, bounds=bounds, options={"maxiter": 100})
    return calibration(found.x)


def _offset_priors(shares: np.ndarray, exclusive: bool) -> np.ndarray:
    """The rarer a class, the worse a model has learnt how rare it is. One with no record here says nothing of that."""
    even = 1 / len(shares) if exclusive else 0.5
    return np.asarray(_OFFSET_PRIOR * np.sqrt(even / np.where(shares > 0, shares, even)).clip(1, 5))


def _logits(probabilities: np.ndarray, exclusive: bool) -> np.ndarray:
    """The logits behind probabilities, as far as float32 has kept them."""
    exact = probabilities.astype(np.float64)
    return np.asarray(np.log(np.maximum(exact, 1e-37)) if exclusive else special.logit(exact.clip(1e-37, 1 - 3e-8)))


def _squashed(scores: np.ndarray, exclusive: bool) -> np.ndarray:
    return np.asarray(special.softmax(scores, axis=1) if exclusive else special.expit(scores))
