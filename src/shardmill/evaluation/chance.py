"""How much of a score is chance: its interval, and the gap that two equally good models may show.

Both come from scoring the same answers many times with random weights, which works for any metric. The draws are
seeded, so the same answers always give the same figures.
"""

import math
from statistics import NormalDist

import numpy as np

from shardmill.targets.predictions import Interval, Predictions

_FEWEST_DRAWS, _MOST_DRAWS = 40, 400
_BUDGET = 20_000_000  # Values to go through for one figure. Large splits need fewer draws, as their scores are normal.


def interval(predictions: Predictions, metric: str) -> Interval | None:
    """The 95% interval of a score, by the bootstrap unless a formula is known. None if there is no score."""
    score, count = predictions.score(metric), len(predictions)
    if not math.isfinite(score):
        return None
    if known := predictions.known_interval(metric):
        return known
    random, draws = np.random.default_rng(0), _draws(predictions, metric)
    resampled = (np.bincount(random.integers(count, size=count), minlength=count) for _ in range(draws))
    scores = np.array([predictions.score(metric, weights) for weights in resampled])
    scores = scores[np.isfinite(scores)]
    if draws == _MOST_DRAWS:
        low, high = np.quantile(scores, [0.025, 0.975])
    else:  # Too few for their tails to be trusted.
        low, high = score - 1.96 * scores.std(ddof=1), score + 1.96 * scores.std(ddof=1)
    return Interval(min(float(low), score), max(float(high), score))


def gap_by_chance(one: Predictions, other: Predictions, metric: str, risk: float) -> float:
    """The gap by which a model falls behind an equally good one, on these records, in a share `risk` of cases.

    If the two are equally good, either answer for a record could as well have been the other's. So this swaps their
    answers at random, record by record, and sees how far the gap then spreads. Records on which they agree add nothing.
    """
    both, random = one.followed_by(other), np.random.default_rng(0)
    gaps = []
    for _ in range(_draws(both, metric)):
        swapped = random.random(len(one)) < 0.5
        chosen = np.concatenate([swapped, ~swapped]).astype(np.float64)
        gaps.append(both.score(metric, chosen) - both.score(metric, 1 - chosen))
    spread = math.sqrt(np.mean(np.square(gaps)))
    # That they agree on the few records of a rare class does not show that they would on the next one.
    return max(NormalDist().inv_cdf(1 - risk) * spread, one.worth_of_a_record(metric))


def _draws(predictions: Predictions, metric: str) -> int:
    return max(_FEWEST_DRAWS, min(_MOST_DRAWS, _BUDGET // predictions.cost(metric)))
