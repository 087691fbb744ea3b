"""Fetch, check, decode and shuffle an epoch's windows on reader threads."""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future
from functools import lru_cache, partial
from typing import TypeVar

import numpy as np

from shardmill.config.resolve import cache_dir
from shardmill.feed.order import Window
from shardmill.feed.threads import DaemonThreads
from shardmill.records import shards
from shardmill.records.arrays import empty_bytes, offsets_of
from shardmill.records.framing import HEADER, record_bounds
from shardmill.schema.settings import Config
from shardmill.storage.cache import BlockCache
from shardmill.storage.folder import PARALLEL_REQUESTS, Folder
from shardmill.storage.manifest import Shard

T = TypeVar("T")
_ReadBlock = tuple[np.ndarray, np.ndarray]
"""A block's bytes and its records' bounds."""
WindowParser = Callable[[Window, np.ndarray, np.ndarray], T]
"""From a window, its bytes and its payloads' starts, to what is handed on."""


class WindowReader:
    """A reader of one split's windows, from the store or from the cache of its blocks."""

    def __init__(self, folder: Folder, split: Sequence[Shard], config: Config) -> None:
        self.folder, self._shards, self._settings = folder, split, config.feed
        limit = int(config.cache.blocks_mb * 2**20)
        self._cache = BlockCache(cache_dir(config), limit) if folder.remote and limit else None
        self._tables = lru_cache(maxsize=4096)(self._read_table)
        self._table_locks = [threading.Lock() for _ in range(64)]
        self.waited = 0.0
        """Seconds for which the consumer found no window ready."""

    def _read_table(self, shard: int) -> np.ndarray:
        with shards.reporting_damage(self.folder, self._shards[shard]):
            return shards.read_block_table(self.folder, self._shards[shard])

    def _block(self, shard: int, block: int) -> _ReadBlock:
        with self._table_locks[shard % 64]:
            table = self._tables(shard)
        name = f"{self._shards[shard].checksum}-{block}"
        cached = self._cache.get(name) if self._cache else None
        if cached is not None and shards.is_sound(cached, table, block):
            data = np.frombuffer(cached, np.uint8)
        else:
            data = shards.read_blocks(self.folder, self._shards[shard], table, range(block, block + 1))
            if self._cache:
                self._cache.put(name, data.data)
        return data, record_bounds(data)

    def read(self, windows: Iterator[Window], decode: WindowParser[T]) -> Generator[T, None, None]:
        """The decoded windows, in order. At most `feed.queue` are under way or waiting at any time."""
        readers = DaemonThreads(self._settings.threads or (PARALLEL_REQUESTS if self.folder.remote else 2))
        queue: deque[Future[T]] = deque()
        blocks: dict[tuple[int, int], Future[_ReadBlock]] = {}

        def submit_next() -> None:
            nonlocal blocks
            if window := next(windows, None):
                # A block that spans two windows is read once.
                keys = [(piece.shard, piece.block) for piece in window.pieces]
                blocks = {
                    key: blocks.get(key) or readers.submit(partial(self._block, *key)) for key in dict.fromkeys(keys)
                }
                queue.append(readers.submit(partial(_assemble, window, [blocks[key] for key in keys], decode)))

        try:
            submit_next()  # The first window has the threads to itself.
            while queue:
                started = time.perf_counter()
                result = queue.popleft().result()
                self.waited += time.perf_counter() - started
                for _ in range(self._settings.queue - len(queue)):
                    submit_next()
                yield result
        finally:
            readers.close()


def _assemble(window: Window, blocks: list[Future[_ReadBlock]], decode: WindowParser[T]) -> T:
    stretches, starts = [], []
    for piece, block in zip(window.pieces, blocks, strict=True):
        data, bounds = block.result()
        stretches.append(data[bounds[piece.start] : bounds[piece.stop]])
        starts.append(bounds[piece.start : piece.stop] - bounds[piece.start])
    offsets = offsets_of(np.array([len(stretch) for stretch in stretches]))
    data = empty_bytes(offsets[-1])
    np.concatenate(stretches, out=data)
    payloads = np.concatenate([some + offset for some, offset in zip(starts, offsets, strict=False)]) + HEADER
    return decode(window, data, payloads)
