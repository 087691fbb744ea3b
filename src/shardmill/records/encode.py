"""Encode Arrow columns as `tf.train.Example` features, with no Python object for a record.

One feature of one record is a header and a payload:

    0A size  0A size name  12 size  KIND size  0A size  payload
    entry    key           Feature  list       values

Every size in the header follows from the payload's size. So the headers are built once for each size
that occurs, and Arrow joins headers and payloads row by row. A null has an empty Feature (`12 00`).
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.records.arrays import (
    BINARY,
    by_size,
    empty_bytes,
    flat,
    joined,
    list_lengths,
    offsets_of,
    rows_as_strings,
    sizes_of,
    slices,
    strings,
    whole,
)
from shardmill.records.varints import encode_varints, padded_varints, varint
from shardmill.schema.features import Feature

INTEGERS = ("int64", "bool", "timestamp")
FLOATS = ("float", "float32", "float64")
EXACT_SUFFIX = "/float64"

_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = b"\x0a", b"\x12", b"\x1a"
_CACHED_ROWS = 8192  # What is built on the way to so many rows stays in the processor's cache.
Pieces = list[pa.Array | bytes]


def encode_features(features: Sequence[Feature], columns: Mapping[str, pa.Array]) -> pa.Array:
    """Each row's features, end to end."""
    count = len(columns[features[0].name])
    runs = (
        {feature.name: columns[feature.name].slice(at, _CACHED_ROWS) for feature in features}
        for at in range(0, count, _CACHED_ROWS)
    )
    return whole(pa.chunked_array([joined(*feature_pieces(features, run)) for run in runs], BINARY))


def feature_pieces(features: Sequence[Feature], columns: Mapping[str, pa.Array]) -> Pieces:
    """The headers and payloads of each row's features, not yet joined."""
    pieces: Pieces = []
    for are_numbers, run in groupby(features, _is_one_number):
        pairs = [(feature, whole(columns[feature.name])) for feature in run]
        if are_numbers:
            pieces.append(_number_entries([slot for pair in pairs for slot in _slots(*pair)]))
        else:
            pieces += [piece for pair in pairs for piece in _pieces(*pair)]
    return pieces


def _is_one_number(feature: Feature) -> bool:
    """Whether it is one, with a name so short that every size in its header takes one byte."""
    return feature.type in (*INTEGERS, *FLOATS) and not feature.repeated and len(feature.name.encode()) < 100


def _pieces(feature: Feature, column: pa.Array) -> Pieces:
    values = column.flatten() if feature.repeated else column
    if feature.type in INTEGERS:
        return _entry(feature.name, _INT64_LIST, encode_varints(_integers(values)), column)
    if feature.type in FLOATS:
        lists = _floats(feature, values)
        return [
            piece for name, kind, numbers in lists for piece in _entry(name, kind, rows_as_strings(numbers), column)
        ]
    data = values.cast(BINARY)
    data = data.fill_null(b"") if data.null_count else data
    if feature.repeated and len(data):
        data = joined(by_size(sizes_of(data), field_header), data)
    return _entry(feature.name, _BYTES_LIST, data, column, tagged=feature.repeated)


def _integers(values: pa.Array) -> np.ndarray:
    return values.cast(pa.int64()).fill_null(0).to_numpy()


def _floats(feature: Feature, values: pa.Array) -> list[tuple[str, bytes, np.ndarray]]:
    """The name, kind and values of each entry. An Example has no doubles, so their bytes go beside the floats."""
    numbers = values.to_numpy(zero_copy_only=False).astype("<f8")
    exact = [(feature.name + EXACT_SUFFIX, _BYTES_LIST, numbers)] if feature.type == "float64" else []
    with np.errstate(over="ignore"):
        return [(feature.name, _FLOAT_LIST, numbers.astype("<f4")), *exact]


class _Slot(NamedTuple):
    """One entry of every row: its header for each size, its padded payloads, and their sizes. -1 is a null."""

    header: Callable[[int], bytes]
    payloads: np.ndarray
    sizes: np.ndarray


def _slots(feature: Feature, column: pa.Array) -> Iterator[_Slot]:
    valid = column.is_valid().to_numpy(zero_copy_only=False)
    entries: list[tuple[str, bytes, np.ndarray, np.ndarray | np.int8]]
    if feature.type in INTEGERS:
        entries = [(feature.name, _INT64_LIST, *padded_varints(_integers(column)))]
    else:
        floats = _floats(feature, column)
        entries = [(name, kind, one[:, None].view(np.uint8), np.int8(one.itemsize)) for name, kind, one in floats]
    for name, kind, payloads, sizes in entries:
        yield _Slot(partial(_header, key_bytes(name), kind, False), payloads, np.where(valid, sizes, np.int8(-1)))


def _number_entries(slots: Sequence[_Slot]) -> pa.Array:
    """Lay neighbouring numbers out as if each had its column's largest size, then cut out the gaps of the others.

        header 01 ..   header 00 00 80 3F
        header AC 02   null's .. .. .. ..

    As a rule the gaps are few, so that is much quicker than joining two pieces for each number.
    """
    fullest = [slot.header(slot.payloads.shape[1]) + bytes(slot.payloads.shape[1]) for slot in slots]
    count, edges = len(slots[0].sizes), offsets_of(np.array([*map(len, fullest)]))
    rows = empty_bytes(count * edges[-1]).reshape(count, edges[-1])
    rows[:] = np.frombuffer(b"".join(fullest), np.uint8)
    lengths, gap_starts, gap_ends = np.full(count, edges[-1]), [[rows.size]], [[0]]
    for (header, payloads, sizes), start, end in zip(slots, edges, edges[1:], strict=False):
        width = payloads.shape[1]
        rows[:, end - width : end].view(f"V{width}")[:] = payloads.view(f"V{width}")
        short = np.flatnonzero(sizes < width)
        for size in (np.flatnonzero(np.bincount(sizes[short] + 1)) - 1).tolist():
            some, own = short[sizes[short] == size], header(size)
            rows[some, start : start + len(own)] = np.frombuffer(own, np.uint8)
            gap = end - start - len(own) - max(size, 0)
            lengths[some] -= gap
            gap_ends.append(some * edges[-1] + end)
            gap_starts.append(gap_ends[-1] - gap)
    kept = slices(rows.reshape(-1), *(np.sort(np.concatenate(places)) for places in (gap_ends, gap_starts)))
    return strings(flat(kept)[0], offsets_of(lengths))


def field_header(size: int, tag: bytes = b"\x0a") -> bytes:
    """The tag and size that stand before a field's bytes."""
    return tag + varint(size)


def key_bytes(name: str) -> bytes:
    """A feature's name, as its entry has it."""
    return field_header(len(name.encode())) + name.encode()


def _entry(name: str, kind: bytes, values: pa.Array, column: pa.Array, tagged: bool = False) -> Pieces:
    if pa.types.is_nested(column.type):
        counts = list_lengths(column)
        data, offsets = flat(values)
        values = strings(data, offsets[np.append(0, np.cumsum(counts))])
        sizes = np.where(counts > 0, sizes_of(values), -1)
    elif column.null_count:
        valid = column.is_valid()
        values = pc.if_else(valid, values, pa.scalar(b"", BINARY))
        sizes = np.where(valid.to_numpy(zero_copy_only=False), sizes_of(values), -1)
    else:
        sizes = sizes_of(values)
    return [by_size(sizes, partial(_header, key_bytes(name), kind, tagged)), values]


def _header(key: bytes, kind: bytes, tagged: bool, size: int) -> bytes:
    """What stands before a payload of `size` bytes; -1 is a null. `tagged` values carry their own headers."""
    header = b""
    if size >= 0:
        header = b"" if tagged else field_header(size)
        header = field_header(len(header) + size, kind) + header
    size = max(size, 0)
    header = key + field_header(len(header) + size, b"\x12") + header
    return field_header(len(header) + size) + header
