"""A chunk is one file of features: those of up to 256 neighbouring records of a shard.

    [ a 16-byte name for each record ][ float32 features, a row for each record ][ XXH3-128 of both ]

A name follows from a record's body, and not from its label, path or split. By it, a record that has come to lie in
another shard is found in the chunk of its old one.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.errors import DamageError, MissingError
from shardmill.execution.progress import log
from shardmill.records.checksums import checksum
from shardmill.records.index import contents_in
from shardmill.storage.folder import Folder, Range
from shardmill.storage.gc import FEATURES
from shardmill.storage.manifest import Shard

CHUNK_RECORDS = 256  # Some seconds of work for a CPU, which is all that a kill can lose.
_NAME_BYTES = _CHECKSUM_BYTES = 16


class ChunkAddress(NamedTuple):
    """The `number`th chunk of a shard."""

    shard: Shard
    number: int

    @property
    def rows(self) -> range:
        """The chunk's records, within the shard."""
        return range(self.shard.records)[self.number * CHUNK_RECORDS :][:CHUNK_RECORDS]


class FeatureChunk(NamedTuple):
    """Some records' features. `names` are uint64 `[records, 2]`, and `features` float32 `[records, width]`."""

    names: np.ndarray
    features: np.ndarray


def places_in(shards: Sequence[Shard]) -> Iterator[ChunkAddress]:
    """The chunks of some shards, in the stored order."""
    return (ChunkAddress(shard, number) for shard in shards for number in range(-(-shard.records // CHUNK_RECORDS)))


def names_in(index: pa.Table) -> np.ndarray:
    """The names of some rows of a shard's index. The content alone would miss a change to how images are stored."""
    return np.stack([contents_in(index)[:, 0], index["check"].to_numpy()], axis=1).astype("<u8")


class ChunkFiles:
    """The chunks of one embedder, in a dataset's folder."""

    def __init__(self, folder: Folder, key: str, width: int) -> None:
        self._folder, self._prefix, self._width = folder, f"features/{key}", width

    @classmethod
    def as_wide_as(cls, folder: Folder, key: str, place: ChunkAddress) -> "ChunkFiles":
        """The files, for a reader that has no embedder: the size of one chunk tells the width of all."""
        entry = folder.stat(cls(folder, key, 0).path(place))
        row_bytes = (entry.size - _CHECKSUM_BYTES) // len(place.rows) if entry else 0
        return cls(folder, key, max(0, row_bytes - _NAME_BYTES) // 4)

    def path(self, place: ChunkAddress) -> str:
        """Where a chunk lies, once it is computed."""
        return f"{self._prefix}/{place.shard.checksum}-{place.number:06d}.bin"

    def sizes(self) -> dict[str, int]:
        """How many records each chunk in the store has, by its path."""
        entries = (entry for entry in self._folder.walk(self._prefix) if FEATURES.fullmatch(entry.path))
        return {entry.path: self._records_in(entry.size) for entry in entries}

    def write(self, path: str, chunk: FeatureChunk) -> None:
        """Store a chunk, unless another process has just done so."""
        data = chunk.names.astype("<u8").tobytes() + chunk.features.astype("<f4").tobytes()
        self._folder.create(path, data + bytes.fromhex(checksum(data)))

    def read(self, path: str) -> FeatureChunk | None:
        """A chunk, checked, or None if there is none. A damaged one is deleted, since it can be computed again."""
        try:
            data = memoryview(self._folder.read(path))
        except MissingError:
            return None
        if checksum(data[:-_CHECKSUM_BYTES]) != data[-_CHECKSUM_BYTES:].hex():
            log.warning("%s is damaged, so its features are computed again.", self._folder.url(path))
            self._folder.delete([path])
            return None
        count = self._records_in(len(data))
        names = np.frombuffer(data, "<u8", 2 * count).reshape(count, 2)
        features = np.frombuffer(data, "<f4", count * self._width, offset=count * _NAME_BYTES)
        return FeatureChunk(names, features.reshape(count, self._width))

    def peek(self, path: str, count: int) -> np.ndarray:
        """A chunk's names without its features, and so unchecked. None of them, if it has gone."""
        data = np.empty(count * _NAME_BYTES, np.uint8)
        with contextlib.suppress(MissingError, DamageError):
            if count:
                self._folder.read_into([Range(path, 0, len(data))], data.data)
            return data.view("<u8").reshape(count, 2)
        return np.empty((0, 2), "<u8")

    def _records_in(self, size: int) -> int:
        return max(0, size - _CHECKSUM_BYTES) // (_NAME_BYTES + 4 * self._width)


class Catalogue:
    """Finds records by name in the chunks that the store had when it was made. It holds 12 bytes for each."""

    def __init__(self, folder: Folder, files: ChunkFiles) -> None:
        sizes = files.sizes()
        self._files, self._paths = files, sorted(sizes)
        halves = list(folder.fetch_each(lambda path: files.peek(path, sizes[path])[:, 1].copy(), self._paths))
        self._halves = np.concatenate([np.empty(0, np.uint64), *halves])
        chunk_of = np.repeat(np.arange(len(halves), dtype=np.int32), list(map(len, halves)))
        order = np.argsort(self._halves, kind="stable")
        self._halves, self._chunk_of = self._halves[order], chunk_of[order]

    def fill(self, wanted: FeatureChunk) -> np.ndarray:
        """Copy in the features that the store has for these names. Returns the rows that are left to compute."""
        left = np.ones(len(wanted.names), bool)
        first, last = (np.searchsorted(self._halves, wanted.names[:, 1], side) for side in ("left", "right"))
        for row in np.flatnonzero(first < last):
            for number in self._chunk_of[first[row] : last[row]]:
                if left[row] and (donor := self._files.read(self._paths[number])):
                    ours, theirs = np.nonzero((wanted.names[:, None] == donor.names).all(axis=2))
                    wanted.features[ours], left[ours] = donor.features[theirs], False
        return np.flatnonzero(left)
