"""A table's cells, as text, to a model's inputs, in TensorFlow's own operations.

They are read as the training data was. A cell that does not fit its column fails the request, and is never guessed at.
Columns that are read alike go through the operations together, so that a wide table is quick to trace.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import tensorflow as tf

from shardmill.modalities.table import MISSING_SUFFIX
from shardmill.models.card import Card
from shardmill.schema.names import WHOLE_NUMBER
from shardmill.sources.columns import categories, numbers
from shardmill.sources.columns.cells import FALSE_THEN_TRUE, numbers_among
from shardmill.sources.columns.dates import BASIC_ISO

_ISO = (
    r"(\d{4})-(\d\d)-(\d\d)(?:[T ]([01]\d|2[0-3]):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?"
    r" ?(?:Z|UTC|([-+]\d\d)(?::?([0-5]\d))?)?)?"
)
_PADDING = f"^[{categories.SPACES}]+|[{categories.SPACES}]+$"


class _CellFormat(NamedTuple):
    """How some columns are read, and the `dtype` that the model takes them in."""

    type: str
    style: str
    nulls: tuple[str, ...]
    is_trimmed: bool
    dtype: str


class Cells:
    """A model's inputs, as a request of text has them. Lists, bytes and decoded files stay as they are."""

    def __init__(self, card: Card, inputs: Mapping[str, Any]) -> None:
        self._inputs, self._alike = inputs, defaultdict[_CellFormat, list[str]](list)
        columns = {column.feature.name: column for column in card.reading_for_input().columns}
        learnt = {one.name: one.vocabulary for one in card.profile.inputs if one.role == "category"}
        self._respelt = {name: known for name, known in learnt.items() if categories.have_other_spellings(known)}
        for feature in card.inputs.columns:
            if feature.name in inputs and not feature.repeated and feature.type != "bytes":
                column, known = columns.get(feature.name), learnt.get(feature.name, ())
                style = column.style if column and column.style in numbers.STYLES else "point"
                nulls = column.nulls if column else ()
                is_trimmed = all(value == value.strip() for value in known)
                self._alike[_CellFormat(feature.type, style, nulls, is_trimmed, inputs[feature.name].dtype)].append(
                    feature.name
                )

    def dtypes(self) -> dict[str, str]:
        """The type of each input of a request. It has no flags, since an empty cell is a missing value."""
        texts = {name for names in self._alike.values() for name in names}
        flags = {name + MISSING_SUFFIX for name in texts} - texts
        return {
            name: "string" if name in texts else one.dtype for name, one in self._inputs.items() if name not in flags
        }

    def read(self, request: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        """The model's inputs, in its own order."""
        found = dict(request)
        for spelling, names in self._alike.items():
            values, missing = _read(tf.stack([request[name] for name in names], axis=1), spelling, names)
            found |= zip(
                names, tf.unstack(_as(values, missing, tf.as_dtype(spelling.dtype)), len(names), 1), strict=True
            )
            if spelling.type == "string":
                found |= {name: _as_known(found[name], self._respelt[name]) for name in names if name in self._respelt}
            if flagged := [at for at, name in enumerate(names) if name + MISSING_SUFFIX in self._inputs]:
                for at, flags in zip(flagged, tf.unstack(tf.gather(missing, flagged, axis=1), axis=1), strict=True):
                    found.setdefault(names[at] + MISSING_SUFFIX, flags)
        return {name: found[name] for name in self._inputs}


def _as(values: tf.Tensor, missing: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """The values in this type. A missing one is NaN, 0 or empty, as in the feed."""
    nothing = "" if dtype == tf.string else np.nan if dtype.is_floating else 0
    return tf.where(missing, tf.constant(nothing, dtype), tf.cast(values, dtype))


def _as_known(cells: tf.Tensor, known: Sequence[str]) -> tf.Tensor:
    """`categories.as_known`, for the cells of one column."""
    distinct = categories.told_apart_when_bare(pa.array(known, pa.string()))
    unpadded = tf.strings.regex_replace(cells, _PADDING, "")
    lower = tf.strings.lower(unpadded)
    is_truth = tf.reduce_any(lower[..., None] == categories.TRUTHS, axis=-1)
    bare = tf.where(is_truth, lower, tf.strings.regex_replace(unpadded, WHOLE_NUMBER, r"\1"))
    meant = _looked_up(unpadded, known, known, cells)
    meant = _looked_up(bare, categories.bare(distinct).to_pylist(), distinct.to_pylist(), meant)
    return _looked_up(cells, known, known, meant)


def _looked_up(cells: tf.Tensor, keys: Sequence[str], values: Sequence[str], default: tf.Tensor) -> tf.Tensor:
    """The value of each cell that is a key. Unlike a lookup table, this is no resource for the export to track."""
    if not keys:
        return default
    _, every = tf.unique(tf.concat([tf.constant(keys), cells], axis=0))  # The keys come first, so keep their places.
    places = every[len(keys) :]
    return tf.where(places < len(keys), tf.gather(tf.constant(values), tf.minimum(places, len(keys) - 1)), default)


def _read(cells: tf.Tensor, spelling: _CellFormat, names: list[str]) -> tuple[tf.Tensor, tf.Tensor]:
    """The cells' values, and which are missing."""
    cells = tf.strings.regex_replace(cells, _PADDING, "") if spelling.is_trimmed else cells
    missing = tf.reduce_any(cells[..., None] == ["", *spelling.nulls], axis=-1)
    if spelling.type == "string":
        return cells, missing
    if spelling.type == "timestamp":
        (values, fit), expected = _moments(cells), "a date such as 2024-01-31 or 2024-01-31T18:30:00"
    elif spelling.type == "bool":
        (values, fit), expected = _truths(cells), "true or false"
    else:
        (values, fit), expected = _numbers(cells, spelling.style), "a number, as the training data wrote them"
        for code in numbers_among(spelling.nulls):
            missing |= fit & (tf.cast(values, tf.float64) == code)
    misfits = tf.where(~fit & ~missing)[:1]
    message = [tf.gather(names, misfits[:, 1]), f"is not {expected}:", tf.gather_nd(cells, misfits)]
    with tf.control_dependencies([tf.Assert(tf.size(misfits) == 0, message)]):
        return tf.identity(values), missing


def _numbers(cells: tf.Tensor, style: str) -> tuple[tf.Tensor, tf.Tensor]:
    fit = tf.strings.regex_full_match(cells, numbers.pattern(style, whole=False, lenient=True))
    plain = tf.where(fit, cells, "0")
    for written, meant in ((numbers.needless(style), ""), (",", "."), ("−", "-")):
        plain = tf.strings.regex_replace(plain, written, meant)
    return tf.strings.to_number(plain, tf.float64), fit


def _truths(cells: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    matches = tf.strings.lower(cells)[..., None] == FALSE_THEN_TRUE
    return tf.reduce_any(matches[..., 1::2], axis=-1), tf.reduce_any(matches, axis=-1)


def _moments(cells: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Microseconds since 1970, in UTC."""
    cells = tf.strings.regex_replace(cells, *BASIC_ISO)
    fit = tf.strings.regex_full_match(cells, _ISO)
    cells = tf.where(fit, cells, "1970-01-01")
    parts = [tf.strings.regex_replace(cells, f"^{_ISO}$", f"\\{group}") for group in range(1, 9)]
    year, month, day, hour, minute, second, zone_hours, zone_minutes = (
        tf.strings.to_number(tf.where(part == "", "0", part), tf.float64) for part in parts
    )
    first = _first_day(year, month)
    fit &= (month >= 1) & (month <= 12) & (day >= 1) & (day <= _first_day(year, month + 1) - first)
    zone = zone_hours * 60 + tf.where(tf.strings.regex_full_match(parts[6], "-.*"), -zone_minutes, zone_minutes)
    return tf.round(((((first + day - 1) * 24 + hour) * 60 + minute - zone) * 60 + second) * 1e6), fit


def _first_day(year: tf.Tensor, month: tf.Tensor) -> tf.Tensor:
    """A month's first day, in days since 1970. Counted from March, a year ends with its leap day."""
    year, from_march = year + (month - 3) // 12, (month - 3) % 12
    return year * 365 + year // 4 - year // 100 + year // 400 + (153 * from_march + 2) // 5 - 719_468
