"""Do many jobs side by side, each on a thread that waits for a worker."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextvars import copy_context
from typing import Any, TypeVar

from shardmill.execution.pools import child_processes, on_worker
from shardmill.execution.progress import advance
from shardmill.execution.retries import retried

J = TypeVar("J")
T = TypeVar("T")


def gathered(title: str, count: int, finished: Iterator[tuple[int, T]]) -> list[T]:
    """Put results that come with their job's position into the jobs' order, and show the progress."""
    results: dict[int, T] = {}
    if count:
        advance(title, 0, count)
        for at, result in finished:
            results[at] = result
            advance(title, len(results), count)
    return [results[at] for at in range(count)]


def on_threads(
    work: Callable[[J], T], jobs: Sequence[J], workers: int | None = None, threads: int | None = None
) -> Iterator[tuple[int, T]]:
    """Each job's position and result, as they finish. There is a thread for each worker, unless told."""
    with child_processes(workers) as pools:
        executor = ThreadPoolExecutor(threads or pools.workers.size)
        try:
            futures = {executor.submit(copy_context().run, work, job): at for at, job in enumerate(jobs)}
            for future in as_completed(futures):
                yield futures[future], future.result()
        except Exception:
            executor.shutdown(cancel_futures=True)  # Jobs under way may finish; their work is kept.
            raise
        finally:
            executor.shutdown(wait=False, cancel_futures=True)


def map_on_workers(title: str, function: Callable[..., T], calls: Sequence[tuple[Any, ...]]) -> list[T]:
    """Call a function on the workers with each tuple of arguments, for a command that is no flow."""

    def call(arguments: tuple[Any, ...]) -> T:
        return retried(title, lambda: on_worker(function, *arguments))

    return gathered(title, len(calls), on_threads(call, calls))
