"""Calls that only show things on the Prefect server. They are made on threads, so they neither block nor fail work.

Prefect's client tries a busy server for a minute. Each kind of call has a lane of its own, so that a progress
update which is stuck holds up no page, and no page an event.
"""

import contextlib
import functools
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextvars import ContextVar, copy_context

from shardmill.errors import ShardmillError
from shardmill.execution.progress import log

_within_run: ContextVar[bool] = ContextVar("within_run", default=False)


class Lane:
    """A queue of calls, each made in its sender's context. `wait` gives up after `patience` seconds in vain."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._calls: deque[Callable[[], None]] = deque()
        self._changed = threading.Condition()
        self._moved = 0.0
        self._warned: set[str] = set()

    def send(self, what: str, call: Callable[[], object]) -> None:
        """Queue a call. If the call fails, a warning names `what` was not sent."""
        with self._changed:
            self._calls.append(functools.partial(copy_context().run, self._attempt, what, call))
            if len(self._calls) == 1:
                self._moved = time.monotonic()
                threading.Thread(target=self._work, daemon=True).start()

    def wait(self) -> bool:
        """Wait until every call is made. False if the server took too long."""
        with self._changed:
            while self._calls and (left := self._moved + self._patience - time.monotonic()) > 0:
                self._changed.wait(left)
            return not self._calls

    def _work(self) -> None:
        while True:
            self._calls[0]()
            with self._changed:
                self._calls.popleft()
                self._changed.notify_all()
                if not self._calls:
                    return

    def _attempt(self, what: str, call: Callable[[], object]) -> None:
        try:
            call()
        except Exception as error:
            if what not in self._warned:
                self._warned.add(what)
                with contextlib.suppress(OSError):  # The terminal may be gone too.
                    log.warning("Prefect did not get %s (%s). The work is not affected.", what, cause_of(error))
        else:
            self._moved = time.monotonic()
            self._warned.discard(what)


progress, pages, events = Lane(patience=10), Lane(patience=60), Lane(patience=60)


def cause_of(error: Exception) -> str:
    """Why a call failed, without the server's URL, which may hold a password."""
    if status := getattr(getattr(error, "response", None), "status_code", None):
        return f"HTTP {status}"
    return str(error) if isinstance(error, ShardmillError) else type(error).__name__


@contextlib.contextmanager
def sent_by_the_end() -> Iterator[None]:
    """The outermost such block ends by waiting for the lanes, unless it is interrupted."""
    if _within_run.get():
        yield
        return
    token = _within_run.set(True)
    try:
        yield
    except Exception:
        _wait()
        raise
    else:
        _wait()
    finally:
        _within_run.reset(token)


def _wait() -> None:
    if not events.wait():
        log.warning("Prefect's server does not take events. The dataset's next run sends those that are owed.")
    if not pages.wait():
        log.warning("Prefect's server does not take pages, so the dashboard lacks some. The work is not affected.")
    progress.wait()
