"""Try a step again after a transient fault. Bad data and bad settings would only fail again."""

import time
from collections.abc import Callable
from typing import TypeVar

from shardmill.errors import TransientError
from shardmill.execution.progress import log

T = TypeVar("T")

RETRY_DELAYS = (0.5, 3.0)
"""The seconds before the second try, and before the third."""


def retried(name: str, work: Callable[[], T]) -> T:
    """Do the work, with the retries that Prefect gives a task."""
    for delay in RETRY_DELAYS:
        try:
            return work()
        except TransientError as error:
            log.warning("%s: %s Trying again.", name, error)
            time.sleep(delay)
    return work()
