"""The layers that turn a table's columns into what the blend's members read. They are plain Keras operations.

numbers     as they are, with NaN for a missing one; the parts of dates, and the days between dates
keys        one whole number for each category: of text, of a column of codes, or of the calendar
embedded    a backbone's features. Of a pair of inputs, how alike those are is one of the numbers
"""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from keras import layers, ops

from shardmill.models.card import Card
from shardmill.models.inputs import FEATURES
from shardmill.models.layers.columns import numbers_of, picked, side_by_side
from shardmill.models.profile import Input

EMBEDDED_LENGTH = 4
_MOST_CODED, _FEWEST_CODES, _ROWS_OF_A_CODE = 30, 10, 4
_MOST_DATES, _MOST_CATEGORIES = 4, 100_000
_MOST_FLAGS, _KNOTS, _FURTHEST = 24, 12, 5
_HOUR = 3_600_000_000
_PERIODS = (1, 7, 30, 360, 360)  # In days, of the parts of the calendar.
_NUDGE = 140_000_000  # Microseconds. A float32 may put a full hour so much too early.
_NO_CODE, _LARGEST_CODE = -(2**40), 1e12

Features = dict[str, Any]
"""Tensors or arrays with a row for each record. One that no column gives is left out."""


def plain_features(
    card: Card, inputs: Mapping[str, Any], rows: Mapping[str, np.ndarray], labels: np.ndarray
) -> Features:
    """`numbers`, `keys` and `embedded`. The train `rows` and their `labels` tell each column's categories."""
    target = (labels == np.bincount(labels).argmax() if card.classes else labels).astype(np.float64)
    roles = {role: [one for one in card.profile.inputs if one.role == role] for role in ("number", "category")}
    numbers, keys = _of_numbers(card, roles["number"], inputs, rows, target) if roles["number"] else ([], [])
    if names := [one.name for one in roles["category"]]:
        known = sorted({value for name in names for value in _repeated(rows[name])} - {b"[UNK]"})
        vocabulary = [value.decode() for value in known if b"\0" not in value] or [""]
        keys.append(layers.StringLookup(vocabulary=vocabulary)(ops.stack([inputs[name] for name in names], axis=1)))
    features = {}
    if FEATURES in inputs:
        features["embedded"] = _embedded(inputs[FEATURES], rows[FEATURES])
        if len(card.trunk_inputs) == 2:
            one, other = map(layers.UnitNormalization(), ops.split(features["embedded"], 2, axis=1))
            numbers.append(ops.sum(one * other, axis=1, keepdims=True))
    if numbers:
        features["numbers"] = side_by_side(numbers)
    if keys:  # Two columns' equal values are different categories.
        values = ops.concatenate(keys, axis=1)
        features["keys"] = values * values.shape[1] + np.arange(values.shape[1])
    return features


def learnt_features(plain: Features, rows: Features) -> Features:
    """What the members read, with scales and categories from the train `rows` of the `plain` features.

    `ids` numbers the categories from 1, with 0 for one that is too rare to learn from. `flags` marks the commonest,
    and `scaled` has each number in its column's spread, its rank, and whether it is missing.
    """
    features: Features = {"embedded": plain["embedded"]} if "embedded" in plain else {}
    if "numbers" in plain:
        features["numbers"] = _without_new_gaps(plain["numbers"], rows["numbers"])
        features["scaled"] = _scaled(plain["numbers"], rows["numbers"])
    if "keys" in plain and len(known := _repeated(rows["keys"].ravel())):
        lookup = layers.IntegerLookup(vocabulary=known.tolist(), oov_token=np.iinfo(np.int64).min)
        features["ids"] = lookup(plain["keys"])
        commonest = [_repeated(column)[:_MOST_FLAGS] for column in rows["keys"].T]
        commonest = [some[1:] if len(some) == 2 else some for some in commonest]  # An unknown goes with the majority.
        owners = np.repeat(np.arange(len(commonest)), list(map(len, commonest)))
        features["flags"] = ops.cast(ops.equal(picked(plain["keys"], owners), np.concatenate(commonest)), "float32")
    return features


def many_valued(ids: np.ndarray) -> list[int]:
    """The columns of `ids` with more categories than `flags` marks."""
    return [at for at, column in enumerate(ids.T) if np.count_nonzero(np.unique(column)) > _MOST_FLAGS]


def _embedded(features: Any, rows: np.ndarray) -> Any:
    """A backbone's features, standardised, and all together as long as `EMBEDDED_LENGTH`.

    One that hardly varies is not blown up.
    """
    variance = rows.var(axis=0, dtype=np.float64)
    scale = EMBEDDED_LENGTH / np.sqrt(np.maximum(variance, 0.05 * variance.mean() + 1e-12) * len(variance))
    return layers.Rescaling(scale.tolist(), (-rows.mean(axis=0, dtype=np.float64) * scale).tolist())(features)


def _repeated(values: np.ndarray) -> np.ndarray:
    """The values that occur more than once, the commonest first."""
    distinct, counts = np.unique(values, return_counts=True) if values.dtype != object else _counted(values)
    order = np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]
    return np.asarray(distinct[order[counts[order] > 1]])


def _counted(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distinct, counts = pc.value_counts(pa.array(values, pa.large_binary())).flatten()
    return distinct.to_numpy(zero_copy_only=False), counts.to_numpy()


def _of_numbers(
    card: Card, columns: Sequence[Input], inputs: Mapping[str, Any], rows: Mapping[str, np.ndarray], target: np.ndarray
) -> tuple[list[Any], list[Any]]:
    """The blocks of numbers and of keys that these columns give."""
    values, missing, owners = numbers_of(columns, inputs)
    values = ops.where(missing, 0.0, ops.clip(values, -1e30, 1e30))
    types = {feature.name: feature.type for feature in card.layout.body if not feature.repeated}
    own = [at for at, one in enumerate(owners) if not one.only_calendar]
    dates = [at for at, one in enumerate(owners) if types.get(one.name) == "timestamp"][:_MOST_DATES]
    coded = [
        at for at, one in enumerate(owners) if types.get(one.name) == "int64" and _are_codes(rows[one.name], target)
    ]
    numbers, keys = [picked(_or_nan(values, missing), own)] if own else [], []
    if coded := coded[:_MOST_CODED]:
        codes = ops.cast(ops.clip(picked(values, coded), -_LARGEST_CODE, _LARGEST_CODE), "int64")
        keys.append(ops.where(picked(missing, coded), np.int64(_NO_CODE), codes))
    if dates:
        moments, undated = ops.cast(picked(values, dates), "int64"), picked(missing, dates)
        spans = np.array([_days_spanned(owners[at], rows) for at in dates])
        hour, weekday, day, month, day_of_year = (
            part * (spans >= 2 * period).astype(np.int64)
            for part, period in zip(_calendar(moments), _PERIODS, strict=True)
        )
        numbers += [_or_nan(ops.cast(part, "float32"), undated) for part in (hour, weekday, day, month, day_of_year)]
        parts = (hour, weekday, month, weekday * 24 + hour, month * 32 + day)
        keys += [ops.where(undated, np.int64(_NO_CODE), part) for part in parts]
        for one, other in combinations(range(len(dates)), 2):
            days = ops.cast(picked(moments, [one]) - picked(moments, [other]), "float32") / float(24 * _HOUR)
            numbers.append(_or_nan(days, ops.logical_or(picked(undated, [one]), picked(undated, [other]))))
    return numbers, keys


def _days_spanned(date: Input, rows: Mapping[str, np.ndarray]) -> float:
    """A part of the splits' time that has not come round twice would only tell how late a row is."""
    moments = rows[date.name][~rows[date.flag]] if date.flag else rows[date.name]
    return float(np.ptp(moments)) / (24 * _HOUR) if date.only_calendar else np.inf


def _are_codes(values: np.ndarray, target: np.ndarray) -> bool:
    """Whether whole numbers name things, as those of shops do: neighbours' labels differ by more than chance."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    if not _FEWEST_CODES <= len(counts) <= len(values) / _ROWS_OF_A_CODE:
        return False
    means = np.bincount(places, target) / counts
    noise = np.sum((target - means[places]) ** 2) / (len(values) - len(counts))
    jumps = np.mean(np.diff(means) ** 2 / (1 / counts[:-1] + 1 / counts[1:]))
    return bool(jumps > noise * (1 + 3 * np.sqrt(3 / len(counts))))


def _calendar(microseconds: Any) -> tuple[Any, Any, Any, Any, Any]:
    """The hour, the weekday from Monday, the day, the month, and the day of a year that begins in March."""
    hours = (microseconds + np.int64(_NUDGE)) // np.int64(_HOUR)
    days = hours // 24
    of_era = (days + 719_468) % 146_097  # The calendar repeats every 400 years, from 1 March of the year 0.
    years = (of_era - of_era // 1460 + of_era // 36_524 - of_era // 146_096) // 365
    of_year = of_era - (years * 365 + years // 4 - years // 100)
    from_march = (of_year * 5 + 2) // 153
    return hours % 24, (days + 3) % 7, of_year - (from_march * 153 + 2) // 5 + 1, (from_march + 2) % 12 + 1, of_year


def _or_nan(values: Any, missing: Any) -> Any:
    """The values, with NaN where they are `missing`. It is computed as 0 / 0, since a model's JSON has no NaN."""
    present = 1.0 - ops.cast(missing, "float32")
    return values * present / present


def _without_new_gaps(numbers: Any, rows: np.ndarray) -> Any:
    """Trees that have met no gap in a column would read one as 0. It gets the column's median."""
    is_whole = ~np.isnan(rows).any(axis=0)
    medians = np.nan_to_num(np.median(rows[:: len(rows) // 50_000 + 1], axis=0))
    return ops.where(ops.logical_and(ops.isnan(numbers), is_whole), medians, numbers)


def _scaled(numbers: Any, rows: np.ndarray) -> Any:
    """Each number standardised and as its quantile, with flags for missing ones.

    The spread is taken between the 1st and the 99th percentile, which wild values do not stretch.
    """
    filled = np.where(np.isnan(rows).all(axis=0), 0, rows[:: len(rows) // 50_000 + 1]).astype(np.float64)
    filled[:, np.isnan(filled).all(axis=0)] = 0
    knots = np.nanquantile(filled, np.linspace(0.01, 0.99, _KNOTS + 1), axis=0)
    usual = filled.clip(knots[0], knots[-1])
    spread = np.where(knots[-1] > knots[0], np.nanstd(usual, axis=0), np.nanstd(filled, axis=0))
    centre, missing = np.nanmean(usual, axis=0).astype(np.float32), ops.isnan(numbers)
    values = ops.where(missing, centre, numbers)
    standard = ops.clip(
        (values - centre) / np.where(spread > 1e-30, spread, 1).astype(np.float32), -_FURTHEST, _FURTHEST
    )
    steps = np.diff(knots, axis=0)
    slopes = np.where(steps > 1e-30, 1 / np.maximum(steps, 1e-30), 0).astype(np.float32)
    passed = ops.clip((ops.expand_dims(values, 1) - knots[:-1].astype(np.float32)) * slopes, 0, 1)
    counts = np.maximum((slopes > 0).sum(axis=0), 1).astype(np.float32)
    blocks = [standard, (ops.sum(passed, axis=1) / counts - 0.5) * 3.0]
    if len(sometimes := np.flatnonzero(np.isnan(rows).any(axis=0))):
        blocks.append(ops.cast(picked(missing, sometimes), "float32"))
    return side_by_side(blocks)
