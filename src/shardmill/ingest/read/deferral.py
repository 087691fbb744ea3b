"""Put an ingest off while files are arriving, since they may explain a fault or a loss. But not for ever.

A bucket that gets a file every minute is always arriving. Once an ingest has been put off for ten times
`deploy.settle_seconds`, a fault counts, and so does the loss of records whose own files are not among those that wait.
"""

import contextlib
import time
from collections.abc import Iterator

from shardmill.errors import ConfigError, DataError, StillArrivingError
from shardmill.schema.settings import Config
from shardmill.storage.manifest import Deferral
from shardmill.storage.store import DatasetStore

_PATH = "watch/deferral.json"
_PATIENCE = 10


@contextlib.contextmanager
def unless_still_arriving(waiting: int) -> Iterator[None]:
    """Let a fault in the data through, unless files are `waiting` to settle: the ingest may then be too early."""
    try:
        yield
    except (DataError, ConfigError) as error:
        if not waiting:
            raise
        raise StillArrivingError(waiting, error) from error


def note_deferral(dataset: DatasetStore) -> None:
    """Keep the time at which the next version was first put off."""
    if dataset.load(Deferral, _PATH) is None:
        dataset.folder.write(_PATH, Deferral(since=time.time()).to_bytes())


def end_deferral(dataset: DatasetStore) -> None:
    """Forget that time. An ingest that finds no change has ended the wait too."""
    if dataset.load(Deferral, _PATH):
        dataset.folder.delete([_PATH])


def is_overdue(dataset: DatasetStore, config: Config) -> bool:
    """Whether the next version has been put off for too long."""
    noted = dataset.load(Deferral, _PATH)
    return noted is not None and time.time() - noted.since > _PATIENCE * config.deploy.settle_seconds
