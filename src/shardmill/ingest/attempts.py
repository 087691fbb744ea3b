"""Ingest a source that others may be changing: take turns, start over, or leave it for the next run."""

import contextlib
import itertools
from collections.abc import Callable
from typing import Any

import attrs

from shardmill.errors import ChangeError, StaleError, StillArrivingError
from shardmill.execution.progress import log
from shardmill.ingest.checks.arrivals.consent import note_stop
from shardmill.ingest.publish.version import Version
from shardmill.ingest.read.deferral import end_deferral, is_overdue, note_deferral
from shardmill.ingest.read.source import LocatedSource
from shardmill.ingest.scratch import local_scratch, scratch_lock
from shardmill.storage.leases import leased
from shardmill.storage.store import DatasetStore

_ATTEMPTS = 5


@attrs.frozen
class NoVersion:
    """The outcome of a first ingest whose source is still arriving. `waiting` counts the files that are too new."""

    dataset: DatasetStore
    waiting: int

    def describe(self) -> dict[str, Any]:
        """What `ingest --json` prints."""
        outcome = {"changed": False, "converted": 0, "waiting": self.waiting, "warnings": []}
        return {"dataset": self.dataset.name, "version": None} | outcome


def until_source_is_still(source: LocatedSource, steps: Callable[[LocatedSource], Version]) -> Version | NoVersion:
    """Run an ingest's steps, alone on this machine, and again if the source or the dataset changes under them."""
    dataset = source.dataset
    with contextlib.ExitStack() as held:
        held.enter_context(scratch_lock(local_scratch(source.config, dataset)))
        if source.config.ingest.cluster:  # The working files are then in the store, where gc must leave them alone.
            held.enter_context(leased(dataset, "ingest"))
        for attempt in itertools.count(1):
            try:
                return _unless_overdue(source, steps)
            except StillArrivingError as error:
                log.info("%s", error)
                note_deferral(dataset)
                latest, waiting = dataset.latest(), error.args[0]
                return Version(dataset, latest, waiting=waiting) if latest else NoVersion(dataset, waiting)
            except ChangeError as error:
                note_stop(dataset, error)
                raise
            except StaleError as error:
                if attempt == _ATTEMPTS:
                    message = f"{error} That was try {attempt}. Wait until it is still, then run again."
                    raise StaleError(message) from error
                log.warning("%s Starting over; finished work is kept.", error)
    raise AssertionError("unreachable")


def _unless_overdue(source: LocatedSource, steps: Callable[[LocatedSource], Version]) -> Version:
    """A fault that arriving files have not explained in all this time is one."""
    try:
        version = steps(source)
    except StillArrivingError as error:
        if error.args[1:] and is_overdue(source.dataset, source.config):
            raise error.args[1] from None
        raise
    end_deferral(source.dataset)
    return version
