"""A version's records as arrays of hashes and offsets, from its shards' indexes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardmill.errors import DamageError
from shardmill.execution.progress import log
from shardmill.records.arrays import offsets_of, whole
from shardmill.records.decode import size_inside
from shardmill.records.framing import HEADER
from shardmill.records.index import contents_in
from shardmill.records.stretches import on_each_file
from shardmill.schema.splits import ALL_SPLITS
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest, Shard
from shardmill.versions.reading import checked_index

_COLUMNS = ["offset", "length", "content", "identity", "key", "label", "body_length", "check"]


@dataclass(frozen=True)
class Records:
    """Records in the order of their shards. `shard` indexes `shards`, and `offset` and `length` place a body in it.

    `content` is a hash of all that the body was made from, and `check` one of the body itself. `identity` is the
    lasting name of a content: an image has the same whatever stands beside it, and a row keeps it when columns come
    and go. `key` is a hash of the path or id, or 0.
    """

    shards: list[Shard]
    shard: np.ndarray
    split: np.ndarray
    content: np.ndarray
    identity: np.ndarray
    key: np.ndarray
    label: np.ndarray
    offset: np.ndarray
    length: np.ndarray
    check: np.ndarray

    def __len__(self) -> int:
        return len(self.shard)

    def shard_starts(self) -> np.ndarray:
        """Where each shard's records start, and where the last one's end."""
        return np.searchsorted(self.shard, np.arange(len(self.shards) + 1, dtype=self.shard.dtype))


def load_records(folder: Folder, manifest: Manifest | None, despite_damage: bool = False) -> Records:
    """The records of a version, or none. With `despite_damage`, those of a damaged index have zeros for hashes."""
    return load_shards(folder, _placed(manifest), despite_damage)


def load_shards(folder: Folder, placed: Sequence[tuple[int, Shard]], despite_damage: bool = False) -> Records:
    """The records of some shards, each of which comes with its split."""

    def index_of(number: int) -> pa.Table | None:
        shard = placed[number][1]
        try:
            return checked_index(folder, shard, _COLUMNS)
        except DamageError:
            if not despite_damage:
                raise
            log.warning("The index of %s is damaged, so its records get their splits afresh.", shard.path)
            return None

    return _records(folder, placed, [shard.records for _, shard in placed], index_of)


def load_some_records(
    folder: Folder, manifest: Manifest, is_wanted: Callable[[pa.Table], np.ndarray], firsts: Sequence[int]
) -> Records:
    """The records whose row of the index `is_wanted`, and each shard's `firsts`."""
    placed = _placed(manifest)

    def some_of(number: int) -> pa.Table:
        index = checked_index(folder, placed[number][1], _COLUMNS)
        wanted = is_wanted(index)
        wanted[: firsts[number]] = True
        return index.take(np.flatnonzero(wanted))

    indexes = on_each_file(folder, some_of, range(len(placed)), manifest.count())
    return _records(folder, placed, list(map(len, indexes)), indexes.__getitem__)


def _placed(manifest: Manifest | None) -> list[tuple[int, Shard]]:
    splits = manifest.splits if manifest else {}
    return [(at, shard) for at, split in enumerate(ALL_SPLITS) for shard in splits.get(split, ())]


def _records(
    folder: Folder, placed: Sequence[tuple[int, Shard]], counts: list[int], index_of: Callable[[int], pa.Table | None]
) -> Records:
    starts, total = offsets_of(np.array(counts, np.int64)), sum(counts)
    content = np.zeros((total, 2), np.uint64)
    key = np.zeros(total, np.uint64)
    label, offset, length = np.zeros(total, np.float64), np.zeros(total, np.uint32), np.zeros(total, np.int32)
    identities: list[tuple[slice, np.ndarray]] = []
    checks: list[tuple[slice, np.ndarray]] = []

    def fill(number: int) -> None:
        rows, index = slice(starts[number], starts[number + 1]), index_of(number)
        if index is None:
            return
        sizes = index["length"].to_numpy()
        offset[rows] = index["offset"].to_numpy() + HEADER + sizes - size_inside(sizes)
        length[rows] = index["body_length"].to_numpy()
        content[rows] = contents_in(index)
        if not np.array_equal(index["check"].to_numpy(), content[rows, 1]):  # As it is for rows and raw images.
            checks.append((rows, index["check"].to_numpy()))
        if index["key"].null_count == 0:
            key[rows] = index["key"].to_numpy()
        if index["label"].null_count == 0:
            label[rows] = index["label"].to_numpy()
        if "identity" in index.column_names:  # An index has none if they are all the first half of the content.
            identities.append((rows, index["identity"].to_numpy()))

    on_each_file(folder, fill, range(len(placed)), total)
    return Records(
        shards=[shard for _, shard in placed],
        shard=np.repeat(np.arange(len(placed), dtype=np.int32), counts),
        split=np.repeat(np.array([split for split, _ in placed], np.int8), counts),
        content=content,
        identity=_overlaid(content[:, 0], identities),
        key=key,
        label=label,
        offset=offset,
        length=length,
        check=_overlaid(content[:, 1], checks),
    )


def _overlaid(usual: np.ndarray, exceptions: list[tuple[slice, np.ndarray]]) -> np.ndarray:
    """The usual values, but for some stretches. Without any, they take no memory of their own."""
    values = usual.copy() if exceptions else usual
    for rows, others in exceptions:
        values[rows] = others
    return values


def sources_of(folder: Folder, records: Records, rows: np.ndarray) -> pa.Array:
    """The file that each of some records, in their stored order, was in when its shard was written."""
    starts = records.shard_starts()

    def in_shard(number: int) -> pa.Array:
        sources = whole(checked_index(folder, records.shards[number], ["source"])["source"]).cast(pa.large_string())
        return sources.take(rows[records.shard[rows] == number] - starts[number])

    return pa.concat_arrays(on_each_file(folder, in_shard, np.unique(records.shard[rows]).tolist(), len(records)))
