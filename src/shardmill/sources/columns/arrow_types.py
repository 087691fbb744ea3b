"""Bring every Arrow type down to one that a feature can hold: a plain value, or a list of them."""

import json

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import DataError
from shardmill.records.arrays import BINARY, whole

TEXT = pa.large_string()
_types = pa.types


def is_list(kind: pa.DataType) -> bool:
    """Whether it is a list of any layout."""
    return _types.is_list(kind) or _types.is_large_list(kind) or _types.is_fixed_size_list(kind) or _is_list_view(kind)


def is_text(kind: pa.DataType) -> bool:
    """Whether each value of this type is one text."""
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def is_bytes(kind: pa.DataType) -> bool:
    """Whether it is bytes of any layout."""
    tests = (_types.is_binary, _types.is_large_binary, _types.is_fixed_size_binary, _types.is_binary_view)
    return any(test(kind) for test in tests)


def _is_list_view(kind: pa.DataType) -> bool:
    return bool(_types.is_list_view(kind) or _types.is_large_list_view(kind))


def _extension(kind: pa.DataType) -> str:
    return kind.extension_name if isinstance(kind, pa.BaseExtensionType) else ""


def simplified(column: pa.Array) -> pa.Array:
    """The same values in a plain layout. What a feature cannot hold, such as lists of lists, becomes JSON text."""
    kind = column.type
    if _extension(kind) == "arrow.uuid":
        return pa.array([value and str(value) for value in column.to_pylist()], TEXT)
    if _extension(kind) == "arrow.bool8":
        return column.storage.cast(pa.bool_())
    if _extension(kind):
        return simplified(column.storage)
    if _needs_json(kind):
        return as_json(column)
    if _types.is_dictionary(kind):
        return simplified(column.dictionary).take(column.indices)
    if _types.is_run_end_encoded(kind):
        return simplified(pc.run_end_decode(column))
    if _types.is_string_view(kind) or _types.is_binary_view(kind):
        return column.cast(BINARY if is_bytes(kind) else TEXT)
    return _plain_list(column) if is_list(kind) else column


def _plain_list(column: pa.Array) -> pa.Array:
    values = column.flatten()
    plain = values if _types.is_duration(values.type) else simplified(values)
    if plain is values and not _is_list_view(column.type):
        return column
    ends = pc.cumulative_sum(pc.list_value_length(column).fill_null(0).cast(pa.int64()))
    offsets = pa.concat_arrays([pa.array([0], pa.int64()), whole(ends)])
    return pa.LargeListArray.from_arrays(offsets, plain, mask=column.is_null())


def _needs_json(kind: pa.DataType) -> bool:
    if _extension(kind):
        return _needs_json(kind.storage_type)
    if is_list(kind):
        inner = kind.value_type.storage_type if _extension(kind.value_type) else kind.value_type
        return is_list(inner) or (_needs_json(inner) and not _types.is_duration(inner))
    if _types.is_run_end_encoded(kind) or _types.is_dictionary(kind):
        return _needs_json(kind.value_type)
    return bool(_types.is_nested(kind) or _types.is_duration(kind) or _types.is_interval(kind))


def as_json(column: pa.Array) -> pa.Array:
    """Each value as JSON text."""
    coarse = _in_microseconds(column.type)
    try:
        values = (column if coarse == column.type else column.cast(coarse, safe=False)).to_pylist()
    except (ValueError, OverflowError, pa.ArrowNotImplementedError) as error:
        raise DataError(f"A column of the type {column.type} holds a value that cannot be stored: {error}") from error
    return pa.array([v if v is None else json.dumps(v, ensure_ascii=False, default=str) for v in values], TEXT)


def _in_microseconds(kind: pa.DataType) -> pa.DataType:
    """Python's dates and durations hold no nanoseconds."""
    if "[ns" not in str(kind):
        return kind
    if _types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    if _types.is_duration(kind):
        return pa.duration("us")
    if _types.is_struct(kind):
        return pa.struct([field.with_type(_in_microseconds(field.type)) for field in kind])
    if _types.is_map(kind):
        return pa.map_(_in_microseconds(kind.key_type), _in_microseconds(kind.item_type))
    return pa.large_list(_in_microseconds(kind.value_type)) if is_list(kind) else kind


def what_becomes_of(kind: pa.DataType) -> str | None:
    """What a user must know of a type that is not stored as it is, as words that follow the column's name."""
    if _needs_json(kind):
        held = "durations" if _types.is_duration(kind) or _types.is_interval(kind) else "nested values"
        return f"holds {held}, and is stored as JSON text"
    if is_list(kind) and _types.is_duration(kind.value_type):
        return f"holds lists of durations, each stored as text that counts {kind.value_type.unit}"
    if _extension(kind) == "arrow.fixed_shape_tensor":
        return f"holds tensors of the shape {' x '.join(map(str, kind.shape))}, each stored as one flat list"
    if _extension(kind) not in ("", "arrow.uuid", "arrow.bool8", "arrow.json"):
        return f"has the type {_extension(kind)}, and is stored as the {kind.storage_type} inside it"
    return "holds times of day, and is stored as text" if _types.is_time(kind) else None
