"""Pass Shardmill's logs and progress, those of its children too, to the Prefect run that they belong to."""

import contextlib
import logging
import time
from collections.abc import Iterator
from typing import NamedTuple
from uuid import UUID

from prefect import runtime
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.logging import get_run_logger

from shardmill.execution.progress import Progress, log, progress_in
from shardmill.execution.shared import Shared

_PROGRESS_SECONDS = 2
_handler: Shared[None] = Shared()


class _Bar(NamedTuple):
    """A progress artifact, and when it was last updated."""

    artifact: UUID
    updated: float


class _ToRun(logging.Handler):
    """Hands each record to the flow or task that the logging thread is running."""

    def __init__(self) -> None:
        super().__init__()
        self._bars: dict[tuple[str | None, str], _Bar] = {}

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(Exception):  # The dashboard must not stop the work.
            if progress := progress_in(record):
                self._advance(progress)
            else:
                get_run_logger().log(record.levelno, "%s", record.getMessage())

    def _advance(self, progress: Progress) -> None:
        if not progress.total:
            return
        key, percent = (runtime.flow_run.id, progress.title), 100 * progress.done / progress.total
        bar = self._bars.get(key)
        if bar is None:
            created = create_progress_artifact(percent, description=progress.title, _sync=True)  # type: ignore[call-arg]
            self._bars[key] = _Bar(created, time.monotonic())  # type: ignore[arg-type]
        elif percent == 100 or time.monotonic() - bar.updated > _PROGRESS_SECONDS:
            description = f"{progress.title} {progress.detail}".strip()
            update_progress_artifact(bar.artifact, percent, description, _sync=True)  # type: ignore[call-arg]
            self._bars[key] = _Bar(bar.artifact, time.monotonic())


def logging_to_run() -> contextlib.AbstractContextManager[None]:
    """Within this block, what Shardmill logs shows in the dashboard."""
    return _handler.use(_installed)


def _is_news(record: logging.LogRecord) -> bool:
    """A line for each shard that went well would bury the run's own."""
    return not record.getMessage().startswith("Finished in state Completed")


@contextlib.contextmanager
def _installed() -> Iterator[None]:
    handler, propagated = _ToRun(), log.propagate
    log.setLevel(logging.DEBUG)
    log.propagate = False  # The run's logger prints each line, and the root logger would print it again.
    log.addHandler(handler)
    logging.getLogger("prefect.task_runs").addFilter(_is_news)
    try:
        yield
    finally:
        logging.getLogger("prefect.task_runs").removeFilter(_is_news)
        log.removeHandler(handler)
        log.propagate = propagated
