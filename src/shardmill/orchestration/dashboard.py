"""Pass Shardmill's logs and progress, those of its children too, to the run that they belong to."""

import contextlib
import logging
import re
import time
from collections.abc import Iterator
from uuid import UUID

from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.context import FlowRunContext
from prefect.logging import get_run_logger

from shardmill.execution.progress import Progress, log, progress_in

_PROGRESS_SECONDS = 2


def artifact_key(dataset: str, page: str) -> str:
    """Prefect allows only lower-case letters, digits and dashes."""
    return re.sub(r"[^a-z0-9]+", "-", f"{dataset}-{page}".lower()).strip("-")


class _ToRun(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._context = FlowRunContext.get()
        self._bars: dict[str, tuple[UUID, float]] = {}

    def emit(self, record: logging.LogRecord) -> None:
        if FlowRunContext.get() is not self._context:  # Another flow of this process.
            return
        with contextlib.suppress(Exception):  # The dashboard must not stop the work.
            if progress := progress_in(record):
                self._advance(progress)
            else:
                get_run_logger().log(record.levelno, "%s", record.getMessage())

    def _advance(self, progress: Progress) -> None:
        if not progress.total:
            return
        percent, bar = 100 * progress.done / progress.total, self._bars.get(progress.title)
        if bar is None:
            created = create_progress_artifact(percent, description=progress.title, _sync=True)  # type: ignore[call-arg]
            self._bars[progress.title] = created, time.monotonic()  # type: ignore[assignment]
        elif percent == 100 or time.monotonic() - bar[1] > _PROGRESS_SECONDS:
            update_progress_artifact(bar[0], percent, f"{progress.title} {progress.detail}".strip(), _sync=True)  # type: ignore[call-arg]
            self._bars[progress.title] = bar[0], time.monotonic()


def _is_news(record: logging.LogRecord) -> bool:
    """A line for each shard that went well would bury the run's own."""
    return not record.getMessage().startswith("Finished in state Completed")


@contextlib.contextmanager
def logging_to_run() -> Iterator[None]:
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
