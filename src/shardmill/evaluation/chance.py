"""How much of a score is chance: its interval, and the gap that two equally good models may show.

Both come from scoring the same answers many times with random weights, which works for any metric. The records of a
group share a weight, since they are right or wrong together. The draws are seeded, so the same answers always give
the same figures.
"""

import math
from statistics import NormalDist

import numpy as np
from scipy import special

from shardmill.targets.predictions import LOWER_IS_BETTER, Interval, Predictions

_FEWEST_DRAWS, _MOST_DRAWS = 40, 400
_BUDGET = 20_000_000  # Values to go through for one figure. Large splits need fewer draws, as their scores are normal.
_FEWEST_RECORDS, _FEWEST_GROUPS = 10, 3


def are_too_few(predictions: Predictions) -> bool:
    """Whether a score on these records tells nothing."""
    return len(predictions) < _FEWEST_RECORDS or _units(predictions)[1] < _FEWEST_GROUPS


def interval(predictions: Predictions, metric: str) -> Interval | None:
    """The 95% interval of a score, by the bootstrap unless a formula is known. None if nothing can tell it."""
    score, (units, count) = predictions.score(metric), _units(predictions)
    if not math.isfinite(score):
        return None
    known, is_grouped = predictions.known_interval(metric), count < len(predictions)
    if known and not is_grouped:
        return known
    random, draws = np.random.default_rng(0), _draws(predictions, metric)
    resampled = (np.bincount(random.integers(count, size=count), minlength=count)[units] for _ in range(draws))
    scores = np.array([predictions.score(metric, weights) for weights in resampled])
    scores = scores[np.isfinite(scores)]
    if is_grouped:
        return _of_groups(score, float(scores.std()), count, metric, known) if count > 1 else None
    if draws == _MOST_DRAWS:
        low, high = np.quantile(scores, [0.025, 0.975])
    else:  # Too few for their tails to be trusted.
        low, high = score - 1.96 * scores.std(ddof=1), score + 1.96 * scores.std(ddof=1)
    return Interval(min(float(low), score), max(float(high), score))


def _of_groups(score: float, deviation: float, groups: int, metric: str, of_records: Interval | None) -> Interval:
    """A score's interval over groups. They are often few, so their spread is unsure: Student's t allows for that."""
    reach = float(special.stdtrit(groups - 1, 0.975)) * deviation * math.sqrt(groups / (groups - 1))
    least, most = of_records or (score, score)
    bounds = (0, math.inf) if metric in LOWER_IS_BETTER else (-math.inf if metric == "r2" else 0, 1)
    return Interval(*np.clip([min(score - reach, least), max(score + reach, most)], *bounds).tolist())


def gap_by_chance(one: Predictions, other: Predictions, metric: str, risk: float) -> float:
    """The gap by which a model falls behind an equally good one, on these records, in a share `risk` of cases.

    If the two are equally good, either answer for a record could as well have been the other's. So this swaps their
    answers at random, group by group, and sees how far the gap then spreads. Records on which they agree add nothing.
    """
    both, random, (units, count) = one.followed_by(other), np.random.default_rng(0), _units(one)
    gaps = []
    for _ in range(_draws(both, metric)):
        swapped = (random.random(count) < 0.5)[units]
        chosen = np.concatenate([swapped, ~swapped]).astype(np.float64)
        gaps.append(both.score(metric, chosen) - both.score(metric, 1 - chosen))
    spread = math.sqrt(np.mean(np.square(gaps)))
    # That they agree on the few records of a rare class does not show that they would on the next one.
    return max(NormalDist().inv_cdf(1 - risk) * spread, one.worth_of_a_record(metric))


def _units(predictions: Predictions) -> tuple[np.ndarray, int]:
    """The number of each record's group, or its own, and how many those are."""
    if predictions.groups is None:
        return np.arange(len(predictions)), len(predictions)
    distinct, units = np.unique(predictions.groups, return_inverse=True)
    return units, len(distinct)


def _draws(predictions: Predictions, metric: str) -> int:
    return max(_FEWEST_DRAWS, min(_MOST_DRAWS, _BUDGET // predictions.cost(metric)))
