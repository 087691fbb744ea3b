"""Tell a change of unit from drift. A unit stretches a column's spread along with its size, and a season does not."""

import math
from collections.abc import Iterable

import numpy as np

from shardmill.storage.manifest import Scale

_FEWEST, _FEWEST_FOR_A_SPREAD = 3, 8
_SLIGHT, _GREAT, _VAST = math.log(1.5), math.log(8), math.log(50)
_APART = 1.8  # In the sum of both spreads. Two such bell curves share under a tenth of their values.


def scale_of(values: np.ndarray, fewest: int = _FEWEST) -> Scale | None:
    """None if there are too few numbers. A 0 is the same in most units, and so does not count."""
    values = np.sort(_telling(values))
    if len(values) < fewest:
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
        differs = is_great or (is_stretched and is_apart and not _is_series(values))
    return bool(differs) and not any(distance(now, other) < abs(growth) / 3 for other in others)


def far_off(before: np.ndarray, after: np.ndarray, was: Scale) -> np.ndarray:
    """Which new numbers are vastly larger or smaller than any usual one, if there are too many for outliers.

    A unit may change in the middle of a file, where the batch as a whole does not show it.
    """
    sizes, new_sizes = np.abs(_telling(before)), np.abs(after)
    low, high = np.quantile(sizes, [0.01, 0.99])
    vast = math.exp(_VAST)
    bounds = min(was.size / vast, low / 10) if low > was.size / 10 else 0, max(was.size * vast, high * 10)
    is_far, were_far = ((some > bounds[1]) | ((some < bounds[0]) & (some > 0)) for some in (new_sizes, sizes))
    expected = (were_far.sum() + 0.3) / len(sizes) * len(after)
    # A drift toward 0, or a longer tail, fills the gap too.
    in_the_gap = ~is_far & ((new_sizes > 2 * high) | ((new_sizes < low / 2) & (new_sizes > 0) & (bounds[0] > 0)))
    has_long_tail = high > 10 * was.size
    return np.asarray(is_far & (is_far.sum() > (5 if has_long_tail else 1) + 4 * expected + in_the_gap.sum()))


def magnitude(was: Scale, now: Scale) -> int:
    """The power of ten between two scales."""
    return round(math.log10(now.size) - math.log10(was.size))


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


def _is_series(values: np.ndarray) -> bool:
    """Whether each value lies near the one before. A short stretch of such a series has a small spread of its own."""
    values = _telling(values)
    return bool(np.mean(np.diff(values) ** 2) < 0.8 * values.var())


def _telling(values: np.ndarray) -> np.ndarray:
    return np.asarray(values[(np.abs(values) < 1e150) & (values != 0)])
