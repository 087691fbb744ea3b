"""Cut windows into whole batches. Only a batch that spans two windows is copied.

windows   [-------------|-------------|-----]
batches   [--|--|--|--|--|--|--|--|--|--|--|]
runs      [-----------|--|--------|--|-----|]

A *run* is several batches end to end. The last of an epoch may end with a short one.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.feed.tensors import Arrays


def runs_of(windows: Iterable[Arrays], size: int, records: int) -> Iterator[Arrays]:
    """The windows' first `records`, as runs of batches of `size`."""
    begun: list[Arrays] = []
    held = 0
    for window in windows:
        start, stop = 0, min(length_of(window), records)
        records -= stop
        if held:
            start = min(size - held, stop)
            begun.append(_rows(window, 0, start))
            held += start
            if held == size:
                yield _joined(begun)
                begun, held = [], 0
        end = stop - (stop - start) % size
        if start < end:
            yield _rows(window, start, end)
        if end < stop:
            begun, held = [_rows(window, end, stop)], stop - end
        if not records:
            break
    if held:
        yield _joined(begun)


def batches_of(run: Arrays, size: int) -> Iterator[Arrays]:
    """A run's batches, as views of it. An empty run is one empty batch."""
    count = length_of(run)
    whole = count - count % size
    if all(isinstance(array, np.ndarray) for array in run.values()):  # Iterating is twice as quick as slicing.
        stacks = [array[:whole].reshape(whole // size, size, *array.shape[1:]) for array in run.values()]
        yield from (dict(zip(run, batch, strict=False)) for batch in zip(*stacks, strict=False))
    else:
        yield from (_rows(run, at, at + size) for at in range(0, whole, size))
    if whole < count or not count:
        yield _rows(run, whole, count)


def cut_after(run: Arrays, records: int) -> list[Arrays]:
    """A run as two, if it has more than so many records."""
    return [_rows(run, 0, records), _rows(run, records, length_of(run))] if 0 < records < length_of(run) else [run]


def length_of(arrays: Arrays) -> int:
    """How many records they hold."""
    return len(next(iter(arrays.values())))


def _rows(arrays: Arrays, start: int, stop: int) -> Arrays:
    return {name: array[start:stop] for name, array in arrays.items()}


def _joined(pieces: list[Arrays]) -> Arrays:
    def join(arrays: list[Any]) -> Any:
        return pa.concat_tables(arrays) if isinstance(arrays[0], pa.Table) else np.concatenate(arrays)

    return {name: join([piece[name] for piece in pieces]) for name in pieces[0]}
