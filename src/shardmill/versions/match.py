"""Match the source's items with the last version's records."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardmill.errors import DamageError
from shardmill.execution.progress import log
from shardmill.records.decode import size_inside
from shardmill.records.framing import HEADER
from shardmill.records.grouping import pair
from shardmill.records.hashes import mixed
from shardmill.records.index import contents_in, read_index
from shardmill.records.shards import reporting_damage
from shardmill.schema.splits import SPLITS
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest, Shard


@dataclass(frozen=True)
class Records:
    """A version's records, in the order of its shards. `offset` and `length` place a record's body."""

    shards: list[Shard]
    shard: np.ndarray
    split: np.ndarray
    content: np.ndarray
    key: np.ndarray
    label: np.ndarray
    offset: np.ndarray
    length: np.ndarray
    check: np.ndarray

    def __len__(self) -> int:
        return len(self.shard)


def load_records(folder: Folder, manifest: Manifest | None, despite_damage: bool = False) -> Records:
    shards = manifest.shards if manifest else []
    counts = [shard.records for shard in shards]
    total = sum(counts)
    records = Records(
        shards,
        np.repeat(np.arange(len(shards), dtype=np.int32), counts),
        np.repeat(np.arange(3, dtype=np.int8), [manifest.count(split) if manifest else 0 for split in SPLITS]),
        np.zeros((total, 2), np.uint64),
        *(np.zeros(total, kind) for kind in (np.uint64, np.float64, np.uint32, np.int32, np.uint64)),
    )

    def read(shard: Shard) -> pa.Table | None:
        try:
            with reporting_damage(folder, shard):
                return read_index(
                    folder, shard, ["offset", "length", "content", "key", "label", "body_length", "check"]
                )
        except DamageError:
            if not despite_damage:
                raise
            log.warning("The index of %s is damaged, so its records get their splits afresh.", shard.path)
            return None

    start = 0
    for count, index in zip(counts, folder.fetch_each(read, shards), strict=True):
        rows, start = slice(start, start + count), start + count
        if index is not None:
            lengths = index["length"].to_numpy()
            records.offset[rows] = index["offset"].to_numpy() + HEADER + lengths - size_inside(lengths)
            records.content[rows] = contents_in(index)
            records.length[rows] = index["body_length"].to_numpy()
            records.check[rows] = index["check"].to_numpy()
            if index["key"].null_count == 0:
                records.key[rows] = index["key"].to_numpy()
            if index["label"].null_count == 0:
                records.label[rows] = index["label"].to_numpy()
    return records


@dataclass(frozen=True)
class Identities:
    """What items are recognised by. `key` is 0 for an item with no path or id. `place` is a split that is given."""

    key: np.ndarray
    content: np.ndarray
    label: np.ndarray
    place: np.ndarray

    def clues(self, rows: np.ndarray, names: tuple[str, ...]) -> np.ndarray:
        hashes = np.zeros(len(rows), np.uint64)
        for name in names:
            values = getattr(self, name)[rows]
            hashes = mixed(
                hashes ^ (values.astype(np.float64).view(np.uint64) if name == "label" else values.astype(np.uint64))
            )
        return hashes


def match(old: Identities, new: Identities) -> np.ndarray:
    """For each new item, the old one that it is, or -1. The surest clues go first."""
    matched = np.full(len(new.content), -1, np.min_scalar_type(-len(old.content) - 1))
    old_free = np.ones(len(old.content), bool)
    for names in _clue_sets(keyed=bool(old.key.any() and new.key.any())):
        old_rows, new_rows = np.flatnonzero(old_free), np.flatnonzero(matched < 0)
        if names == ("key",):
            old_rows, new_rows = old_rows[old.key[old_rows] > 0], new_rows[new.key[new_rows] > 0]
        if len(old_rows) and len(new_rows):
            left, right = pair(old.clues(old_rows, names), new.clues(new_rows, names))
            matched[new_rows[right]] = old_rows[left]
            old_free[old_rows[left]] = False
    return matched


def _clue_sets(keyed: bool) -> Iterator[tuple[str, ...]]:
    if keyed:
        yield from [("key", "content", "label", "place"), ("key",)]
    yield from [("content", "label", "place"), ("content", "place"), ("content",)]
