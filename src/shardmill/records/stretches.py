"""Work on long arrays a stretch at a time, on a few threads.

A stretch's temporary arrays stay in the processor's cache, and NumPy lets go of the GIL. Whole ones would each take
fresh pages from the kernel, which costs more than the arithmetic.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

import numpy as np
from numpy.typing import DTypeLike

from shardmill.config.resolve import usable_cores
from shardmill.storage.folder import Folder

A = TypeVar("A")
T = TypeVar("T")

_STRETCH = 1 << 17
_FEWEST_SHARED = 6  # Fewer stretches are done before threads have started.
_FEWEST_ROWS = 1 << 15
_MOST_THREADS = 16  # More would only wait for the memory, and for the GIL.


def in_threads(work: Callable[[A], T], values: Sequence[A], rows: int = _FEWEST_ROWS) -> list[T]:
    """`map`, side by side, unless all of the work is on only a few `rows`."""
    if len(values) < 2 or rows < _FEWEST_ROWS:
        return list(map(work, values))
    context = copy_context()  # So that what they log reaches their task.
    with ThreadPoolExecutor(min(_MOST_THREADS, usable_cores())) as threads:
        return list(threads.map(lambda value: context.copy().run(work, value), values))


def on_each_file(folder: Folder, work: Callable[[A], T], values: Sequence[A], rows: int = _FEWEST_ROWS) -> list[T]:
    """`in_threads` for work that reads a folder's files. A remote one has enough threads to hide its latency."""
    return list(folder.fetch_each(work, values)) if folder.remote else in_threads(work, values, rows)


def each_stretch(count: int, work: Callable[[slice], T]) -> list[T]:
    """What `work` makes of each stretch of `count` rows."""
    stretches = [slice(at, min(at + _STRETCH, count)) for at in range(0, count, _STRETCH)]
    return in_threads(work, stretches) if len(stretches) >= _FEWEST_SHARED else list(map(work, stretches))


def computed(count: int, dtype: DTypeLike, compute: Callable[[slice], np.ndarray]) -> np.ndarray:
    """An array of `count` values, of which `compute` gives each stretch."""
    values = np.empty(count, dtype)

    def fill(rows: slice) -> None:
        values[rows] = compute(rows)

    each_stretch(count, fill)
    return values


def sort_in_place(values: np.ndarray) -> None:
    """Halve a long array at its median until each thread has a piece, and sort those."""

    def halves(piece: np.ndarray) -> list[np.ndarray]:
        piece.partition(len(piece) // 2)
        return np.split(piece, [len(piece) // 2])

    pieces = [values]
    while len(pieces[0]) > 4 * _STRETCH and len(pieces) < min(_MOST_THREADS, usable_cores()):
        pieces = [half for both in in_threads(halves, pieces) for half in both]
    in_threads(np.ndarray.sort, pieces)


def index_type(count: int) -> np.dtype:
    """The smallest type for -1 and the indices of `count` rows."""
    return np.min_scalar_type(-count - 1)


def picked(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`values[rows]`, for an array of one dimension."""
    return computed(len(rows), values.dtype, lambda some: values[rows[some].astype(np.intp)])


def differing(old: np.ndarray, rows: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Which of `new` differ from the `old` at their `rows`. A row of -1 differs from nothing."""

    def compare(some: slice) -> np.ndarray:
        at = rows[some].astype(np.intp)
        if old.ndim == 1:
            return (at >= 0) & (old[at] != new[some])
        unlike = old.take(at, axis=0) != new[some]
        return (at >= 0) & (unlike[:, 0] | unlike[:, 1])  # The halves of a content.

    return computed(len(rows), bool, compare) if len(old) else np.zeros(len(rows), bool)


def counted(values: np.ndarray, among: np.ndarray, size: int) -> np.ndarray:
    """How often each whole number below `size` occurs in `values[among]`."""
    counts = each_stretch(len(values), lambda some: np.bincount(values[some][among[some]], minlength=size))
    return sum(counts, np.zeros(size, np.int64))
