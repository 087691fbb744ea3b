"""The runner executes steps. This one is `--direct`; Prefect's subclass makes a task of each step."""

import platform
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, TypeVar

from shardmill.config.resolve import usable_cores
from shardmill.errors import TransientError
from shardmill.execution.children import Children
from shardmill.execution.progress import advance, log
from shardmill.schema.settings import Config

if TYPE_CHECKING:
    from shardmill.reports.sections import Section
    from shardmill.sources.parts import Part
    from shardmill.storage.folder import Folder

T = TypeVar("T")

RETRY_DELAYS = (0.5, 3.0)
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
TENSORFLOW_ENVIRONMENT = {"TF_CPP_MIN_LOG_LEVEL": "2", "KERAS_BACKEND": "tensorflow", "HF_HUB_DISABLE_TELEMETRY": "1"}
if platform.machine() == "x86_64":  # TensorFlow leaves oneDNN off on some processors that it speeds up by a third.
    TENSORFLOW_ENVIRONMENT["TF_ENABLE_ONEDNN_OPTS"] = "1"

lender: "ContextVar[Runner | None]" = ContextVar("lender", default=None)
"""A runner whose children have had a head start. A flow makes its own runner, and cannot be handed one."""


@dataclass(frozen=True)
class Job:
    """One call for a worker. Its arguments are small references, never records."""

    name: str
    function: Callable[..., Any]
    arguments: tuple[Any, ...]


class Runner:
    on_cluster = False
    trains_elsewhere = False
    settle_seconds = 0.0
    workers: Children
    trainer: Children

    def __init__(self, config: Config) -> None:
        if early := lender.get():
            self.workers, self.trainer = early.workers, early.trainer
            return
        count = config.ingest.workers or usable_cores()
        self.workers = Children(count, ["shardmill.ingest.write"], _ONE_THREAD)
        self.trainer = Children(1, ["shardmill.training.trainer"], TENSORFLOW_ENVIRONMENT)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.workers.close()
        self.trainer.close()

    def step(self, name: str, work: Callable[[], T]) -> T:
        """Run one step in this process."""
        return _retried(name, work)

    def map(self, title: str, jobs: Sequence[Job]) -> list[Any]:
        """Run jobs in parallel on the workers. The results come in the jobs' order."""
        results: list[Any] = [None] * len(jobs)
        if jobs:
            advance(title, 0, len(jobs))
            for done, (at, result) in enumerate(self._completed(jobs), start=1):
                results[at] = result
                advance(title, done, len(jobs))
        return results

    def _completed(self, jobs: Sequence[Job]) -> Iterator[tuple[int, Any]]:
        def run(job: Job) -> Any:
            return self.step(job.name, lambda: self.workers.call(job.function, *job.arguments))

        threads = ThreadPoolExecutor(self.workers.size)
        try:
            futures = {threads.submit(copy_context().run, run, job): at for at, job in enumerate(jobs)}
            for future in as_completed(futures):
                yield futures[future], future.result()
        except Exception:
            threads.shutdown(cancel_futures=True)  # Jobs under way may finish; their work is kept.
            raise
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def with_tensorflow(self, name: str, function: Callable[..., T], *arguments: Any) -> T:
        """Run one step in the training process."""
        return self.step(name, lambda: self.trainer.call(function, *arguments))

    def check_workers_see(self, store: "Folder", source: "Folder", file: "Part | None") -> None:
        """Refuse a store or a source that is out of the workers' reach."""

    def train_elsewhere(self, config: Config, run: str) -> None:
        """Have another machine train the run. Called only if `trains_elsewhere`."""
        raise NotImplementedError

    def show(self, key: str, sections: Callable[[], "Sequence[Section]"]) -> None:
        """Put a page on the dashboard, where there is one."""

    def announce(self, event: str, dataset: str, details: dict[str, Any]) -> None:
        """Emit an event, where something listens."""


def _retried(name: str, work: Callable[[], T]) -> T:
    for delay in RETRY_DELAYS:
        try:
            return work()
        except TransientError as error:
            log.warning("%s: %s Trying again.", name, error)
            time.sleep(delay)
    return work()
