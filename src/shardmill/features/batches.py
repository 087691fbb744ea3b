"""A split's features with their labels, as the batches that a head trains and is scored on."""

import functools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from shardmill.features.chunks import CHUNK_RECORDS, Place, places_in
from shardmill.features.store import FeatureStore
from shardmill.feed.order import Order, Piece
from shardmill.records.index import read_index
from shardmill.records.shards import reporting_damage
from shardmill.storage.manifest import Shard
from shardmill.targets.registry import target_of

Labelled = tuple[np.ndarray, np.ndarray]
_KEPT_BYTES = 64 << 20
_KEPT_INDEXES = 64


class FeatureBatches:
    """Batches of (features, labels). The first 64 MB of features stay in memory, and the rest are read each epoch."""

    def __init__(self, store: FeatureStore, split: str) -> None:
        self._store, self._split = store, split
        self._shards, self._target = store.manifest.splits[split], target_of(store.manifest)
        self._kept: dict[Place, np.ndarray] = {}
        self._most_kept = _KEPT_BYTES // (4 * store.embedder.width * CHUNK_RECORDS)
        self._label_column = functools.lru_cache(_KEPT_INDEXES)(self._read_label_column)

    def steps(self, size: int) -> int:
        """The batches of so many records that an epoch has."""
        return -(-self._store.manifest.count(self._split) // size)

    def in_order(self) -> Iterator[Labelled]:
        """The split once, in its stored order, a chunk at a time."""
        self._store.compute([self._split])
        for place in places_in(self._shards):
            yield self._features(place), self._labels(place.shard, place.rows)

    def shuffled(
        self, size: int, seed: int, epochs: int, start_step: int = 0, window: int | None = None
    ) -> Iterator[Labelled]:
        """Every record once in each epoch, mixed as the feed mixes them, with chunks for its blocks."""
        row_bytes = 4 * self._store.embedder.width
        as_chunks = [
            shard.model_copy(update={"block_records": CHUNK_RECORDS, "size": shard.records * row_bytes})
            for shard in self._shards
        ]
        order = Order(as_chunks, True, seed, window, (0, 1))
        first_epoch, first_step = divmod(start_step, self.steps(size))
        for epoch in range(first_epoch, epochs):
            left_over: list[Labelled] = []
            for found in order.windows(epoch, first_step * size if epoch == first_epoch else 0):
                features, labels = _joined([self._piece(piece) for piece in found.pieces])
                rows = found.permutation()
                features, labels = _joined([*left_over, (features[rows], labels[rows])])
                whole = len(labels) - len(labels) % size
                yield from ((features[at : at + size], labels[at : at + size]) for at in range(0, whole, size))
                left_over = [(features[whole:], labels[whole:])] if whole < len(labels) else []
            yield from left_over

    def _piece(self, piece: Piece) -> Labelled:
        place = Place(self._shards[piece.shard], piece.block)
        rows = slice(piece.start, piece.stop)
        return self._features(place)[rows], self._labels(place.shard, place.rows[rows])

    def _features(self, place: Place) -> np.ndarray:
        if (features := self._kept.get(place)) is None:
            features = self._store.read(self._split, place)
            if len(self._kept) < self._most_kept:
                self._kept[place] = features
        return features

    def _labels(self, shard: Shard, rows: range) -> np.ndarray:
        table = pa.table({"label": self._label_column(shard).slice(rows.start, len(rows))})
        return self._target.batch_labels(table).astype(self._target.batch_dtype)

    def _read_label_column(self, shard: Shard) -> pa.ChunkedArray:
        """From the index, so that no image is read. A list of classes is in a column of its own there."""
        with reporting_damage(self._store.folder, shard):
            index = read_index(self._store.folder, shard, ["label", "classes"])
        return index["classes" if "classes" in index.column_names else "label"]


def _joined(parts: list[Labelled]) -> Labelled:
    features, labels = zip(*parts, strict=True)
    return np.concatenate(features), np.concatenate(labels)
