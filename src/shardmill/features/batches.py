"""A split's features with their labels, as the batches that a head trains and is scored on."""

import functools
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.features.chunks import CHUNK_RECORDS, ChunkAddress, places_in
from shardmill.features.store import FeatureStore
from shardmill.feed.columns import ColumnTensors
from shardmill.feed.order import BlockRange, Order
from shardmill.modalities.table import MISSING_SUFFIX
from shardmill.models.inputs import FEATURES
from shardmill.records.tables import tables_of
from shardmill.storage.manifest import Shard
from shardmill.targets.registry import target_of
from shardmill.versions.reading import checked_index

Labelled = tuple[Any, np.ndarray]
_KEPT_BYTES = 64 << 20
_KEPT_INDEXES = 64


class FeatureBatches:
    """Batches of (features, labels). The first 64 MB of features stay in memory, and the rest are read each epoch.

    With `columns`, the inputs are a dict of those and of `FEATURES`. Columns are read once, and stay in memory.
    """

    def __init__(self, store: FeatureStore, split: str, columns: Collection[str] = ()) -> None:
        wanted = {*columns, *(name.removesuffix(MISSING_SUFFIX) for name in columns)}
        features = [feature for feature in store.manifest.layout.body if feature.name in wanted]
        self._reader = ColumnTensors(features, store.manifest) if columns else None
        self._columns = functools.cache(self._read_columns)
        self.manifest, self._store, self._split = store.manifest, store, split
        self._shards, self._target = store.manifest.splits[split], target_of(store.manifest)
        self._kept: dict[ChunkAddress, np.ndarray] = {}
        self._most_kept = _KEPT_BYTES // (4 * store.embedder.width * CHUNK_RECORDS)
        self._label_column = functools.lru_cache(_KEPT_INDEXES)(self._read_label_column)

    def steps(self, size: int) -> int:
        """The batches of so many records that an epoch has."""
        return -(-self._store.manifest.count(self._split) // size)

    def in_order(self) -> Iterator[Labelled]:
        """The split once, in its stored order, a chunk at a time."""
        self._store.compute([self._split])
        for place in places_in(self._shards):
            yield self._part(place, slice(None))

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
                mixed = _rows(joined([self._piece(piece) for piece in found.pieces]), found.permutation())
                mixed = joined([*left_over, mixed])
                whole = len(mixed[1]) - len(mixed[1]) % size
                yield from (_rows(mixed, slice(at, at + size)) for at in range(0, whole, size))
                left_over = [_rows(mixed, slice(whole, None))] if whole < len(mixed[1]) else []
            yield from left_over

    def _piece(self, piece: BlockRange) -> Labelled:
        return self._part(ChunkAddress(self._shards[piece.shard], piece.block), slice(piece.start, piece.stop))

    def _part(self, place: ChunkAddress, within: slice) -> Labelled:
        features, rows = self._features(place)[within], place.rows[within]
        if self._reader is None:
            return features, self._labels(place.shard, rows)
        columns = {name: values[rows.start : rows.stop] for name, values in self._columns(place.shard).items()}
        return {FEATURES: features} | columns, self._labels(place.shard, rows)

    def _read_columns(self, shard: Shard) -> dict[str, np.ndarray]:
        assert self._reader
        tables = tables_of(self._store.folder, shard, self._store.manifest.layout)
        parts = [self._reader.arrays(table) for table in tables]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _features(self, place: ChunkAddress) -> np.ndarray:
        if (features := self._kept.get(place)) is None:
            features = self._store.read(self._split, place)
            if len(self._kept) < self._most_kept:
                self._kept[place] = features
        return features

    def _labels(self, shard: Shard, rows: range) -> np.ndarray:
        table = pa.table({"label": self._label_column(shard).slice(rows.start, len(rows))})
        return self._target.batch_labels(table).astype(self._target.batch_dtype)

    def _read_label_column(self, shard: Shard) -> pa.ChunkedArray:
        """A shard's labels or lists of classes, from its index, so that no image is read."""
        index = checked_index(self._store.folder, shard, ["label", "classes"])
        return index["classes" if "classes" in index.column_names else "label"]


def among(batches: Iterable[Labelled], wanted: np.ndarray) -> Iterator[Labelled]:
    """Each batch with only its `wanted` rows. That mask runs over all the batches, end to end."""
    start = 0
    for batch in batches:
        stop = start + len(batch[1])
        yield _rows(batch, wanted[start:stop])
        start = stop


def joined(parts: Iterable[Labelled]) -> Labelled:
    """Several batches as one."""
    inputs, labels = zip(*parts, strict=True)
    if isinstance(inputs[0], dict):
        return {name: np.concatenate([one[name] for one in inputs]) for name in inputs[0]}, np.concatenate(labels)
    return np.concatenate(inputs), np.concatenate(labels)


def _rows(batch: Labelled, rows: slice | np.ndarray) -> Labelled:
    inputs, labels = batch
    some = {name: values[rows] for name, values in inputs.items()} if isinstance(inputs, dict) else inputs[rows]
    return some, labels[rows]
