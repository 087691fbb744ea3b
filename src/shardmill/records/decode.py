"""Decode records that `encode` wrote, a column at a time. The bytes must have passed their checksum.

A cursor for each record steps from one feature to the next. As in `encode`, an entry's size tells
where its payload starts, so only that one size is read. No cursor may leave its record.
"""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from shardmill.errors import DamageError
from shardmill.records.arrays import BINARY, flat, nulled, offsets_of, read_at, slices
from shardmill.records.encode import EXACT_SUFFIX, FLOATS, INTEGERS, key_bytes
from shardmill.records.framing import HEADER
from shardmill.records.varints import decode_varints
from shardmill.schema.features import Feature

# The largest field, tag and size included, whose size takes 1, 2, 3 and 4 bytes.
_FIELD_LIMITS = np.array([2 ** (7 * width) + width for width in (1, 2, 3, 4)])


def decode_records(
    data: np.ndarray, starts: np.ndarray, features: Sequence[Feature], sizes_only: Collection[str] = ()
) -> pa.Table:
    """The framed records whose payloads begin at `starts`. Features in `sizes_only` give their size, uncopied."""
    ends = starts + read_at(data, starts - HEADER, "<i8")
    try:
        return _decode(data, decode_varints(data, starts + 1)[1], ends, features, sizes_only)
    except (IndexError, ValueError) as error:
        raise DamageError(
            "A record does not have the features that its version's manifest lists. Restore the manifest from a copy."
        ) from error


def decode_bodies(bodies: pa.Array, features: Sequence[Feature]) -> pa.Table:
    """Bodies, as `encode_features` made them."""
    data, offsets = flat(bodies)
    return _decode(data, offsets[:-1], offsets[1:], features, ())


def _decode(
    data: np.ndarray, cursor: np.ndarray, ends: np.ndarray, features: Sequence[Feature], sizes_only: Collection[str]
) -> pa.Table:
    columns = {}
    for feature in features:
        name = feature.name
        if feature.type == "float64":
            cursor, _ = _entry(data, cursor, ends, name)
            name += EXACT_SUFFIX
        cursor, list_sizes = _entry(data, cursor, ends, name)
        present = list_sizes > 0
        tagged = feature.repeated and feature.type in ("string", "bytes")
        sizes = list_sizes if tagged else size_inside(list_sizes)
        if feature.name in sizes_only:
            columns[feature.name] = pa.array(sizes.astype(np.int64), mask=~present)
        elif feature.repeated:
            columns[feature.name] = _lists(data, cursor - sizes, cursor, feature)
        else:
            columns[feature.name] = nulled(_values(data, cursor, sizes, feature), present)
    if (cursor != ends).any():
        raise ValueError("a record goes on after its last feature")
    return pa.table(columns)


def as_written(table: pa.Table, features: Sequence[Feature]) -> pa.Table:
    """Give `float` features their decimal values back: 39.1, not 39.099998."""
    columns = dict(zip(table.column_names, table.columns, strict=True))
    for feature in features:
        if feature.type == "float":
            steps = [pa.large_string(), pa.float64()]
            text, exact = map(pa.large_list, steps) if feature.repeated else steps
            columns[feature.name] = columns[feature.name].cast(text).cast(exact)
    return pa.table(columns)


def _field(data: np.ndarray, cursor: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The size of the field at each cursor, and where its content starts."""
    sizes, after = decode_varints(data, cursor + 1)
    if ((sizes < 0) | (sizes > ends - after)).any():
        raise ValueError("a field reaches past its record")
    return sizes, after


def _entry(data: np.ndarray, cursor: np.ndarray, ends: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Where each entry ends, and the size of its list, which is 0 for a null."""
    first = data[1:].take(cursor)
    if first.max(initial=0) < 0x80 and ((after := cursor + (first + np.uint8(2))) <= ends).all():  # Sizes of one byte.
        return after, np.maximum(first - np.int16(min(len(key_bytes(name)) + 4, 0x80)), 0)
    sizes, after = _field(data, cursor, ends)
    return after + sizes, size_inside(size_inside(sizes - len(key_bytes(name))))


def size_inside(sizes: np.ndarray) -> np.ndarray:
    """The size of what a field holds, from the size of the whole field."""
    if sizes.max(initial=0) <= _FIELD_LIMITS[0]:
        return np.maximum(sizes - 2, 0)
    return np.maximum(sizes - 2 - np.searchsorted(_FIELD_LIMITS, sizes), 0)


def _values(data: np.ndarray, ends: np.ndarray, sizes: np.ndarray, feature: Feature) -> pa.Array:
    """The payloads of these sizes that end the entries. A null has none, and gives some of its header instead."""
    if feature.type in INTEGERS:
        return pa.array(decode_varints(data, ends - np.maximum(sizes, 1))[0])
    if feature.type in FLOATS:
        return pa.array(read_at(data, ends - np.dtype(kind := _float_type(feature)).itemsize, kind))
    return slices(data, ends - sizes, ends).view(pa.large_string() if feature.type == "string" else BINARY)


def _float_type(feature: Feature) -> str:
    return "<f8" if feature.type == "float64" else "<f4"


def _lists(data: np.ndarray, starts: np.ndarray, ends: np.ndarray, feature: Feature) -> pa.Array:
    packed, offsets = flat(slices(data, starts, ends))
    if feature.type in FLOATS:
        numbers = packed.view(_float_type(feature))
        return pa.LargeListArray.from_arrays(offsets // numbers.itemsize, numbers)
    if feature.type in INTEGERS:
        bounds = np.append(0, np.flatnonzero(packed < 0x80) + 1)
        return pa.LargeListArray.from_arrays(np.searchsorted(bounds, offsets), decode_varints(packed, bounds[:-1])[0])

    # Byte strings: take every record's first value, then every second one, and so on.
    cursor, counts = offsets[:-1].copy(), np.zeros(len(starts), np.int64)
    found = [np.empty((2, 0), np.int64)]
    rows = np.flatnonzero(cursor < offsets[1:])
    while len(rows):
        sizes, after = _field(packed, cursor[rows], offsets[1:][rows])
        cursor[rows] = after + sizes
        counts[rows] += 1
        found.append(np.stack([after, after + sizes]))
        rows = rows[cursor[rows] < offsets[1:][rows]]
    value_starts, value_ends = np.sort(np.concatenate(found, axis=1), axis=1)
    values = _values(packed, value_ends, value_ends - value_starts, feature)
    return pa.LargeListArray.from_arrays(offsets_of(counts), values)
