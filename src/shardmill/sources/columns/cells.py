"""The second pass: convert a column's cells to its feature's type."""

import functools
import math
import re
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.records.arrays import BINARY, list_lengths, offsets_of, spelt
from shardmill.records.encode import FLOATS, INTEGERS
from shardmill.schema.reading import Column
from shardmill.sources.columns import dates, numbers
from shardmill.sources.columns.arrow_types import TEXT, is_bytes, is_list, is_text, simplified
from shardmill.sources.columns.evidence import among

_STORED_AS = (
    dict.fromkeys(INTEGERS, pa.int64()) | dict.fromkeys(FLOATS, pa.float64()) | {"string": TEXT, "bytes": BINARY}
)
_NULL_IN_LIST = dict.fromkeys(FLOATS, math.nan) | {"string": "", "bytes": b""}
"""A list in an Example has no nulls. These are what the feed gives for one."""
FALSE_THEN_TRUE = ["false", "true", "no", "yes", "n", "y", "f", "t", "0", "1", "0.0", "1.0"]
_PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?", re.ASCII)
_EXPECTED = {"int64": "an integer", "bool": "true or false", "timestamp": "a date", "string": "one text"}


def convert(cells: pa.Array, column: Column, untyped: bool) -> tuple[pa.Array, np.ndarray]:
    """The values, and the rows whose cell does not fit."""
    if untyped and is_text(cells.type):
        nulls = among(cells, ["", *column.nulls])
        cells = pc.if_else(nulls, pa.scalar(None, TEXT), cells) if nulls.true_count else cells
    cells = without_null_numbers(simplified(cells), column)
    if column.feature.repeated:
        return _lists(cells, column)
    if is_list(cells.type):
        return _values(pa.nulls(len(cells)), column), np.flatnonzero(cells.is_valid())
    values = _values(cells, column)
    all_fit = column.checked or values.null_count == cells.null_count
    misfits = np.empty(0, int) if all_fit else np.flatnonzero(pc.and_(values.is_null(), cells.is_valid()))
    were_spelt = not _are_numbers(cells) and column.feature.type in (*FLOATS, "int64")
    return without_null_numbers(values, column) if were_spelt else values, misfits


def without_null_numbers(cells: pa.Array, column: Column) -> pa.Array:
    """A word for null such as -999 is one however the number is spelt: as -999.0, or with a type."""
    codes = numbers_among(column.nulls)
    if not codes or not _are_numbers(cells):
        return cells
    precision = pa.float32() if pa.types.is_float32(cells.type) else pa.float64()
    return pc.if_else(pc.is_in(cells.cast(precision, safe=False), pa.array(codes, precision)), None, cells)


def _are_numbers(cells: pa.Array) -> bool:
    return bool(pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type))


@functools.lru_cache
def numbers_among(words: tuple[str, ...]) -> list[float]:
    """The words for null that are numbers."""
    return [float(word) for word in words if _PLAIN_NUMBER.fullmatch(word)]


def converted(
    cells_of: Callable[[str], pa.Array], columns: Iterable[Column], untyped: Callable[[str], bool]
) -> tuple[dict[str, pa.Array], dict[int, str]]:
    """Some columns' values by name, and the reason for each row in which a cell does not fit."""
    values, reasons = {}, dict[int, str]()
    for column in columns:
        cells = cells_of(column.name)
        values[column.name], misfits = convert(cells, column, untyped(column.name))
        if len(misfits):
            reasons = misfit_reasons(cells, column, misfits) | reasons
    return values, reasons


def misfit_reasons(cells: pa.Array, column: Column, misfits: np.ndarray) -> dict[int, str]:
    """Why each of the rows that `convert` found is a reject."""
    expected = _EXPECTED.get(column.feature.type, "a number")
    texts = simplified(cells).take(misfits) if len(misfits) else pa.nulls(0)
    shown = texts.to_pylist() if is_list(texts.type) or is_bytes(texts.type) else texts.cast(TEXT).to_pylist()
    return {
        at: f"{column.name} is not {expected}: {str(cell)[:40]!r}"
        for at, cell in zip(misfits.tolist(), shown, strict=True)
    }


def natural(values: pa.Array, column: Column) -> pa.Array:
    """Converted values in the type that a user expects: dates and booleans are not the integers that store them."""
    kinds = {"bool": pa.bool_(), "timestamp": pa.timestamp("us"), "float32": pa.float32()}
    kind = (_STORED_AS | kinds | {"string": pa.string()})[column.feature.type]
    return values.cast(pa.large_list(kind) if column.feature.repeated else kind)


def _lists(cells: pa.Array, column: Column) -> tuple[pa.Array, np.ndarray]:
    """A cell with one value is a list of one, and a null is an empty list."""
    if is_list(cells.type):
        counts, elements = list_lengths(cells), cells.flatten()
    else:
        counts, elements = cells.is_valid().cast(pa.int64()).to_numpy(), cells.drop_null()
    offsets = offsets_of(counts)
    values = _values(elements, column, in_list=True)
    if elements.null_count and column.feature.type in _NULL_IN_LIST:
        values = pc.if_else(elements.is_null(), pa.scalar(_NULL_IN_LIST[column.feature.type], values.type), values)
    rows_with_nulls = np.searchsorted(offsets, np.flatnonzero(values.is_null()), side="right") - 1
    return pa.LargeListArray.from_arrays(offsets, values), np.unique(rows_with_nulls)


def _values(cells: pa.Array, column: Column, in_list: bool = False) -> pa.Array:
    kind, types = column.feature.type, pa.types
    target = _STORED_AS[kind]
    if cells.null_count == len(cells):
        return pa.nulls(len(cells), target)
    if kind == "timestamp" and (types.is_timestamp(cells.type) or types.is_date(cells.type)):
        return cells.cast(pa.timestamp("us", getattr(cells.type, "tz", None)), safe=False).cast(target)
    if types.is_floating(cells.type) and not in_list:
        # NaN is how pandas writes a null, and what the feed gives for one.
        cells = pc.if_else(pc.is_nan(cells), None, cells)
    if kind in FLOATS and types.is_floating(cells.type):
        return cells.cast(target)
    if column.checked and (types.is_integer(cells.type) or types.is_boolean(cells.type)) and kind != "timestamp":
        return cells.cast(target, safe=False)
    if kind == "bytes":
        return (cells if is_bytes(cells.type) else spelt(cells)).cast(target)
    if is_bytes(cells.type):
        cells = pa.array([v if v is None else v.decode(errors="replace") for v in cells.to_pylist()], TEXT)
    return _from_text(spelt(cells), column)


def _from_text(cells: pa.Array, column: Column) -> pa.Array:
    kind = column.feature.type
    if kind == "string":
        texts = numbers.as_mere_text(cells)
        return dates.respelt_times(texts, column.style) if column.style in dates.TIME_STYLES else texts
    if kind == "timestamp":
        return dates.read_dates(cells, column.style)
    if kind == "bool":
        spelled = pc.index_in(pc.ascii_lower(cells), pa.array(FALSE_THEN_TRUE))
        return pc.bit_wise_and(spelled, 1).cast(pa.int64())
    return numbers.read_numbers(cells, column.style, kind == "int64", column.checked)
