"""Arrow arrays of byte strings, to and from flat NumPy buffers."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

BINARY = pa.large_binary()


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def empty_bytes(size: int) -> np.ndarray:
    """From Arrow's pool, which reuses its pages. NumPy asks the kernel for fresh ones each time, and that is slow."""
    return np.frombuffer(pa.allocate_buffer(int(size)), np.uint8)


def offsets_of(sizes: np.ndarray) -> np.ndarray:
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


def sizes_of(array: pa.Array) -> np.ndarray:
    return np.diff(flat(array)[1])


def slices(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> pa.Array:
    """Copy out `data[start:end]` for each pair. Slices may repeat and come in any order, but not overlap."""
    order = np.arange(len(starts))
    if np.any(starts[1:] < ends[:-1]):
        starts, first, order = np.unique(starts, return_index=True, return_inverse=True)
        ends = ends[first]
    bounds = np.append(np.stack([starts, ends], axis=1).reshape(-1), len(data))
    return strings(data, bounds).take(2 * order)  # The odd ones are the gaps.


def joined(*pieces: pa.Array | bytes) -> pa.Array:
    """Concatenate row by row. Plain bytes go into every row."""
    parts = [pa.scalar(piece, BINARY) if isinstance(piece, bytes) else piece for piece in pieces]
    return pc.binary_join_element_wise(*parts, pa.scalar(b"", BINARY))


def by_size(sizes: np.ndarray, build: Callable[[int], bytes]) -> pa.Array | bytes:
    """`build(size)` for every row, called once for each size that occurs."""
    low, high = int(sizes.min()), int(sizes.max())
    if low == high:
        return build(low)
    if high - low < 128:
        return pa.array([build(size) for size in range(low, high + 1)], BINARY).take(sizes - low)
    distinct, which = np.unique(sizes, return_inverse=True)
    return pa.array([build(size) for size in distinct.tolist()], BINARY).take(which)


def views(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> Iterator[memoryview]:
    """Each `data[start:end]`, uncopied, for a hash function that takes one value at a time."""
    return map(data.data.toreadonly().__getitem__, map(slice, starts.data, ends.data))


def each(array: pa.Array) -> Iterator[memoryview]:
    data, offsets = flat(array)
    return views(data, offsets[:-1], offsets[1:])


def read_at(data: np.ndarray, positions: np.ndarray, dtype: str) -> np.ndarray:
    """The numbers that start at byte `positions`, which need not be aligned."""
    return _at_every_byte(data, dtype)[positions]


def write_at(data: np.ndarray, positions: np.ndarray, values: np.ndarray) -> None:
    _at_every_byte(data, values.dtype.str)[positions] = values


def _at_every_byte(data: np.ndarray, dtype: str) -> np.ndarray:
    return np.ndarray((max(0, len(data) - np.dtype(dtype).itemsize + 1),), dtype, data, strides=(1,))
