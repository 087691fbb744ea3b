"""A local cache of blocks that were read from a remote store, shared between processes.

A block is named by its checksum, and the reader checks it on every use, so the cache needs no syncing.
"""

import contextlib
import os
import time

from filelock import FileLock

from shardmill.errors import ShardmillError
from shardmill.storage.local import LocalFolder

_RECHECK_SECONDS = 60


class BlockCache:
    """Blocks by name. When it is full, it evicts only blocks that have not been used since it was opened.

    An epoch reads every block once, so evicting the least recently used would evict each block before
    its next use. Keeping what fits serves that share of every later epoch.
    """

    def __init__(self, directory: str, limit: int) -> None:
        self._folder = LocalFolder(os.path.join(directory, "blocks"))
        self._ledger = os.path.join(directory, "blocks.size")
        self._limit = limit
        self._opened = time.time() - 1  # File times are coarser than this clock.
        self._full_until = 0.0

    def get(self, name: str) -> bytes | None:
        """A block's bytes, unchecked, or None if it is not here."""
        try:
            os.utime(self._folder.url(name))
            return self._folder.read(name)
        except (OSError, ShardmillError):
            return None

    def put(self, name: str, data: bytes | memoryview) -> None:
        """Keep a block if there is room. A cache that cannot be written is no reason to stop reading."""
        if len(data) > self._limit or time.monotonic() < self._full_until:
            return
        with contextlib.suppress(OSError, ShardmillError), FileLock(f"{self._ledger}.lock"):
            used = self._used()
            if used is None or used + len(data) > self._limit:
                used = self._evict(down_to=min(self._limit * 9 // 10, self._limit - len(data)))
            fits = used + len(data) <= self._limit
            with open(self._ledger, "w") as ledger:  # First, so that a kill overcounts and never undercounts.
                ledger.write(str(used + len(data) * fits))
            if fits:
                self._folder.write(name, data, durable=False)
            else:
                self._full_until = time.monotonic() + _RECHECK_SECONDS

    def _used(self) -> int | None:
        try:
            with open(self._ledger) as ledger:
                return int(ledger.read())
        except (OSError, ValueError):
            return None

    def _evict(self, down_to: int) -> int:
        entries = sorted(self._folder.walk(), key=lambda entry: entry.modified)
        used = sum(entry.size for entry in entries)
        for entry in entries:
            if used <= down_to or (entry.modified >= self._opened and used <= self._limit):
                break
            self._folder.delete([entry.path])
            used -= entry.size
        return used
