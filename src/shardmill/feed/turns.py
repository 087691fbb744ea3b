"""Share an epoch among the worker processes of a data loader, which takes a batch from each in turn.

Each worker gets one stretch of the epoch's steps, and reads only that. The batches are the same for any number of
workers; only their order differs. What is left of an epoch is therefore a few ranges of steps:

    steps       0 1 2 | 3 4 5 | 6 7       three workers
    handed on   0 3 6 1 4 7 2 5
    after four  4 5 | 7 | 2               which three workers share in just this way again
"""

import json
import multiprocessing
import multiprocessing.context
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_SHARED_BYTES = 1 << 20
_REMEMBERED = 4  # Iterations of a rank that a late worker may still join.


def stretches(steps: list[range], workers: int) -> list[list[range]]:
    """Each worker's part of the steps. The first parts are the longer ones."""
    each, more = divmod(sum(map(len, steps)), workers)
    edges = [at * each + min(at, more) for at in range(workers + 1)]
    return [_between(steps, edges[at], edges[at + 1]) for at in range(workers)]


def left_after(steps: list[range], workers: int, done: int) -> list[range]:
    """The steps that remain once so many batches have been handed on, from those of the worker whose turn it is."""
    rounds, turn = divmod(done, workers)
    parts = stretches(steps, workers)
    order = [*range(turn, workers), *range(turn)]
    return [left for at in order for left in _between(parts[at], rounds + (at < turn), sum(map(len, parts[at])))]


def _between(steps: list[range], start: int, stop: int) -> list[range]:
    found = []
    for some in steps:
        found.append(some[max(start, 0) : max(stop, 0)])
        start, stop = start - len(some), stop - len(some)
    return [some for some in found if some]


class RankEpochs:
    """Which epoch each rank is at. It is in shared memory, since a loader's workers change only copies of a dataset.

    An *iteration* has the keys `epoch`, `steps` (pairs of start and stop, or None for all) and `workers`.
    """

    def __init__(self) -> None:
        self._shared: Any = multiprocessing.get_context("spawn").Array("c", _SHARED_BYTES)  # It serves forks too.

    def __getstate__(self) -> dict[str, Any]:
        if multiprocessing.context.get_spawning_popen():
            return vars(self)
        return {"copied": self._shared.value}  # A plain copy or pickle goes its own way.

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "copied" in state:
            RankEpochs.__init__(self)
            self._shared.value = state["copied"]
        else:
            vars(self).update(state)

    @contextmanager
    def _of(self, rank: int) -> Iterator[dict[str, Any]]:
        with self._shared.get_lock():
            ranks = json.loads(self._shared.value or b"{}")
            yield ranks.setdefault(str(rank), {"next": {"epoch": 0, "steps": None}, "begun": []})
            self._shared.value = json.dumps(ranks).encode()

    def go_to(self, rank: int, epoch: int, steps: list[list[int]] | None) -> None:
        """Say what the next iteration is."""
        with self._of(rank) as own:
            own.update(next={"epoch": epoch, "steps": steps}, begun=[])

    def upcoming(self, rank: int) -> dict[str, Any]:
        """The next iteration."""
        with self._of(rank) as own:
            return dict(own["next"])

    def latest(self, rank: int) -> dict[str, Any] | None:
        """The iteration that was begun last, if any was since `go_to`."""
        with self._of(rank) as own:
            return dict(own["begun"][-1]) if own["begun"] else None

    def join(self, rank: int, token: int, worker: int, workers: int) -> dict[str, Any]:
        """The iteration of a worker that is starting. Those that start together have one `token`."""
        with self._of(rank) as own:
            for begun in own["begun"][::-1]:
                if (begun["token"], begun["workers"]) == (token, workers):
                    if worker in begun["joined"]:
                        break
                    begun["joined"].append(worker)
                    return dict(begun)
            begun = own["next"] | {"token": token, "workers": workers, "joined": [worker]}
            own.update(next={"epoch": begun["epoch"] + 1, "steps": None}, begun=[*own["begun"], begun][-_REMEMBERED:])
            return dict(begun)
