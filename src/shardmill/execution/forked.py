"""A child that is a copy of this process, and so has all its libraries without importing them again."""

import contextlib
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Mapping


def can_fork() -> bool:
    """Whether this process may be copied.

    A copy has no other threads, and would wait for ever for a lock of theirs, as for s3fs's event loop. On macOS, the
    system's own libraries do not work in a copy.
    """
    return sys.platform == "linux" and threading.active_count() == 1


class ForkedProcess:
    """Runs `work` in a session of its own, with `output` for its printing. It has the methods of a `Popen`."""

    def __init__(self, work: Callable[[], None], output: int, environment: Mapping[str, str]) -> None:
        self._code: int | None = None
        self._lock = threading.Lock()
        self._pid = os.fork()
        if self._pid:
            return
        try:
            gc.freeze()  # Or the collector would touch, and so copy, every page of the parent's objects.
            os.setsid()
            os.environ.update(environment)
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.dup2(output, 1)
            os.dup2(output, 2)
            work()
        except SystemExit as end:
            os._exit(end.code if isinstance(end.code, int) else 1)
        finally:
            os._exit(1)  # The parent's blocks and exit handlers are not this process's to run.

    def poll(self) -> int | None:
        """The exit code, which is negative for a signal, or None while it runs."""
        return self._reap(os.WNOHANG)

    def wait(self) -> int | None:
        """The exit code, once there is one."""
        return self._reap(0)

    def kill(self) -> None:
        """Send the signal, without waiting."""
        with contextlib.suppress(ProcessLookupError):
            if self._code is None:
                os.kill(self._pid, signal.SIGKILL)

    def _reap(self, options: int) -> int | None:
        with self._lock:
            if self._code is None:
                try:
                    pid, status = os.waitpid(self._pid, options)
                except ChildProcessError:  # Where SIGCHLD is ignored, the system keeps no exit code.
                    pid, status = self._pid, 0
                self._code = os.waitstatus_to_exitcode(status) if pid else None
            return self._code
