"""Decode batches on threads. Several share each batch, so the first comes soon and few are in memory."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future

import numpy as np
import pyarrow as pa

from shardmill.config.resolve import usable_cores
from shardmill.feed.tensors import Arrays, Decoded, PendingBatch
from shardmill.feed.threads import DaemonThreads

_LEAST_AHEAD = 2  # Batches.
_JOBS_AHEAD = 3  # For each thread.


class Decoders:
    """The threads that run the jobs of batches, a little ahead of their consumer."""

    def __init__(self, threads: int | None = None) -> None:
        self._threads = threads or usable_cores()
        self.seconds = 0.0
        """How long the jobs took, all together."""

    def finished(self, batches: Iterable[PendingBatch]) -> Generator[Arrays, None, None]:
        """The batches' arrays, in order."""
        pool = DaemonThreads(self._threads)
        queue: deque[tuple[Arrays, list[Future[float]]]] = deque()

        def oldest() -> Arrays:
            arrays, jobs = queue.popleft()
            self.seconds += sum(job.result() for job in jobs)
            return arrays

        def enough_ahead() -> bool:
            ahead = sum(len(jobs) for _, jobs in queue) - len(queue[0][1])
            return len(queue) > _LEAST_AHEAD and ahead >= _JOBS_AHEAD * self._threads

        try:
            for number, batch in enumerate(batches):
                queue.append((batch.arrays, [pool.submit(_timed(job)) for job in batch.jobs]))
                if number == 0 or enough_ahead():  # The first batch does not wait for the next to be read.
                    yield oldest()
            while queue:
                yield oldest()
        finally:
            pool.close()


def parts(count: int, most: int) -> list[slice]:
    """A batch's rows, in even stretches of at most so many."""
    number = -(-count // max(most, 1))
    return [slice(count * at // number, count * (at + 1) // number) for at in range(number)]


def decoded_table(tensors: Decoded, table: pa.Table, size: int) -> Iterator[np.ndarray]:
    """Batches of the one input of a table's records."""
    [name] = tensors.specs
    tables = (table.slice(at, size) for at in range(0, len(table), size))
    batches = (tensors.begin(tensors.arrays(some), np.zeros(len(some), np.uint64)) for some in tables)
    return (arrays[name] for arrays in Decoders().finished(batches))


def _timed(job: Callable[[], object]) -> Callable[[], float]:
    def run() -> float:
        started = time.perf_counter()
        job()
        return time.perf_counter() - started

    return run
