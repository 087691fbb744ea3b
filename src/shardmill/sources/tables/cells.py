"""The second pass: convert a column's cells to its feature's type."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.records.arrays import BINARY, offsets_of
from shardmill.records.encode import FLOATS, INTEGERS
from shardmill.schema.reading import Column
from shardmill.sources.tables import dates, numbers
from shardmill.sources.tables.evidence import among, is_list, simplified

_TEXT = pa.large_string()


def convert(cells: pa.Array, column: Column, untyped: bool) -> tuple[pa.Array, np.ndarray]:
    """The values, and the rows whose cell does not fit."""
    if untyped:
        nulls = among(cells, ["", *column.nulls])
        cells = pc.if_else(nulls, pa.scalar(None, _TEXT), cells) if nulls.true_count else cells
    cells = simplified(cells)
    if is_list(cells.type) and not column.feature.repeated:
        return _values(pa.nulls(len(cells)), column), np.flatnonzero(cells.is_valid())
    if not column.feature.repeated:
        values = _values(cells, column)
        if column.checked or values.null_count == cells.null_count:
            return values, np.empty(0, int)
        return values, np.flatnonzero(pc.and_(values.is_null(), cells.is_valid()))
    listed = is_list(cells.type)
    counts = pc.list_value_length(cells).fill_null(0) if listed else cells.is_valid().cast(pa.int64())
    offsets = offsets_of(counts.to_numpy())
    values = _values(cells.flatten() if listed else cells.drop_null(), column, in_list=True)
    misfits = np.unique(np.searchsorted(offsets, np.flatnonzero(values.is_null()), side="right") - 1)
    return pa.LargeListArray.from_arrays(offsets, values), misfits


def _values(cells: pa.Array, column: Column, in_list: bool = False) -> pa.Array:
    kind, types = column.feature.type, pa.types
    target = (
        pa.int64() if kind in INTEGERS else pa.float64() if kind in FLOATS else _TEXT if kind == "string" else BINARY
    )
    if cells.null_count == len(cells):
        return pa.nulls(len(cells), target)
    if kind == "timestamp" and (types.is_timestamp(cells.type) or types.is_date(cells.type)):
        return cells.cast(pa.timestamp("us", getattr(cells.type, "tz", None)), safe=False).cast(target)
    if kind in FLOATS and types.is_floating(cells.type):
        # NaN is how pandas writes a null, and what the feed gives for one.
        return cells.cast(target) if in_list else pc.if_else(pc.is_nan(cells), None, cells.cast(target))
    if column.checked and (types.is_integer(cells.type) or types.is_boolean(cells.type)) and kind != "timestamp":
        return cells.cast(target, safe=False)
    if kind == "bytes":
        return (cells if "binary" in str(cells.type) else cells.cast(_TEXT)).cast(target)
    if "binary" in str(cells.type):
        cells = pa.array([value and value.decode(errors="replace") for value in cells.to_pylist()], _TEXT)
    cells = cells.cast(_TEXT)
    if kind == "string":
        return cells
    if kind == "timestamp":
        return dates.read_dates(cells, column.style)
    if kind == "bool":
        spelled = pc.index_in(
            pc.ascii_lower(cells), pa.array(["false", "true", "no", "yes", "n", "y", "f", "t", "0", "1"])
        )
        return pc.bit_wise_and(spelled, 1).cast(target)
    return numbers.read_numbers(cells, column.style, kind == "int64", column.checked)
