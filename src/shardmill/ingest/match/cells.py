"""The values of chosen rows of a table, for the few steps of the plan that need more than hashes."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from shardmill.errors import StaleError
from shardmill.ingest.read.gather import Origin, Places, gather
from shardmill.ingest.read.items import Items
from shardmill.ingest.read.scan import Scan
from shardmill.records.decode import decode_bodies
from shardmill.records.grouping import find_contents
from shardmill.schema.features import Feature

Pieces = Iterator[tuple[np.ndarray, pa.Table]]
"""Some megabytes at a time, in the order in which they lie: places among the rows that were asked for, and values."""

_BYTES_AT_ONCE = 8 << 20


def cells_of_items(scan: Scan, items: Items, rows: np.ndarray) -> Pieces:
    """Those of some items. A body that the last version has is read from there, since its spool may be gone."""
    files, starts = items.spool[rows].astype(np.int32), items.offset[rows].astype(np.int64)
    checks = items.check[rows] if len(items.check) else items.content[rows, 1]
    donors = find_contents(scan.reusable, items.content[rows]) if len(scan.reusable) else np.full(len(rows), -1)
    if ((files < 0) & (donors < 0)).any():
        raise StaleError("A working file was cleared.")
    stored, donors = donors >= 0, donors[donors >= 0]
    files[stored], starts[stored] = len(items.spools) + scan.old.shard[donors], scan.old.offset[donors]
    origins = [Origin(scan.scratch, spool.path) for spool in items.spools] + _shards(scan)
    return _decoded(origins, Places(files, starts, items.length[rows], checks), scan.survey.layout.body)


def cells_of_records(scan: Scan, rows: np.ndarray) -> Pieces:
    """Those of some records of the last version."""
    assert scan.parent
    old = scan.old
    places = Places(old.shard[rows], old.offset[rows], old.length[rows], old.check[rows])
    return _decoded(_shards(scan), places, scan.parent.layout.body)


def as_one_table(pieces: Pieces) -> pa.Table:
    """The rows in the order in which they were asked for."""
    places, tables = zip(*pieces, strict=True)
    return pa.concat_tables(tables).take(np.argsort(np.concatenate(places)))


def _shards(scan: Scan) -> list[Origin]:
    return [Origin(scan.dataset.folder, shard.path, shard) for shard in scan.old.shards]


def _decoded(origins: Sequence[Origin], places: Places, features: Sequence[Feature]) -> Pieces:
    order = np.lexsort((places.starts, places.files))
    count = min(len(order), int(places.lengths.sum(dtype=np.int64)) // _BYTES_AT_ONCE + 1)
    for some in np.array_split(order, count):
        bodies = gather(origins, Places(*(column[some] for column in places))).take(slice(None))
        yield some, decode_bodies(bodies, features)
