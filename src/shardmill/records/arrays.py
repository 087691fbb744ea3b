"""Arrow arrays of byte strings, and tables, to and from flat NumPy buffers."""

from collections.abc import Callable, Iterator
from itertools import chain, takewhile
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

BINARY = pa.large_binary()
_SMALL_VALUE, _CACHED_BYTES = 4 << 10, 256 << 10


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """A column as one array, copied only if it has several chunks."""
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def empty_bytes(size: int) -> np.ndarray:
    """From Arrow's pool, which reuses its pages. NumPy asks the kernel for fresh ones each time, and that is slow."""
    return np.frombuffer(pa.allocate_buffer(int(size)), np.uint8)


def offsets_of(sizes: np.ndarray) -> np.ndarray:
    """Where pieces of these sizes start when laid end to end, and where the last one ends."""
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def strings(data: Any, offsets: np.ndarray) -> pa.Array:
    """A view of `data` as the byte strings between the offsets."""
    buffers = [None, pa.py_buffer(np.ascontiguousarray(offsets, np.int64)), pa.py_buffer(data)]
    return pa.Array.from_buffers(BINARY, len(offsets) - 1, buffers)


def rows_as_strings(matrix: np.ndarray) -> pa.Array:
    """The bytes of each of an array's rows."""
    flat = np.ascontiguousarray(matrix).reshape(-1).view(np.uint8)
    return strings(flat, np.arange(len(matrix) + 1) * (len(flat) // max(len(matrix), 1)))


def flat(array: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of `strings`, with offsets that start at 0."""
    _, offsets_buffer, data = array.buffers()
    offsets = np.frombuffer(offsets_buffer, np.int64)[array.offset : array.offset + len(array) + 1]
    return np.frombuffer(data or b"", np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]


def nulled(array: pa.Array, present: np.ndarray) -> pa.Array:
    """A fresh array without nulls, with one wherever a value is not `present`."""
    if present.all():
        return array
    bits = pa.py_buffer(np.packbits(present, bitorder="little"))
    return pa.Array.from_buffers(array.type, len(array), [bits, *array.buffers()[1:]])


def sizes_of(array: pa.Array) -> np.ndarray:
    """Each byte string's size."""
    return np.diff(np.frombuffer(array.buffers()[1], np.int64)[array.offset : array.offset + len(array) + 1])


def list_lengths(column: pa.Array) -> np.ndarray:
    """A null counts as an empty list."""
    return pc.list_value_length(column).fill_null(0).to_numpy()


def values_in(numbers: np.ndarray) -> np.ndarray:
    """`np.unique`. Where the type allows few values, as that of class ids does, Arrow finds them five times as fast."""
    return np.unique(pc.unique(numbers).to_numpy() if numbers.itemsize <= 2 else numbers)


def slices(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> pa.Array:
    """Copy out `data[start:end]` for each pair. Slices may repeat and come in any order, but not overlap."""
    order = np.arange(len(starts))
    if np.any(starts[1:] < ends[:-1]):
        starts, first, order = np.unique(starts, return_index=True, return_inverse=True)
        ends = ends[first]
    bounds = np.empty(2 * len(starts) + 1, np.int64)
    bounds[:-1:2], bounds[1::2], bounds[-1] = starts, ends, len(data)
    return strings(data, bounds).take(2 * order)  # The odd ones are the gaps.


def joined(*pieces: pa.Array | bytes) -> pa.Array:
    """Concatenate row by row. Plain bytes go into every row."""
    matrices = list(takewhile(lambda matrix: matrix is not None, map(_as_matrix, pieces)))
    if len(matrices) == len(pieces):  # As for raw images. NumPy is twice as quick at it.
        rows, edges = max(map(len, matrices)), offsets_of(np.array([matrix.shape[1] for matrix in matrices]))
        out = empty_bytes(rows * edges[-1]).reshape(rows, -1)
        return rows_as_strings(np.concatenate([np.broadcast_to(m, (rows, m.shape[1])) for m in matrices], 1, out=out))
    parts = [pa.scalar(piece, BINARY) if isinstance(piece, bytes) else piece for piece in pieces]
    return pc.binary_join_element_wise(*parts, pa.scalar(b"", BINARY))


def _as_matrix(piece: pa.Array | bytes) -> Any:
    """A row of bytes for each value, or None unless all have one size."""
    if isinstance(piece, bytes):
        return np.frombuffer(piece, np.uint8)[None]
    data, offsets = flat(piece)
    even = len(data) and not piece.null_count and (np.diff(offsets) == offsets[1]).all()
    return data.reshape(len(piece), -1) if even else None


def by_size(sizes: np.ndarray, build: Callable[[int], bytes]) -> pa.Array | bytes:
    """`build(size)` for every row, called once for each size that occurs."""
    low, high = int(sizes.min()), int(sizes.max())
    if low == high:
        return build(low)
    if high - low < 128:
        return pa.array([build(size) for size in range(low, high + 1)], BINARY).take(sizes - low)
    distinct, which = np.unique(sizes, return_inverse=True)
    return pa.array([build(size) for size in distinct.tolist()], BINARY).take(which)


def each(array: pa.Array, step: int = 1) -> Iterator[bytes | memoryview]:
    """Every `step`th value, for a hash function that takes one at a time.

    Arrow copies a small value three times as fast as Python makes a view of it, if the copies stay in the cache.
    """
    data, offsets = flat(array)
    size = len(data) * step // max(len(array), 1)
    if size > _SMALL_VALUE:
        spans = map(slice, offsets[:-1:step].tolist(), offsets[1::step].tolist())
        return map(data.data.toreadonly().__getitem__, spans)
    run = step * (_CACHED_BYTES // max(size, 64))
    runs = (array.slice(at, run).to_numpy(zero_copy_only=False)[::step].tolist() for at in range(0, len(array), run))
    return chain.from_iterable(runs)


def read_at(data: np.ndarray, positions: np.ndarray, dtype: str) -> np.ndarray:
    """The numbers that start at byte `positions`, which need not be aligned."""
    return _at_every_byte(data, dtype)[positions]


def write_at(data: np.ndarray, positions: np.ndarray, values: np.ndarray) -> None:
    """The inverse of `read_at`."""
    _at_every_byte(data, values.dtype.str)[positions] = values


def _at_every_byte(data: np.ndarray, dtype: str) -> np.ndarray:
    return np.ndarray((max(0, len(data) - np.dtype(dtype).itemsize + 1),), dtype, data, strides=(1,))


def to_ipc(table: pa.Table) -> memoryview:
    """A table as the bytes of a scratch file."""
    table, measured = table.combine_chunks(), pa.MockOutputStream()
    _write_ipc(table, measured)
    buffer = pa.allocate_buffer(measured.size())  # One that grows would be copied, to fresh pages, many times.
    _write_ipc(table, pa.FixedSizeBufferWriter(buffer))
    return memoryview(buffer)


def _write_ipc(table: pa.Table, sink: pa.NativeFile) -> None:
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)


def from_ipc(data: bytes | pa.NativeFile) -> pa.Table:
    """The table in a scratch file, or the next one of an open file."""
    return pa.ipc.open_stream(data).read_all()


def spelt(column: pa.Array) -> pa.Array:
    """Plain values as text. A whole number is spelt alike as an integer and as a float, which its neighbours decide."""
    texts = column.cast(pa.large_string())
    if not pa.types.is_floating(column.type):
        return texts
    numbers, exact_below = column.cast(pa.float64()), 2.0 ** (53 if pa.types.is_float64(column.type) else 24)
    is_whole = pc.and_(pc.equal(pc.floor(numbers), numbers), pc.less(pc.abs(numbers), exact_below))
    return pc.if_else(is_whole, pc.if_else(is_whole, numbers, 0.0).cast(pa.int64()).cast(pa.large_string()), texts)
