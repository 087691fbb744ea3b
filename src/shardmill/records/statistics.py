"""Statistics of features: taken from each shard as it was read back, and merged for a version."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.records.arrays import whole
from shardmill.records.decode import decode_records
from shardmill.records.framing import HEADER
from shardmill.schema.features import Feature, FeatureStatistics

Statistics = dict[str, FeatureStatistics]

# Counts of common values are exact while a feature has no more distinct values than a shard keeps.
COMMON_IN_A_SHARD, COMMON_IN_A_VERSION = 100, 20
RARE_SHARE = 0.005
"""A rarer value may go uncounted in a shard, so that its count is too low."""
SAMPLE = 4096
"""So many records of a large shard tell which features have common values."""
_TEXTS = ("string", "bytes")
_SHOWN_CHARACTERS = 80
_WIDEST_SPREAD = 8
_CACHED_RECORDS = 16_384  # Decoding visits each record once for every feature.


def measure(
    runs: Iterable[tuple[np.ndarray, np.ndarray]], count: int, features: Sequence[Feature], opaque: set[str]
) -> Statistics:
    """The statistics of `count` records. Of `opaque` features, only the sizes are measured.

    The records come in `runs` of framed bytes and bounds. The first has SAMPLE records or more, or all.
    """
    counted = {feature.name for feature in features if feature.type != "bytes"} - opaque
    pieces = (
        (data, starts + HEADER)
        for data, bounds in runs
        for starts in np.array_split(bounds[:-1], (len(bounds) - 1) // _CACHED_RECORDS + 1)
    )
    data, starts = next(pieces)
    if count > 4 * SAMPLE:
        sample = decode_records(data, starts[:SAMPLE], features, sizes_only=opaque)
        # The first values of lists are no fair sample.
        counted &= {f.name for f in features if f.repeated or _has_common(whole(sample[f.name]))}
    sized = opaque | {f.name for f in features if f.type in _TEXTS and not f.repeated and f.name not in counted}
    table = pa.concat_tables(decode_records(*piece, features, sized) for piece in chain([(data, starts)], pieces))
    return {f.name: _measure(whole(table[f.name]), f, f.name in sized, f.name in counted) for f in features}


def _has_common(sample: pa.Array) -> bool:
    """Whether some value may be common. Where most are null, too few are left to tell."""
    if sample.null_count > len(sample) // 2:
        return True
    counts = pc.value_counts(sample.drop_null()).field("counts").to_numpy()
    return bool(counts.max() >= counts.sum() * RARE_SHARE / 2)


def _measure(column: pa.Array, feature: Feature, as_sizes: bool, is_counted: bool) -> FeatureStatistics:
    nulls, lengths = column.null_count, None
    if feature.repeated:
        counts = pc.list_value_length(column).to_numpy()
        nulls, lengths = int((counts == 0).sum()), (int(counts.min()), int(counts.max()))
        column = column.flatten()
    column = column.drop_null() if column.null_count else column
    is_text = feature.type in _TEXTS and not as_sizes
    numbers = (pc.binary_length(column) if is_text else column).to_numpy()
    if numbers.dtype.kind == "f":
        numbers = numbers[np.isfinite(numbers)]
    if not len(numbers):
        return FeatureStatistics(nulls=nulls, lengths=lengths)
    kind = float if numbers.dtype.kind == "f" else int
    with np.errstate(over="ignore", invalid="ignore"):
        moments = np.nan_to_num([numbers.mean(dtype=np.float64), numbers.std(dtype=np.float64)]).tolist()
    return FeatureStatistics(
        values=len(numbers),
        nulls=nulls,
        minimum=kind(str(numbers.min())),
        maximum=kind(str(numbers.max())),
        mean=moments[0],
        deviation=moments[1],
        common=_common(column if is_text else numbers) if is_counted else (),
        lengths=lengths,
    )


def _common(values: pa.Array | np.ndarray) -> tuple[tuple[str, int], ...]:
    """The commonest values with their counts."""
    is_text = isinstance(values, pa.Array)
    distinct, counts = pc.value_counts(values).flatten() if is_text else map(pa.array, _number_counts(values))
    times = counts.to_numpy()
    at_least_so_often = np.cumsum(np.bincount(times)[::-1])[::-1]
    least = np.count_nonzero(at_least_so_often[1:] >= COMMON_IN_A_SHARD) if len(times) > COMMON_IN_A_SHARD else 0
    top = np.append(np.flatnonzero(times > least), np.flatnonzero(times == least)[:COMMON_IN_A_SHARD])
    top = top[np.argsort(-times[top], kind="stable")[:COMMON_IN_A_SHARD]]
    names = distinct.take(top).cast(pa.large_string()).to_pylist()
    return tuple(zip((name[:_SHOWN_CHARACTERS] for name in names), counts.take(top).to_pylist(), strict=True))


def _number_counts(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct numbers in order, and how often each occurs. Integers that lie close together need no sort."""
    if numbers.dtype.kind != "i" or int(numbers.max()) - int(numbers.min()) > _WIDEST_SPREAD * len(numbers):
        return np.unique(numbers, return_counts=True)
    counts = np.bincount(numbers - numbers.min())
    present = np.flatnonzero(counts > 0)
    return present + numbers.min(), counts[present]


def merge(shards: Iterable[Statistics]) -> Statistics:
    """A version's statistics, from those of its shards."""
    merged: Statistics = {}
    common: dict[str, Counter[str]] = {}
    for shard in shards:
        for name, statistics in shard.items():
            merged[name] = _merge([merged[name], statistics]) if name in merged else statistics
            counter = common.setdefault(name, Counter())
            for value, count in statistics.common:
                counter[value] += count
            if len(counter) > 100 * COMMON_IN_A_SHARD:
                common[name] = Counter(dict(counter.most_common(10 * COMMON_IN_A_SHARD)))
    return {
        name: statistics.model_copy(update={"common": tuple(common[name].most_common(COMMON_IN_A_VERSION))})
        for name, statistics in merged.items()
    }


def _merge(parts: Sequence[FeatureStatistics]) -> FeatureStatistics:
    lengths = [length for part in parts for length in part.lengths or ()]
    merged = FeatureStatistics(
        nulls=sum(part.nulls for part in parts), lengths=(min(lengths), max(lengths)) if lengths else None
    )
    values = sum(part.values for part in parts)
    if not values:
        return merged
    mean = sum(part.values / values * (part.mean or 0) for part in parts)
    spreads = [
        math.sqrt(part.values / values) * math.hypot(part.deviation or 0, (part.mean or 0) - mean) for part in parts
    ]
    return merged.model_copy(
        update={
            "values": values,
            "minimum": min(part.minimum for part in parts if part.minimum is not None),
            "maximum": max(part.maximum for part in parts if part.maximum is not None),
            "mean": mean,
            "deviation": math.hypot(*spreads),
        }
    )
