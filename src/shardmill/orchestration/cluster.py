"""The runner that sends conversion to a Dask cluster. Workers read the source and write the store themselves."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from shardmill.errors import ConfigError, ShardmillError, TransientError
from shardmill.execution.runner import Job
from shardmill.orchestration.connection import finished_tasks
from shardmill.orchestration.runner import PrefectRunner, task_for
from shardmill.orchestration.server import LOOPBACK
from shardmill.schema.settings import Config
from shardmill.sources.parts import Part
from shardmill.storage.folder import Folder


def _out_of_sight(wanted: Sequence[tuple[str, Folder, str]]) -> str | None:
    for what, folder, path in wanted:
        try:
            if folder.stat(path) is None:
                return f"the {what} {folder.url()}"
        except ShardmillError as error:
            return f"the {what} {folder.url()} ({error})"
    return None


class ClusterRunner(PrefectRunner):
    on_cluster = True

    def __init__(self, config: Config, trains_elsewhere: bool = False) -> None:
        super().__init__(config, trains_elsewhere)
        try:
            from prefect_dask import DaskTaskRunner
        except ImportError:
            raise ConfigError("ingest.cluster needs prefect-dask. Install Shardmill with its dask extra.") from None
        address, self._stack = config.ingest.cluster, contextlib.ExitStack()
        local = {"n_workers": self.workers.size, "threads_per_worker": 1, "host": LOOPBACK, "dashboard_address": None}
        dask = (
            DaskTaskRunner(cluster_kwargs=local)
            if address == "local"
            else DaskTaskRunner(address=address, client_kwargs={"timeout": 10})
        )
        try:
            self._dask = self._stack.enter_context(dask)
            self._dask.client.wait_for_workers(1, timeout=30)
        except OSError as error:
            self._stack.close()
            raise TransientError(
                f"The Dask cluster at {address} does not answer, or has no workers. Check ingest.cluster."
            ) from error

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)
        self._stack.close()

    def check_workers_see(self, store: Folder, source: Folder, file: Part | None) -> None:
        probe = f"work/plans/{os.urandom(16).hex()}.bin"
        store.write(probe, b"", durable=False)
        try:
            wanted = [("store", store, probe), *([("source", source, file.path)] if file else [])]
            answers = self._dask.client.run(_out_of_sight, wanted)
        finally:
            store.delete([probe])
        for worker, unseen in answers.items():
            if unseen:
                raise ConfigError(
                    f"The Dask worker {worker} cannot see {unseen}. On a cluster, the source and the store must be in "
                    "S3 or on a shared disk, and the workers need the credentials."
                )

    def _completed(self, jobs: Sequence[Job]) -> Iterator[tuple[int, Any]]:
        futures = [
            self._dask.submit(task_for(job.name), {"name": job.name, "work": partial(job.function, *job.arguments)})
            for job in jobs
        ]
        try:
            for at, future in enumerate(futures):
                yield at, future.result()
                finished_tasks[self._flow_run.id] += 1
        except BaseException:
            self._dask.client.cancel([future.wrapped_future for future in futures])
            raise
