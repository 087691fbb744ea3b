"""A version's features: read from the store where it has them, and else computed and kept there."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.execution.progress import advance
from shardmill.features.chunks import Catalogue, ChunkAddress, ChunkFiles, FeatureChunk, names_in, places_in
from shardmill.schema.features import Layout
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest
from shardmill.versions.reading import checked_index, records_at

_INDEX_COLUMNS = ["offset", "length", "content", "check"]


class Embedder(ABC):
    """Turns records into `width` numbers each, `batch_size` records at a time.

    `key` is a hash of all that decides the numbers, but for the record: the weights, and the preprocessing.
    """

    key: str
    width: int
    batch_size: int

    @abstractmethod
    def inputs(self, records: pa.Table, layout: Layout) -> Any:
        """What the network reads, for a batch of records. It is called on a thread, one batch ahead."""

    @abstractmethod
    def features(self, inputs: Any) -> np.ndarray:
        """float32 `[records, width]`."""


class FeatureStore:
    """The features that an embedder gives for one version. Hold a read lease on the version while you use it.

    `embedded` counts the records that this object has put through the embedder.
    """

    def __init__(self, folder: Folder, manifest: Manifest, embedder: Embedder) -> None:
        self.folder, self.manifest, self.embedder = folder, manifest, embedder
        self.embedded = 0
        self._files = ChunkFiles(folder, embedder.key, embedder.width)
        self._index = functools.lru_cache(maxsize=1)(lambda shard: checked_index(folder, shard, _INDEX_COLUMNS))

    def stream(self, split: str) -> Iterator[np.ndarray]:
        """A split's features in its stored order, as float32 `[records, width]`, up to 256 records at a time."""
        self.compute([split])
        for place in places_in(self.manifest.splits.get(split, ())):
            yield self.read(split, place)

    def lacking(self, splits: Sequence[str], worker: tuple[int, int]) -> list[tuple[str, ChunkAddress]]:
        """The chunks that the store lacks of these splits, or of worker i of n's share of them."""
        places = [(split, place) for split in splits for place in places_in(self.manifest.splits.get(split, ()))]
        stored = self._files.sizes()
        return [item for item in places[worker[0] :: worker[1]] if self._files.path(item[1]) not in stored]

    def compute(self, splits: Sequence[str], worker: tuple[int, int] = (0, 1)) -> None:
        """Compute those. Each is kept at once."""
        lacking = self.lacking(splits, worker)
        done, total = 0, sum(len(place.rows) for _, place in lacking)
        for split, place in lacking:
            advance("Embed", done, total)
            self.read(split, place)
            done += len(place.rows)
        if lacking:
            advance("Embed", total, total)

    def read(self, split: str, place: ChunkAddress) -> np.ndarray:
        """The features of one chunk of a split."""
        path = self._files.path(place)
        chunk = self._files.read(path)
        if chunk is None:
            chunk = self._computed(split, place)
            self._files.write(path, chunk)
        return chunk.features

    @functools.cached_property
    def _catalogue(self) -> Catalogue:
        return Catalogue(self.folder, self._files)

    def _computed(self, split: str, place: ChunkAddress) -> FeatureChunk:
        index = self._index(place.shard).slice(place.rows.start, len(place.rows))
        chunk = FeatureChunk(names_in(index), np.empty((len(index), self.embedder.width), np.float32))
        new, size = self._catalogue.fill(chunk), self.embedder.batch_size
        batches = [new[start : start + size] for start in range(0, len(new), size)]
        layout = self.manifest.layout.in_split(split)

        def inputs(rows: np.ndarray) -> object:
            return self.embedder.inputs(records_at(self.folder, place.shard, layout, index.take(rows)), layout)

        with ThreadPoolExecutor(1) as reader:
            ahead = [reader.submit(inputs, rows) for rows in batches[:1]]
            for at, rows in enumerate(batches):
                ahead += [reader.submit(inputs, following) for following in batches[at + 1 : at + 2]]
                chunk.features[rows] = self.embedder.features(ahead.pop(0).result())
                self.embedded += len(rows)
        return chunk
