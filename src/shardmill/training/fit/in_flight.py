"""Steps that the devices have been given and may not have finished.

The loop never asks for a step's result. A thread waits for each in turn, and notes when it came:

    loop     fetch 1, start 1, fetch 2, start 2, fetch 3 ..................., start 3
    device                   [---- step 1 ----][---- step 2 ----]  waited    [---- step 3 ----]

So the time that counts as waiting for input is only that in which the devices had nothing left to do.
"""

import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

_MOST = 4  # Enough to keep a device at work. Each holds a batch in its memory.


class Finished(NamedTuple):
    """A step's sums, its `seconds` since the last one's end, and for how many of those the devices `waited` for it."""

    sums: list[float]
    seconds: float
    waited: float


class InFlight:
    """Hands the results of steps on in their order."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "shardmill-results")
        self._steps: deque[tuple[float, float, Future[tuple[list[float], float]]]] = deque()
        self._last_end: float | None = None

    def __len__(self) -> int:
        return len(self._steps)

    def add(self, sums: Any, asked: float, fetched: float) -> None:
        """A step that has been started. Its batch was `asked` for and `fetched` at those times of `perf_counter`."""
        self._steps.append((asked, fetched, self._thread.submit(_arrival, sums)))

    def finished(self) -> Iterator[Finished]:
        """The steps that have finished. It waits only if the devices have plenty more to do."""
        while self._steps and (len(self._steps) > _MOST or self._steps[0][2].done()):
            yield self._oldest()

    def drained(self) -> Iterator[Finished]:
        """All the steps, as they finish. The time until the next batch is asked for is not counted."""
        while self._steps:
            yield self._oldest()
        self._last_end = None

    def close(self) -> None:
        """Let the thread end."""
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _oldest(self) -> Finished:
        asked, fetched, result = self._steps.popleft()
        sums, end = result.result()
        start, self._last_end = asked if self._last_end is None else self._last_end, end
        return Finished(sums, end - start, waited=max(0, fetched - max(asked, start)))


def _arrival(sums: Any) -> tuple[list[float], float]:
    return np.asarray(sums).tolist(), time.perf_counter()
