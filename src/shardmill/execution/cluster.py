"""A Dask cluster as a place to call plain functions: scoring, and the computing of stored features."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from shardmill.config.resolve import usable_cores
from shardmill.errors import ConfigError, KilledError, ShardmillError, TransientError
from shardmill.execution.pools import TENSORFLOW_ENVIRONMENT
from shardmill.schema.settings import Config, IngestSettings
from shardmill.storage.folder import Folder

S = TypeVar("S")
J = TypeVar("J")
T = TypeVar("T")

WITHOUT_DASK = "ingest.cluster needs prefect-dask. Install Shardmill with its dask extra."


class Probe(NamedTuple):
    """A file that every worker must see, and what to call its folder in an error."""

    what: str
    folder: Folder
    path: str


def local_cluster_options(settings: IngestSettings) -> dict[str, Any]:
    """The options of the cluster that `ingest.cluster = "local"` starts."""
    return {
        "n_workers": settings.workers or usable_cores(),
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        # The scheduler serves HTTP even without a dashboard, and warns if its usual port is taken.
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        # A worker logs a traceback if it is closed during a heartbeat. Real failures reach the caller as errors.
        "silence_logs": logging.CRITICAL,
        # Past its even share of the memory, Dask would pause a worker, and nothing would show why.
        "memory_limit": 0,
    }


@contextlib.contextmanager
def reaching(settings: IngestSettings) -> Iterator[None]:
    """Within this block, a failure to connect becomes an error for the user."""
    try:
        yield
    except OSError as error:
        raise TransientError(
            f"The Dask cluster at {settings.cluster} does not answer, or has no workers. Check ingest.cluster."
        ) from error


def require_in_sight(client: Any, probes: Sequence[Probe]) -> None:
    """Refuse files that are out of a worker's reach."""
    for worker, unseen in client.run(_out_of_sight, probes).items():
        if unseen:
            raise ConfigError(
                f"The Dask worker {worker} cannot see {unseen}. On a cluster, the source and the store must be in "
                "S3 or on a shared disk, and the workers need the credentials."
            )


def on_cluster(
    function: Callable[[S, J], T], shared: S, jobs: Sequence[J], config: Config, probes: Sequence[Probe]
) -> Iterator[tuple[int, T]]:
    """Each job's position and result, as they finish. `shared` is sent to each worker once."""
    try:
        import distributed
    except ImportError:
        raise ConfigError(WITHOUT_DASK) from None
    settings = config.ingest
    options = local_cluster_options(settings) if settings.cluster == "local" else {"address": settings.cluster}
    with contextlib.ExitStack() as stack:
        with reaching(settings):
            client = stack.enter_context(distributed.Client(**options, timeout=10, set_as_default=False))
            client.wait_for_workers(1, timeout=30)
        require_in_sight(client, probes)
        # Unlike scattered data, a task's result is made again if the worker that has it is lost.
        sent = client.submit(_Parcel.itself, _Parcel(shared), pure=False)
        futures = {
            client.submit(_called, function, sent, _Parcel(job), config.train.backend, pure=False): at
            for at, job in enumerate(jobs)
        }
        for future in distributed.as_completed(futures, loop=client.loop):
            try:
                yield futures.pop(future), future.result()
            except distributed.KilledWorker as error:
                raise KilledError("Dask workers died, perhaps for lack of memory. Finished work is kept.") from error
            future.release()


class _Parcel:
    """A value that Dask is not to look into: it searches tuples and lists for tasks, and rebuilds them."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def itself(self) -> "_Parcel":
        return self


def _called(function: Callable[[Any, Any], T], shared: _Parcel, job: _Parcel, backend: str) -> T:
    os.environ.update(TENSORFLOW_ENVIRONMENT | dict(os.environ), KERAS_BACKEND=backend)
    return function(shared.value, job.value)


def _out_of_sight(probes: Sequence[Probe]) -> str | None:
    for what, folder, path in probes:
        try:
            if folder.stat(path) is None:
                return f"the {what} {folder.url()}"
        except ShardmillError as error:
            return f"the {what} {folder.url()} ({error})"
    return None
