"""The order of an epoch. It follows from the shards, seed, epoch, window and worker, and from nothing else.

The blocks of each cohort are shuffled into a *stream*. A worker owns one stretch of every stream, and
each window takes its share of every stretch, so a cohort that holds one new class is spread evenly:

    cohort 1  [-- window 1 --|-- window 2 --|-- window 3 --]
    cohort 2  [w1|w2|w3]

Inside a window the records are shuffled fully.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shardmill.records.checksums import key_of
from shardmill.records.hashes import mixed
from shardmill.storage.manifest import Shard

ALGORITHM = "cohort-windows-1"
"""A checkpoint names this. Change it with any change to the order."""

_WINDOW_RECORDS, _WINDOW_BYTES = 16_384, 32 << 20
_FIRST_WINDOW_BYTES = 2 << 20  # Windows grow from here, so that the first batch comes soon.
_MOST_STREAMS = 32  # Each stream keeps a block open. Beyond this, neighbouring cohorts share one.


class BlockRange(NamedTuple):
    """Records `start` to `stop` of a block, which begins at `place` in its split."""

    shard: int
    block: int
    start: int
    stop: int
    place: int


@dataclass(frozen=True)
class Window:
    """Records that are shuffled together. `salt` shuffles them, and the first `skip` of the result are left out."""

    pieces: list[BlockRange]
    salt: int | None
    skip: int

    def permutation(self) -> np.ndarray:
        """The order in which the pieces' records are handed on."""
        rows = np.arange(sum(piece.stop - piece.start for piece in self.pieces))
        return (rows if self.salt is None else np.argsort(mixed(rows, self.salt)))[self.skip :]

    def places(self) -> np.ndarray:
        """Where in their split the pieces' records are stored."""
        return np.concatenate([np.arange(piece.start, piece.stop) + piece.place for piece in self.pieces])


class Order:
    """Which records one worker reads in each window of an epoch."""

    def __init__(
        self, shards: Sequence[Shard], shuffle: bool, seed: int, window: int | None, worker: tuple[int, int]
    ) -> None:
        self._shuffle, self._seed, self._worker = shuffle, int(seed), (int(worker[0]), int(worker[1]))
        records, size = sum(shard.records for shard in shards), sum(shard.size for shard in shards)
        self.count = len(range(worker[0], records, worker[1]))
        """The records of this worker's epoch."""
        self._window = window or max(1, min(_WINDOW_RECORDS, _WINDOW_BYTES * records // max(size, 1)))
        small = size <= 8 * _FIRST_WINDOW_BYTES
        self._first_window = self._window if small else max(1, _FIRST_WINDOW_BYTES * records // size)

        per_block = np.array([shard.block_records for shard in shards], np.int64)
        counts = np.array([shard.records for shard in shards], np.int64)
        blocks = -(-counts // per_block)
        self._shard = np.repeat(np.arange(len(shards)), blocks)
        self._block = np.arange(len(self._shard)) - np.repeat(np.cumsum(blocks) - blocks, blocks)
        self._sizes = np.minimum(per_block[self._shard], counts[self._shard] - self._block * per_block[self._shard])
        self._places = np.cumsum(self._sizes) - self._sizes
        cohorts, stream = np.unique([shard.cohort if shuffle else 0 for shard in shards], return_inverse=True)
        self._stream = (stream * min(len(cohorts), _MOST_STREAMS) // max(len(cohorts), 1))[self._shard]

    def salt(self, *what: object) -> int:
        """A random number that follows from the seed and from `what`."""
        return int(key_of(self._seed, *what)[:15], 16)

    def windows(self, epoch: int, skip: int = 0) -> Iterator[Window]:
        """The epoch's windows, less its first `skip` records. Windows that are skipped whole are never read."""
        if skip >= self.count:
            return
        order, ends = self._blocks(epoch)
        begins, lengths = self._stretches(*self._worker)
        # A random phase keeps a tiny cohort from always falling in the last window.
        phases = (mixed(np.arange(len(begins)), self.salt(epoch, "phase")) >> np.uint64(11)) / 2.0**53
        taken, goal, size = np.zeros(len(begins), np.int64), 0, self._first_window
        while goal < self.count:
            goal += min(size, self._window)
            size = min(2 * size, self._window)
            upto = np.minimum(np.floor(lengths * (goal / self.count) + phases).astype(np.int64), lengths)
            count = int((upto - taken).sum())
            if skip < count:
                spans = zip((begins + taken).tolist(), (begins + upto).tolist(), strict=True)
                pieces = [piece for start, stop in spans for piece in self._pieces(order, ends, start, stop)]
                yield Window(pieces, self.salt(epoch, self._worker, goal) if self._shuffle else None, skip)
            taken, skip = upto, max(0, skip - count)

    def _blocks(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """The blocks of all streams in their order, and how many records there are up to the end of each."""
        order = np.arange(len(self._shard))
        if self._shuffle:
            order = np.lexsort((mixed(order, self.salt(epoch)), self._stream))
        return order, np.cumsum(self._sizes[order])

    def _stretches(self, index: int, workers: int) -> tuple[np.ndarray, np.ndarray]:
        """Where a worker's stretch of each stream begins, and its length, as if the records were dealt out."""
        edges = np.append(0, np.cumsum(np.bincount(self._stream, self._sizes).astype(np.int64)))
        dealt_before = np.diff(edges // workers * index + np.minimum(edges % workers, index))
        return edges[:-1] + dealt_before, np.diff((edges - index + workers - 1) // workers)

    def _pieces(self, order: np.ndarray, ends: np.ndarray, start: int, stop: int) -> Iterator[BlockRange]:
        at = int(np.searchsorted(ends, start, side="right"))
        while start < stop:
            block, end = order[at], int(ends[at])
            begin = end - int(self._sizes[block])
            shard, number, place = int(self._shard[block]), int(self._block[block]), int(self._places[block])
            yield BlockRange(shard, number, start - begin, min(stop, end) - begin, place)
            start, at = end, at + 1
