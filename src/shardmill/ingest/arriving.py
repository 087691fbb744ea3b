"""A source whose files are still arriving may look broken only because some of them are not there yet."""

import contextlib
from collections.abc import Iterator

from shardmill.errors import ConfigError, DataError, StillArrivingError


@contextlib.contextmanager
def excused_by(waiting: int) -> Iterator[None]:
    """While files are `waiting` to settle, a fault in the data only means that the ingest is too early."""
    try:
        yield
    except (DataError, ConfigError) as error:
        if not waiting:
            raise
        raise StillArrivingError(waiting) from error
