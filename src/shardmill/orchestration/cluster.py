"""Run tasks over many jobs at once: on local workers, or on a Dask cluster that sees the source and the store.

Prefect's own `map` would start a thread for every job, and show them all as running while they wait for a worker.
It also could not follow `ingest.cluster`, since a flow's task runner is fixed before its settings are known.
"""

import contextlib
import inspect
import os
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from shardmill.errors import ConfigError
from shardmill.execution.cluster import WITHOUT_DASK, Probe, local_cluster_options, reaching, require_in_sight
from shardmill.execution.parallel import gathered, on_threads
from shardmill.execution.pools import child_processes
from shardmill.schema.settings import IngestSettings
from shardmill.storage.folder import Folder

if TYPE_CHECKING:
    from prefect import Task
    from prefect_dask import DaskTaskRunner

current_cluster: "ContextVar[Cluster | None]" = ContextVar("current_cluster", default=None)
"""The cluster of the flow that is running, within `cluster_for`."""


class Cluster:
    """A connection to a Dask scheduler that has workers."""

    def __init__(self, dask: "DaskTaskRunner") -> None:
        self._dask = dask

    def check_workers_see(self, store: Folder, source: Folder, source_file: str | None) -> None:
        """Refuse a store or a source that is out of a worker's reach."""
        marker = f"work/plans/{os.urandom(16).hex()}.bin"
        probes = [Probe("store", store, marker)]
        if source_file:
            probes.append(Probe("source", source, source_file))
        store.write(marker, b"", durable=False)
        try:
            require_in_sight(self._dask.client, probes)
        finally:
            store.delete([marker])

    def run(self, jobs: Sequence[Any], tasks: "Sequence[Task[..., Any]]") -> Iterator[tuple[int, Any]]:
        """Put each job through the tasks in turn. Yields its position and the last task's result."""
        from shardmill.orchestration.connection import expect_task_run

        chains = [self._submit(job, tasks) for job in jobs]
        try:
            for at, chain in enumerate(chains):
                for future in chain:
                    result = future.result()
                    expect_task_run(future.task_run_id)
                yield at, result
        except BaseException:
            self._dask.client.cancel([future.wrapped_future for chain in chains for future in chain])
            raise

    def _submit(self, job: Any, tasks: "Sequence[Task[..., Any]]") -> list[Any]:
        futures: list[Any] = []
        for task in tasks:
            (parameter,) = inspect.signature(task.fn).parameters
            futures.append(self._dask.submit(task, {parameter: futures[-1] if futures else job}))
        return futures


def check_workers_see(store: Folder, source: Folder, source_file: str | None) -> None:
    """Check that the workers of the running flow's cluster, if it has one, see the store and the source.

    A task must not name `current_cluster` itself: it is pickled with its globals when it sends others to Dask.
    """
    if cluster := current_cluster.get():
        cluster.check_workers_see(store, source, source_file)


@contextlib.contextmanager
def cluster_for(settings: IngestSettings) -> Iterator[None]:
    """Within this block, `for_each` sends its tasks to `ingest.cluster`, if that is set."""
    if not settings.cluster:
        yield
        return
    with contextlib.ExitStack() as stack:
        with reaching(settings):
            dask = stack.enter_context(_task_runner(settings))
            dask.client.wait_for_workers(1, timeout=30)
        stack.callback(current_cluster.reset, current_cluster.set(Cluster(dask)))
        yield


def _task_runner(settings: IngestSettings) -> "DaskTaskRunner":
    try:
        from prefect_dask import DaskTaskRunner
    except ImportError:
        raise ConfigError(WITHOUT_DASK) from None
    if settings.cluster != "local":
        return DaskTaskRunner(address=settings.cluster, client_kwargs={"timeout": 10})
    return DaskTaskRunner(cluster_kwargs=local_cluster_options(settings))


def for_each(jobs: Sequence[Any], *tasks: "Task[..., Any]", title: str, wait_for_disk: bool = False) -> list[Any]:
    """Put each job through the tasks in turn, many jobs side by side. The results come in the jobs' order.

    Where the jobs also `wait_for_disk`, half as many again are under way, so that the local workers stay busy.
    """

    def through_all(value: Any) -> Any:
        for task in tasks:
            value = task(value)
        return value

    if cluster := current_cluster.get():
        return gathered(title, len(jobs), cluster.run(jobs, tasks))
    with child_processes() as pools:
        threads = pools.workers.size * 3 // 2 if wait_for_disk else None
        return gathered(title, len(jobs), on_threads(through_all, jobs, threads=threads))
