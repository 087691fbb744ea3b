"""Progress travels as log records, so it reaches the terminal and Prefect from any process."""

import logging
import time
from typing import NamedTuple

log = logging.getLogger("shardmill")
_progress_log = logging.getLogger("shardmill.progress")
_last_sent: dict[str, float] = {}


class Progress(NamedTuple):
    """How far a step has come. `total` is None while it is unknown."""

    title: str
    done: float
    total: float | None
    detail: str = ""


def advance(title: str, done: float, total: float | None, detail: str = "") -> None:
    """Report progress, at most five times a second but always at the end."""
    if done == total or time.monotonic() - _last_sent.get(title, 0) > 0.2:
        _last_sent[title] = time.monotonic()
        progress = Progress(title, done, total, detail)
        _progress_log.debug("%s: %s of %s", title, done, total, extra={"progress": progress})


def progress_in(record: logging.LogRecord) -> Progress | None:
    """The progress that a log record carries, if it is not a plain message."""
    return getattr(record, "progress", None)
