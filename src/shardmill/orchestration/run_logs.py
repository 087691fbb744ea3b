"""Pass Shardmill's logs and progress, those of its children too, to the Prefect run that they belong to."""

import contextlib
import logging
from collections.abc import Iterator
from contextvars import ContextVar

from prefect.logging import get_run_logger

from shardmill.execution.progress import log, progress_in
from shardmill.execution.shared import Shared
from shardmill.orchestration.background import sent_by_the_end
from shardmill.orchestration.progress_cards import ProgressCards

_handler: Shared[None] = Shared()
_cards: ContextVar[ProgressCards] = ContextVar("cards")


class _ToRun(logging.Handler):
    """A handler that passes each record to the flow or task that the logging thread is running."""

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(Exception):  # The dashboard must not stop the work.
            if progress := progress_in(record):
                _cards.get().advance(progress)
            else:
                get_run_logger().log(record.levelno, "%s", record.getMessage())


@contextlib.contextmanager
def logging_to_run() -> Iterator[None]:
    """Within this block, what Shardmill logs shows in the dashboard."""
    with _handler.use(_installed), sent_by_the_end():
        cards = ProgressCards()
        token = _cards.set(cards)
        try:
            yield
        finally:
            _cards.reset(token)
            cards.remove()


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
