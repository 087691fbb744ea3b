"""An order that is the same for every number of workers that divides the number of partitions.

Each partition owns a stretch of every stream, as a worker does in `order`, and shuffles its own share of each window.
The epoch takes a record from each partition in turn, and worker i of n gets every n-th record of that, from the i-th:

    epoch of 4 partitions   a0 b0 c0 d0 a1 b1 c1 d1 a2 ...
    worker 0 of 2           a0    c0    a1    c1    a2        It reads only partitions a and c.
    worker 1 of 2              b0    d0    b1    d1

So the workers' k-th batches are together one stretch of the epoch, whatever the size of a batch.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from shardmill.feed.order import Order, Window
from shardmill.records.hashes import mixed
from shardmill.storage.manifest import Shard

ALGORITHM = "dealt-partitions-1"
"""Change it with any change to this order."""


@dataclass(frozen=True)
class _DealtWindow(Window):
    """A window with the pieces of one partition after another's. `shares` has each one's records and salt."""

    shares: list[tuple[int, int | None]]

    def permutation(self) -> np.ndarray:
        order = np.empty(sum(count for count, _ in self.shares), np.int64)
        first = 0
        for turn, (count, salt) in enumerate(self.shares):
            rows = np.arange(count)
            order[turn :: len(self.shares)] = first + (rows if salt is None else np.argsort(mixed(rows, salt)))
            first += count
        return order[self.skip :]


class PartitionedOrder(Order):
    """Which records one worker reads in each window of an epoch, from its partitions."""

    def __init__(
        self,
        shards: Sequence[Shard],
        shuffle: bool,
        seed: int,
        window: int | None,
        worker: tuple[int, int],
        partitions: int,
    ) -> None:
        super().__init__(shards, shuffle, seed, window, worker)
        self._partitions = int(partitions)

    def windows(self, epoch: int, skip: int = 0) -> Iterator[Window]:
        if skip >= self.count:
            return
        order, ends = self._blocks(epoch)
        own = range(self._worker[0], self._partitions, self._worker[1])
        begins, left = np.stack([self._stretches(partition, self._partitions) for partition in own], axis=1)
        number, size = 0, min(self._first_window, self._window)
        while left.any():
            salts = [self.salt(epoch, "partition", partition, number) for partition in own]
            share = -(-size // self._partitions)
            taken = np.array([_apportioned(share, lengths, salt) for lengths, salt in zip(left, salts, strict=True)])
            counts = taken.sum(axis=1).tolist()
            if skip < sum(counts):
                spans = zip(begins.ravel().tolist(), (begins + taken).ravel().tolist(), strict=True)
                pieces = [piece for start, stop in spans for piece in self._pieces(order, ends, start, stop)]
                shares = [(count, salt if self._shuffle else None) for count, salt in zip(counts, salts, strict=True)]
                yield _DealtWindow(pieces, None, skip, shares)
            begins, left, skip = begins + taken, left - taken, max(0, skip - sum(counts))
            number, size = number + 1, min(2 * size, self._window)


def _apportioned(count: int, lengths: np.ndarray, salt: int) -> np.ndarray:
    """Exactly `count` records, from each stream by its length. The salt decides which ones are rounded up."""
    total = int(lengths.sum())
    if total <= count:
        return lengths
    return np.diff((np.cumsum(lengths) * count + salt % total) // total, prepend=0)
