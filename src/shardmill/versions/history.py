"""What a dataset's earlier versions did with contents, so that a split lasts and a score is honest.

A version's own records say where today's contents are. Its history has the rest, as hashes alone:

    withdrawn   contents and ids that have left the dataset, and the split that each would go back to
    trained     contents that are or were in train, and that a score could yet meet, with the last such version
    groups      the split of every group that there has been

Each version refers to the whole of it, so it outlives the versions that `gc` frees.
"""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardmill.errors import DamageError, MissingError
from shardmill.records.checksums import checksum
from shardmill.records.grouping import looked_up
from shardmill.schema.reading import Column
from shardmill.schema.splits import ALL_SPLITS
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import HistoryFiles, Manifest
from shardmill.storage.migration import ReplayedHistory
from shardmill.storage.store import DatasetStore
from shardmill.versions.records import load_shards

WITHDRAWN = np.dtype([("content", "u8"), ("identity", "u8"), ("split", "i1")])
TRAINED = np.dtype([("identity", "u8"), ("version", "i4")])
GROUPS = np.dtype([("group", "u8"), ("split", "i1")])

Schemas = tuple[tuple[Column, ...], ...]


@dataclass(frozen=True)
class History:
    """Three tables, as NumPy's structured arrays. `schemas` are the columns under which withdrawn rows were hashed."""

    withdrawn: np.ndarray = field(default_factory=lambda: np.empty(0, WITHDRAWN))
    trained: np.ndarray = field(default_factory=lambda: np.empty(0, TRAINED))
    groups: np.ndarray = field(default_factory=lambda: np.empty(0, GROUPS))
    schemas: Schemas = ()

    def last_trained(self, identities: np.ndarray) -> np.ndarray:
        """For each content that is not in train today, the last version in which it was, or 0."""
        return looked_up(self.trained["identity"], self.trained["version"], identities, 0)

    def save(self, folder: Folder) -> HistoryFiles:
        """Write the tables that hold anything. One that an earlier version wrote is shared."""
        return HistoryFiles(
            withdrawn=_write(folder, self.withdrawn),
            trained=_write(folder, self.trained),
            groups=_write(folder, self.groups),
            schemas=self.schemas,
        )


def rows_of(kind: np.dtype, **columns: np.ndarray | int) -> np.ndarray:
    """Rows for one of the tables. A single number stands for a whole column."""
    rows = np.empty(np.broadcast_shapes(*map(np.shape, columns.values())), kind)
    for name, values in columns.items():
        rows[name] = values
    return rows


def first_of_each(column: str, *tables: np.ndarray) -> np.ndarray:
    """One row for each value of a column, in that column's order. The first table that has the value wins."""
    rows = np.concatenate(tables)
    return rows[np.unique(rows[column], return_index=True)[1]]


def latest_of_each(*tables: np.ndarray) -> np.ndarray:
    """Tables of `TRAINED` as one, with each content's last version."""
    rows = np.concatenate(tables)
    return first_of_each("identity", rows[np.argsort(-rows["version"], kind="stable")])


def load_history(dataset: DatasetStore, manifest: Manifest) -> History:
    """A version's history."""
    tables = _tables_of(dataset, manifest)
    return History(
        withdrawn=_rows(tables.table("withdrawn"), WITHDRAWN),
        trained=_rows(tables.table("trained"), TRAINED),
        groups=_rows(tables.table("groups"), GROUPS),
        schemas=distinct_schemas(*tables.schemas),
    )


def former_schemas(dataset: DatasetStore, manifest: Manifest) -> Schemas:
    """The columns under which a table's rows must be hashed to be recognised, this version's first."""
    if not manifest.reading.columns:
        return ()
    return distinct_schemas(manifest.reading.columns, *_tables_of(dataset, manifest).schemas)


def distinct_schemas(*schemas: tuple[Column, ...]) -> Schemas:
    """Each schema once, in the order given."""
    return tuple(dict.fromkeys(filter(None, schemas)))


def unseen(dataset: DatasetStore, manifest: Manifest, split: str, since: int) -> np.ndarray:
    """Which of a split's records, in stored order, were in no train split from version `since` up to this one."""
    history = History(trained=_rows(_tables_of(dataset, manifest).table("trained"), TRAINED))
    if not len(history.trained):
        return np.ones(manifest.count(split), bool)
    records = load_shards(dataset.folder, [(ALL_SPLITS.index(split), shard) for shard in manifest.splits[split]])
    return history.last_trained(records.identity) < max(since, 1)


@dataclass(frozen=True)
class _StoredHistory:
    """The files that a manifest names."""

    folder: Folder
    files: HistoryFiles

    @property
    def schemas(self) -> Schemas:
        return self.files.schemas

    def table(self, name: str) -> dict[str, np.ndarray]:
        path = getattr(self.files, name)
        return _read(self.folder, path) if path else {}


def _tables_of(dataset: DatasetStore, manifest: Manifest) -> _StoredHistory | ReplayedHistory:
    if manifest.history:
        return _StoredHistory(dataset.folder, manifest.history)
    return ReplayedHistory(dataset.folder, manifest.version, dataset.versions())


def _rows(columns: dict[str, np.ndarray], kind: np.dtype) -> np.ndarray:
    return rows_of(kind, **columns) if columns else np.empty(0, kind)


def _write(folder: Folder, rows: np.ndarray) -> str | None:
    if not len(rows):
        return None
    sink = pa.BufferOutputStream()
    table = pa.table({name: np.ascontiguousarray(rows[name]) for name in rows.dtype.names or ()})
    pq.write_table(table, sink, use_dictionary=False, write_statistics=False, store_schema=False)
    data = memoryview(sink.getvalue())
    path = f"history/{checksum(data)}.parquet"
    folder.write(path, data)
    return path


def _read(folder: Folder, path: str) -> dict[str, np.ndarray]:
    remedy = "Restore it from a copy, or go on without it: ingest the source with --set ingest.rebuild=true."
    try:
        data = folder.read(path)
    except MissingError:
        raise DamageError(f"{folder.url(path)}, the history of the splits, is missing. {remedy}") from None
    if checksum(data) not in path:
        raise DamageError(f"{folder.url(path)}, the history of the splits, fails its checksum. {remedy}")
    table = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)
    return {name: table[name].to_numpy() for name in table.column_names}
