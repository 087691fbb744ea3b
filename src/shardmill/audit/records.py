"""A version's records and their stored features, by rows that count through all its splits in the stored order."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.errors import TransientError
from shardmill.features.chunks import CHUNK_RECORDS, ChunkAddress, ChunkFiles, places_in
from shardmill.ingest.corrections.marks import Mark, label_hash, mark_of
from shardmill.records.decode import as_written
from shardmill.records.index import source_name
from shardmill.records.tables import tables_of
from shardmill.schema.splits import ALL_SPLITS, UNLABELLED
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest, Shard
from shardmill.targets.registry import target_of
from shardmill.versions.reading import checked_index, records_at
from shardmill.versions.records import Records

_BYTES_AT_ONCE = 32 << 20


class NamedRecord(NamedTuple):
    """A record as a finding names it."""

    source: str
    split: str
    label: str | float | None
    mark: Mark


class VersionRecords:
    """A reader of chosen rows of a version. `index` is what its shards' indexes say of all of them."""

    def __init__(self, folder: Folder, manifest: Manifest, index: Records) -> None:
        self.folder, self.manifest, self.index = folder, manifest, index
        self.target = target_of(manifest)
        self.labelled = (index.split != UNLABELLED) & (self.target.task is not None)
        self._starts = np.cumsum([0, *(shard.records for shard in index.shards)])

    def __len__(self) -> int:
        return len(self.index)

    def by_shard(self, rows: np.ndarray) -> Iterator[tuple[Shard, str, np.ndarray]]:
        """Sorted rows by shard: each with its split, and the rows' places within it."""
        bounds = np.searchsorted(rows, self._starts)
        for number, shard in enumerate(self.index.shards):
            if len(mine := rows[bounds[number] : bounds[number + 1]]):
                yield shard, ALL_SPLITS[self.index.split[mine[0]]], mine - self._starts[number]

    def bodies(self, rows: np.ndarray) -> Iterator[pa.Table]:
        """The records at some sorted rows, without their labels, a few megabytes at a time."""
        names = [feature.name for feature in self.manifest.layout.body]
        for shard, split, places in self.by_shard(rows):
            layout = self.manifest.layout.in_split(split)
            if len(places) == shard.records:
                yield from tables_of(self.folder, shard, layout, names)
                continue
            index = checked_index(self.folder, shard, ["offset", "length"])
            step = max(1, _BYTES_AT_ONCE * shard.records // shard.size)
            for start in range(0, len(places), step):
                table = records_at(self.folder, shard, layout, index.take(places[start : start + step]))
                yield as_written(table, layout.features).select(names)

    def each(self, rows: np.ndarray) -> Iterator[tuple[int, dict[str, Any]]]:
        """Each of these rows once, with its record's values, in the stored order."""
        rows = np.unique(rows).astype(int)
        return zip(rows.tolist(), (one for table in self.bodies(rows) for one in table.to_pylist()), strict=True)

    def entries(self, rows: np.ndarray) -> dict[int, NamedRecord]:
        """What names each of these rows."""
        rows = np.unique(rows).astype(int)
        identities, copies = np.unique(self.index.identity, return_counts=True)
        listed = (
            (split, one)
            for shard, split, places in self.by_shard(rows)
            for one in checked_index(self.folder, shard, ["source", "position", "label", "classes"])
            .take(places)
            .to_pylist()
        )
        entries = {}
        for row, (split, one) in zip(rows.tolist(), listed, strict=True):
            label = self.target.shown(one.get("classes", one["label"])) if self.labelled[row] else None
            mark = mark_of(
                identity=self.index.identity[row],
                content=self.index.content[row, 0],
                label=label_hash(None if label is None else str(label), self.manifest.reading.label),
                file=one["source"],
                position=one["position"],
                split=self.index.split[row],
                copies=copies[np.searchsorted(identities, self.index.identity[row])],
            )
            entries[row] = NamedRecord(source_name(one["source"], one["position"]), split, label, mark)
        return entries


def sampled(rows: np.ndarray, most: int) -> np.ndarray:
    """A seeded sample of some rows, sorted. All of them, if they are few enough."""
    return rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def is_complete(folder: Folder, manifest: Manifest, key: str) -> bool:
    """Whether the store has these features for every record of a version."""
    files = ChunkFiles(folder, key, 0)
    return {files.path(place) for place in places_in(manifest.shards)} <= files.sizes().keys()


def kept_features(records: VersionRecords, key: str, rows: np.ndarray) -> Iterator[np.ndarray]:
    """The features of some sorted rows, up to 256 at a time."""
    files = None
    for shard, _, places in records.by_shard(rows):
        numbers, starts = np.unique(places // CHUNK_RECORDS, return_index=True)
        for number, within in zip(numbers.tolist(), np.split(places % CHUNK_RECORDS, starts[1:]), strict=True):
            place = ChunkAddress(shard, number)
            files = files or ChunkFiles.as_wide_as(records.folder, key, place)
            chunk = files.read(files.path(place))
            if chunk is None:
                raise TransientError(f"The features in {records.folder.url(files.path(place))} are gone or damaged.")
            yield chunk.features[within]
