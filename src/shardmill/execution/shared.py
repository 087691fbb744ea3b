"""Something that a whole process shares for as long as any of its flows or tasks needs it."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T")


class Shared(Generic[T]):
    """A resource that its first user opens, and its last one closes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._stack = contextlib.ExitStack()
        self._value: T

    @contextlib.contextmanager
    def use(self, open: Callable[[], contextlib.AbstractContextManager[T]]) -> Iterator[T]:
        """The open one, or else a new one from `open`."""
        with self._lock:
            if not self._users:
                self._value = self._stack.enter_context(open())
            self._users += 1
        try:
            yield self._value
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._stack.close()
