"""Reader threads that exist only while there is work, so an abandoned feed leaves none behind.

They are daemons, unlike a ThreadPoolExecutor's, so a stalled read can never hold up the exit.
"""

import atexit
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")

_open: "weakref.WeakSet[DaemonThreads]" = weakref.WeakSet()


class DaemonThreads:
    """A pool of threads. Jobs start in the order of their submission, so one may wait for an earlier one."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._jobs: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._threads: dict[threading.Thread, Future[Any] | None] = {}  # With the job that each is at.
        self._lock = threading.Lock()
        self._closed = False
        _open.add(self)

    def submit(self, work: Callable[[], T]) -> Future[T]:
        """Queue a job, and start a thread for it if there is room for one."""
        future: Future[T] = Future()
        with self._lock:
            if self._closed:
                future.cancel()
                return future
            self._jobs.append((future, work))
            if len(self._threads) < self._most:
                thread = threading.Thread(target=self._work, name="shardmill-reader", daemon=True)
                self._threads[thread] = None
                thread.start()
        return future

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._jobs:
                    del self._threads[threading.current_thread()]
                    return
                future, work = self._jobs.popleft()
                self._threads[threading.current_thread()] = future
            with suppress(InvalidStateError):  # `close` gave up on the job.
                try:
                    future.set_result(work())
                except BaseException as error:
                    future.set_exception(error)
            del future, work

    def close(self) -> None:
        """Drop the jobs that have not started, and give the others a moment to end. Then nobody waits for any."""
        with self._lock:
            self._closed = True
            dropped, self._jobs = self._jobs, deque()
            busy = {thread: job for thread, job in self._threads.items() if thread is not threading.current_thread()}
        for future, _ in dropped:
            future.cancel()
        deadline = time.monotonic() + 2
        for thread, job in busy.items():
            thread.join(max(0, deadline - time.monotonic()))
            if job:
                job.cancel()


@atexit.register
def close_all() -> None:
    """Stop every feed of the process."""
    for readers in list(_open):
        readers.close()
