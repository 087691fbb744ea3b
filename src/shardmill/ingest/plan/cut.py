"""Cut an outline into shards: old ones that stay, and jobs that write new ones."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.errors import StaleError
from shardmill.ingest.plan.outline import Outline
from shardmill.ingest.plan.shard_job import ShardJob
from shardmill.ingest.read.items import Spool
from shardmill.ingest.read.scan import Scan
from shardmill.records.arrays import to_ipc
from shardmill.records.checksums import checksum, key_of
from shardmill.records.grouping import find_contents, stable_order, where
from shardmill.records.hashes import mixed
from shardmill.records.index import content_column
from shardmill.records.stretches import computed, differing, each_stretch, in_threads, index_type, picked
from shardmill.schema.features import Layout
from shardmill.schema.settings import Config
from shardmill.schema.splits import ALL_SPLITS, SPLITS
from shardmill.storage.manifest import Shard

_SMALL = 0.25  # Of shards.target_mb.
_MOST_SMALL, _SMALL_LEFT = 16, 8
_FIRST_SHARDS, _RECORD_OVERHEAD = 4, 40
_MOST_READS = 1024
_MOST_SPREAD = 16  # Edits lie all over the spools. It would cost more to copy what lies between them than to seek.


class _NewShard(NamedTuple):
    """The items of a shard that must be written, in their order, and the version in which they were shuffled."""

    rows: np.ndarray
    cohort: int


class ShardCutter:
    """Keeps the last version's shards where it can, and cuts the rest of an outline into new ones."""

    def __init__(self, scan: Scan, outline: Outline) -> None:
        self.scan, self.outline, self.old, self.config = scan, outline, scan.old, scan.config
        self.version = scan.parent.version + 1 if scan.parent else 1
        self._donors = _donors(scan, outline)

    def cut(self) -> dict[str, list[Shard | ShardJob]]:
        """Each split's shards, in order: those that stay, and a job for each that must be written."""
        part_names, splits = self.scan.survey.parts.names(), {}
        stays, members = self._staying()
        for number, split in enumerate(ALL_SPLITS):
            shards = list(
                self._shards(number, members.get(number, {}), where((self.outline.splits == number) & ~stays))
            )
            if shards or split in SPLITS:
                splits[split] = shards

        def entry(place: tuple[str, int]) -> Shard | ShardJob:
            split, at = place
            shard, name = splits[split][at], f"{split} {at + 1}/{len(splits[split])}"
            return (
                shard
                if isinstance(shard, Shard)
                else self._job(name, shard, self.outline.layout.in_split(split), part_names)
            )

        places = [(split, at) for split in splits for at in range(len(splits[split]))]
        entries = iter(in_threads(entry, places, len(stays)))
        return {split: [next(entries) for _ in shards] for split, shards in splits.items()}

    def sample(self, rows: np.ndarray) -> ShardJob:
        """A job for just these items, by which their bodies can be looked at."""
        return self._job("sample", _NewShard(rows, self.version), self.outline.layout, self.scan.survey.parts.names())

    def _staying(self) -> tuple[np.ndarray, dict[int, dict[int, np.ndarray]]]:
        """Which items stay in their split. And for each split, the items of each of its old shards, in their order."""
        outline, old, matched = self.outline, self.old, self.outline.matching.matched
        if outline.afresh or not len(old):
            return np.zeros(len(matched), bool), {}
        stays = (matched >= 0) & ~differing(old.split, matched, outline.splits)
        item_of_record = np.full(len(old), -1, index_type(len(matched)))

        def place(some: slice) -> None:
            rows = np.flatnonzero(stays[some]) + some.start
            item_of_record[matched[rows]] = rows

        each_stretch(len(matched), place)
        members: dict[int, dict[int, np.ndarray]] = {}
        starts = old.shard_starts()
        for number, rows in enumerate(np.split(item_of_record, starts[1:-1])):
            if (there := rows >= 0).any():
                members.setdefault(int(old.split[starts[number]]), {})[number] = rows if there.all() else rows[there]
        return stays, members

    def _shards(self, split: int, members: dict[int, np.ndarray], new: np.ndarray) -> Iterator[Shard | _NewShard]:
        """Shards that stay, and the items and cohort of each that must be written."""
        numbers, held = list(members), np.diff(self.old.shard_starts())
        small = shards_to_merge([self.old.shards[number] for number in numbers], self.config) if len(new) else []
        merged = {numbers[at] for at in small}
        for number, rows in members.items():
            shard = self.old.shards[number]
            if number not in merged:
                is_whole = len(rows) == held[number] and self.outline.kept.take(rows).all()
                yield shard if is_whole else _NewShard(rows, shard.cohort)
        if merged:
            new = np.sort(np.concatenate([new, *(members[number] for number in merged)]))
        for rows in self._cut(new, least=_FIRST_SHARDS if split == 0 and not members else 1):
            yield _NewShard(rows, self.version)

    def _cut(self, rows: np.ndarray, least: int) -> list[np.ndarray]:
        """Equal stretches of the seeded order. Each is shuffled again, since the splits were cut along that order."""
        if not len(rows):
            return []
        ranks = self.outline.items.rank
        rows = picked(rows, stable_order(picked(ranks, rows)))
        ends = computed(len(rows), np.int64, lambda some: self._record_sizes(rows[some]))
        np.cumsum(ends, out=ends)
        count = max(math.ceil(ends[-1] / (self.config.shards.target_mb * 2**20)), min(least, len(rows) // 8))
        edges = np.unique(np.searchsorted(ends, np.arange(1, count) * ends[-1] // count, "right"))

        def shuffled(members: np.ndarray) -> np.ndarray:
            return members.take(stable_order(mixed(ranks.take(members))))

        return in_threads(shuffled, [members for members in np.split(rows, edges) if len(members)], len(rows))

    def _record_sizes(self, rows: np.ndarray) -> np.ndarray:
        sizes = self._bodies(rows, "length") + _RECORD_OVERHEAD
        return sizes + self.outline.items.annotation_length[rows] if self.outline.layout.annotation else sizes

    def _bodies(self, rows: np.ndarray, column: str) -> np.ndarray:
        """One fact about these items' bodies, as they lie in a spool or in their donors."""
        values, donors = getattr(self.outline.items, column)[rows], self._donors[rows]
        values[donors >= 0] = getattr(self.old, column)[donors[donors >= 0]]
        return values

    def _job(self, name: str, shard: _NewShard, layout: Layout, names: pa.Array) -> ShardJob:
        """Write the shard's plan to the scratch folder: a row for each record, with where its body lies."""
        rows = shard.rows.astype(np.intp)
        items, labels, donors = self.outline.items, self.outline.labels, self._donors[rows]
        contents = items.content.take(rows, axis=0)
        files = items.spool[rows].astype(np.int32)
        files[donors >= 0] = len(items.spools) + self.old.shard[donors[donors >= 0]]
        used, file_codes = _compacted(files)
        parts, part_codes = _compacted(items.part[rows])
        table = pa.table(
            {
                # A file's parts share its name. Given a name twice, the Parquet writer stores bytes that it never set.
                "source": names.take(parts).dictionary_encode().take(part_codes),
                "position": items.position[rows].astype(np.int64),
                "content": content_column(contents),
                "key": items.key[rows] if len(items.key) else pa.nulls(len(rows), pa.uint64()),
                **(labels.index_columns(rows) if layout.task else {"label": pa.nulls(len(rows), pa.int64())}),
                "body_length": self._bodies(rows, "length"),
                "check": self._bodies(rows, "check"),
            }
        )
        if (self.outline.identity[rows] != contents[:, 0]).any():
            table = table.append_column("identity", [self.outline.identity[rows]])
        index_rows = to_ipc(table)
        places = pa.table({"file": file_codes, "at": self._bodies(rows, "offset")})
        annotation_files: tuple[str, ...] = ()
        if layout.annotation:
            places, annotation_files = self._with_annotations(places, rows)
        spools = tuple(items.spools[file] for file in used.tolist() if file < len(items.spools))
        shards = tuple(self.old.shards[file - len(items.spools)] for file in used.tolist()[len(spools) :])
        job = ShardJob(
            name=name,
            key=key_of(checksum(index_rows), layout),  # Where the bodies lie is no part of the result.
            folder=self.scan.dataset.folder,
            scratch=self.scan.scratch,
            spools=spools,
            donors=shards,
            annotation_files=annotation_files,
            layout=layout,
            cohort=shard.cohort,
            new_records=int((donors < 0).sum()),
            workers=self.config.ingest.workers,
            stretches=_stretches(places, table["body_length"], spools),
        )
        self.scan.scratch.write(job.plan_path, index_rows, to_ipc(places), durable=False)
        return job

    def _with_annotations(self, places: pa.Table, rows: np.ndarray) -> tuple[pa.Table, tuple[str, ...]]:
        """The places with where each record's annotation lies, and the files that it then counts."""
        items = self.outline.items
        used, codes = _compacted(items.annotation_file[rows])
        places = places.append_column("annotation_file", [codes])
        for name in ("annotation_offset", "annotation_length", "annotation_check"):
            places = places.append_column(name, [getattr(items, name)[rows]])
        return places, tuple(items.annotation_files[file] for file in used.tolist())


def shards_to_merge(shards: Sequence[Shard], config: Config) -> list[int]:
    """Which of a split's shards join its new records. Once many small ones have built up, the smallest do."""
    limit = config.shards.target_mb * 2**20 * _SMALL
    small = sorted((at for at, shard in enumerate(shards) if shard.size < limit), key=lambda at: shards[at].size)
    return small[:-_SMALL_LEFT] if len(small) >= _MOST_SMALL else []


def _donors(scan: Scan, outline: Outline) -> np.ndarray:
    """The old record that each item's body is copied from, or -1 if it is in a spool."""
    items = outline.items
    donors = np.broadcast_to(np.int8(-1), len(items))
    if len(scan.reusable):
        donors = outline.matching.matched.copy()  # Its own record is the best donor: the job then reads a single shard.
        rows = where(~outline.kept)
        rows = rows[(donors[rows] < 0) | differing(scan.reusable, donors[rows], items.content[rows])]
        donors[rows] = find_contents(scan.reusable, items.content[rows])
    if ((donors < 0) & (items.spool < 0)).any():
        raise StaleError("A working file was cleared.")
    return donors


def _stretches(places: pa.Table, sizes: pa.ChunkedArray, spools: tuple[Spool, ...]) -> np.ndarray | None:
    """Where the shard's bodies start and end in each spool, if fetching them from there would take too many reads."""
    if len(spools) <= _MOST_READS or any(spool.slab for spool in spools):
        return None
    files, starts, lengths = (column.to_numpy().astype(np.int64) for column in (places["file"], places["at"], sizes))
    firsts, lasts = np.full(files.max() + 1, starts.max()), np.zeros(files.max() + 1, np.int64)
    np.minimum.at(firsts, files, starts)
    np.maximum.at(lasts, files, starts + lengths)
    stretches = np.stack([firsts, lasts], axis=1)[: len(spools)]
    return stretches if np.diff(stretches).sum() <= _MOST_SPREAD * lengths[files < len(spools)].sum() else None


def _compacted(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique` with its inverse, for small numbers, without a sort."""
    present = np.bincount(numbers) > 0
    return np.flatnonzero(present), (np.cumsum(present, dtype=np.int32) - 1)[numbers]
