"""A Dask cluster that takes the conversion's tasks. Its workers read the source and write the store themselves."""

import contextlib
import inspect
import os
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

from shardmill.config.resolve import usable_cores
from shardmill.errors import ConfigError, ShardmillError, TransientError
from shardmill.orchestration.server import LOOPBACK
from shardmill.schema.settings import IngestSettings
from shardmill.storage.folder import Folder

if TYPE_CHECKING:
    from prefect import Task
    from prefect_dask import DaskTaskRunner

current_cluster: "ContextVar[Cluster | None]" = ContextVar("current_cluster", default=None)
"""The cluster of the flow that is running, within `cluster_for`."""


class _Probe(NamedTuple):
    """A file that every worker must see, and what to call its folder in an error."""

    what: str
    folder: Folder
    path: str


def _out_of_sight(probes: Sequence[_Probe]) -> str | None:
    for what, folder, path in probes:
        try:
            if folder.stat(path) is None:
                return f"the {what} {folder.url()}"
        except ShardmillError as error:
            return f"the {what} {folder.url()} ({error})"
    return None


class Cluster:
    """A connection to a Dask scheduler that has workers."""

    def __init__(self, dask: "DaskTaskRunner") -> None:
        self._dask = dask

    def check_workers_see(self, store: Folder, source: Folder, source_file: str | None) -> None:
        """Refuse a store or a source that is out of a worker's reach."""
        marker = f"work/plans/{os.urandom(16).hex()}.bin"
        probes = [_Probe("store", store, marker)]
        if source_file:
            probes.append(_Probe("source", source, source_file))
        store.write(marker, b"", durable=False)
        try:
            answers = self._dask.client.run(_out_of_sight, probes)
        finally:
            store.delete([marker])
        for worker, unseen in answers.items():
            if unseen:
                raise ConfigError(
                    f"The Dask worker {worker} cannot see {unseen}. On a cluster, the source and the store must be in "
                    "S3 or on a shared disk, and the workers need the credentials."
                )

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
    """The same check of the running flow's cluster, if it has one.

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
        try:
            dask = stack.enter_context(_task_runner(settings))
            dask.client.wait_for_workers(1, timeout=30)
        except OSError as error:
            raise TransientError(
                f"The Dask cluster at {settings.cluster} does not answer, or has no workers. Check ingest.cluster."
            ) from error
        stack.callback(current_cluster.reset, current_cluster.set(Cluster(dask)))
        yield


def _task_runner(settings: IngestSettings) -> "DaskTaskRunner":
    try:
        from prefect_dask import DaskTaskRunner
    except ImportError:
        raise ConfigError("ingest.cluster needs prefect-dask. Install Shardmill with its dask extra.") from None
    if settings.cluster != "local":
        return DaskTaskRunner(address=settings.cluster, client_kwargs={"timeout": 10})
    workers = settings.workers or usable_cores()
    return DaskTaskRunner(
        cluster_kwargs={"n_workers": workers, "threads_per_worker": 1, "host": LOOPBACK, "dashboard_address": None}
    )
