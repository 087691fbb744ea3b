"""Encode Arrow columns as `tf.train.Example` features, with no Python object for a record.

One feature of one record is a header and a payload:

    0A size  0A size name  12 size  KIND size  0A size  payload
    entry    key           Feature  list       values

Every size in the header follows from the payload's size. So the headers are built once for each size
that occurs, and Arrow joins headers and payloads row by row. A null has an empty Feature (`12 00`).
"""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.records.arrays import (
    BINARY,
    by_size,
    flat,
    joined,
    list_lengths,
    rows_as_strings,
    sizes_of,
    strings,
    whole,
)
from shardmill.records.varints import encode_varints, varint
from shardmill.schema.features import Feature

INTEGERS = ("int64", "bool", "timestamp")
FLOATS = ("float", "float32", "float64")
EXACT_SUFFIX = "/float64"

_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = b"\x0a", b"\x12", b"\x1a"
Pieces = list[pa.Array | bytes]


def encode_features(features: Sequence[Feature], columns: Mapping[str, pa.Array]) -> pa.Array:
    """Each row's features, end to end."""
    if not len(columns[features[0].name]):
        return pa.array([], BINARY)
    return joined(*feature_pieces(features, columns))


def feature_pieces(features: Sequence[Feature], columns: Mapping[str, pa.Array]) -> Pieces:
    """The headers and payloads of each row's features, not yet joined."""
    pieces: Pieces = []
    for feature in features:
        column = whole(columns[feature.name])
        values = column.flatten() if feature.repeated else column
        if feature.type in INTEGERS:
            numbers = values.cast(pa.int64()).fill_null(0).to_numpy()
            pieces += _entry(feature.name, _INT64_LIST, encode_varints(numbers), column)
        elif feature.type in FLOATS:
            numbers = values.to_numpy(zero_copy_only=False).astype("<f8")
            with np.errstate(over="ignore"):
                pieces += _entry(feature.name, _FLOAT_LIST, rows_as_strings(numbers.astype("<f4")), column)
            if feature.type == "float64":  # An Example has no doubles, so their bytes go beside the floats.
                pieces += _entry(feature.name + EXACT_SUFFIX, _BYTES_LIST, rows_as_strings(numbers), column)
        else:
            data = values.cast(BINARY)
            data = data.fill_null(b"") if data.null_count else data
            if feature.repeated and len(data):
                data = joined(by_size(sizes_of(data), field_header), data)
            pieces += _entry(feature.name, _BYTES_LIST, data, column, tagged=feature.repeated)
    return pieces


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
