"""Tell a change of unit from drift. A unit stretches a column's spread along with its size, and a season does not."""

import math
from collections.abc import Iterable

import numpy as np

from shardmill.storage.manifest import Scale

_FEWEST, _FEWEST_FOR_A_SPREAD = 3, 8
_SLIGHT, _GREAT, _VAST = math.log(1.5), math.log(8), math.log(50)
_APART = 1.8  # In the sum of both spreads. Two such bell curves share under a tenth of their values.


def scale_of(values: np.ndarray) -> Scale | None:
    """None if there are too few numbers. A 0 is the same in most units, and so does not count."""
    values = np.sort(_telling(values))
    if len(values) < _FEWEST:
        return None
    low, centre, high = (float(values[round(share * (len(values) - 1))]) for share in (0.16, 0.5, 0.84))
    return Scale(centre=centre, size=float(np.sort(np.abs(values))[len(values) // 2]), spread=(high - low) / 2)


def has_other_unit(values: np.ndarray, now: Scale, was: Scale, others: Iterable[Scale]) -> bool:
    """Whether new numbers are on another scale than the column `was`, and than the `others` that it has had."""
    growth = math.log(now.size) - math.log(was.size)
    if abs(growth) < _SLIGHT:
        return False
    logs = np.log(np.abs(_telling(values)))
    if len(logs) < _FEWEST_FOR_A_SPREAD or not (was.spread and now.spread):
        differs = np.abs(logs - math.log(was.size)).min() >= _VAST and was.spread < 2 * was.size
    else:
        stretch = (math.log(now.spread) - math.log(was.spread)) * math.copysign(1, growth)
        is_great = abs(growth) >= max(_GREAT, 6 * logs.std() / math.sqrt(len(logs))) and stretch >= abs(growth) / 2
        is_stretched = stretch >= max(_SLIGHT / 1.5, 2.3 / math.sqrt(len(logs)))  # More than sampling explains.
        is_apart = abs(now.centre - was.centre) >= _APART * (was.spread + now.spread)
        differs = is_great or (is_stretched and is_apart)
    return bool(differs) and not any(distance(now, other) < abs(growth) / 3 for other in others)


def is_converted(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether the same rows' numbers have all been stretched by one factor, as from metres to feet."""
    both = np.isfinite(before) & np.isfinite(after)
    before, after = before[both], after[both]
    if len(before) < _FEWEST_FOR_A_SPREAD or len(np.unique(before)) < _FEWEST:
        return False
    (low, high), (new_low, new_high) = (np.quantile(values, [0.05, 0.95]) for values in (before, after))
    if low == high or new_low == new_high:
        return False
    factor = (new_high - new_low) / (high - low)
    errors = np.abs(new_low + factor * (before - low) - after)
    return bool(abs(math.log(factor)) >= _SLIGHT and np.quantile(errors, 0.9) <= 0.02 * (new_high - new_low))


def distance(one: Scale, other: Scale) -> float:
    """The logarithm of the factor between their sizes."""
    return abs(math.log(one.size) - math.log(other.size))


def _telling(values: np.ndarray) -> np.ndarray:
    return np.asarray(values[(np.abs(values) < 1e150) & (values != 0)])
