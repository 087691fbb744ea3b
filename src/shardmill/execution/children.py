"""Child processes that run one function call at a time, and never outlive their parent.

They are plain subprocesses, since `multiprocessing` would import the user's script again in each. The command line
forks its first ones where that is safe. A killed child costs one call: the next call gets a new child.
"""

import contextlib
import logging
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from multiprocessing.connection import Pipe
from typing import Any, TypeVar

from shardmill.errors import KilledError, ShardmillError, TransientError
from shardmill.execution import child
from shardmill.execution.forked import ForkedProcess, can_fork

T = TypeVar("T")


class Child:
    """One child process. It imports the modules in `preload` as soon as it starts.

    `environment` has all its variables. With `fork`, it is a copy of this process.
    """

    def __init__(self, preload: Sequence[str], environment: Mapping[str, str], fork: bool = False) -> None:
        self._channel, theirs = Pipe()
        lifeline, self._lifeline = Pipe(duplex=False)
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        descriptors = (theirs.fileno(), lifeline.fileno())
        arguments = (*map(str, descriptors), *preload)
        output = 2 if os.environ.get("SHARDMILL_DEBUG") else self._output.fileno()

        def serve() -> None:
            self._channel.close()
            self._lifeline.close()
            child.main(*arguments)

        self._process: ForkedProcess | subprocess.Popen[bytes]
        with theirs, lifeline:
            if fork:
                self._process = ForkedProcess(serve, output, environment)
            else:
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", child.__name__, *arguments],
                    pass_fds=descriptors,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    env=environment,
                    start_new_session=True,  # Ctrl-C reaches the parent alone, which ends its children.
                )
        self._channel.send(sys.path)

    def call(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        """Have the child call the function, and pass its logs on meanwhile."""
        try:
            self._channel.send((function, arguments))
            while (message := self._channel.recv())[0] == "log":
                logger = logging.getLogger(message[1].name)
                if logger.isEnabledFor(message[1].levelno):
                    logger.handle(message[1])
        except (EOFError, OSError):
            raise self._cause_of_death() from None
        if message[0] == "error":
            message[1].__cause__ = RuntimeError(f"In a child process:\n{message[2]}")
            raise message[1]
        return message[1]

    def _cause_of_death(self) -> TransientError:
        code = self._process.wait()
        if code == -signal.SIGKILL:
            return KilledError("A worker process was killed, perhaps for lack of memory. Finished work is kept.")
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - 500))
        last_words = self._output.read().decode(errors="replace").strip()
        return TransientError(f"A worker process died with exit code {code}. Its last output: {last_words or 'none'}")

    @property
    def alive(self) -> bool:
        """Whether the process is still running."""
        return self._process.poll() is None

    def kill(self) -> None:
        """Send the signal, without waiting."""
        self._process.kill()

    def close(self) -> None:
        """End the process, and wait until it is gone."""
        self._process.kill()
        self._process.wait()
        self._lifeline.close()


class Children:
    """Up to `size` children, started when first needed and reused from call to call.

    The user's own variables go before those of `environment`, but not before those that are `fixed`.
    """

    def __init__(self, size: int, preload: Sequence[str], environment: Mapping[str, str], **fixed: str) -> None:
        self.size = size
        self._new = lambda fork: Child(preload, {**environment, **os.environ, **fixed}, fork)
        self._free: queue.LifoQueue[int] = queue.LifoQueue()
        self._children: dict[int, Child] = {}
        self._lock, self._resizing = threading.Lock(), threading.Lock()
        self.closed = False
        for slot in reversed(range(size)):
            self._free.put(slot)

    def start(self, count: int, fork: bool = False) -> None:
        """Let children import their libraries while the parent does other work, or `fork` them once it has."""
        for slot in range(min(count, self.size)):
            self._child(slot, fork and can_fork())

    def _child(self, slot: int, fork: bool = False) -> Child:
        with self._lock:
            if self.closed:
                raise ShardmillError("The run was stopped.")
            if slot not in self._children or not self._children[slot].alive:
                self._children[slot] = self._new(fork)
            return self._children[slot]

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call the function in the first child that is free."""
        slot = self._free.get()
        try:
            return self._child(slot).call(function, arguments)
        except TransientError:
            if self.closed:
                raise ShardmillError("The run was stopped.") from None
            raise
        finally:
            self._free.put(slot)

    def resize(self, size: int) -> None:
        """Allow another number of children, once the calls under way are over."""
        with self._resizing:
            for _ in range(self.size):
                self._free.get()
            with self._lock:
                for slot in [slot for slot in self._children if slot >= size]:
                    self._children.pop(slot).close()
            self.size = size
            for slot in reversed(range(size)):
                self._free.put(slot)

    def release(self) -> None:
        """End the children, and free their memory. A later call starts new ones."""
        with self._lock:
            for one in self._children.values():
                one.kill()
            for one in self._children.values():
                with contextlib.suppress(OSError):
                    one.close()
            self._children.clear()

    def release_idle(self) -> None:
        """Release the children, unless another flow of this process has one at work."""
        if self._free.qsize() == self.size:
            self.release()

    def close(self) -> None:
        """End the children for good."""
        self.closed = True
        self.release()
