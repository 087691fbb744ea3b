"""Cut a draft into shards: old ones that stay, and jobs that write new ones."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.errors import StaleError
from shardmill.ingest.draft import Draft
from shardmill.ingest.scan import Scan
from shardmill.ingest.scratch import to_ipc
from shardmill.ingest.write import ShardJob
from shardmill.records.grouping import stable_order, where
from shardmill.records.hashes import checksum, key_of, mixed
from shardmill.records.index import content_column
from shardmill.schema.features import Layout
from shardmill.schema.splits import ALL_SPLITS, SPLITS
from shardmill.storage.manifest import Shard

_SMALL = 0.25  # Of shards.target_mb.
_MOST_SMALL, _SMALL_LEFT = 16, 8
_FIRST_SHARDS, _RECORD_OVERHEAD = 4, 40
_THREADS = 2  # Each holds a shard's plan in memory.


class _NewShard(NamedTuple):
    """The items of a shard that must be written, in their order, and the version in which they were shuffled."""

    rows: np.ndarray
    cohort: int


class ShardCutter:
    """Keeps the last version's shards where it can, and cuts the rest of a draft into new ones."""

    def __init__(self, scan: Scan, draft: Draft) -> None:
        self.scan, self.draft, self.old, self.config = scan, draft, scan.old, scan.config
        self.version = scan.parent.version + 1 if scan.parent else 1

    def cut(self) -> dict[str, list[Shard | ShardJob]]:
        """Each split's shards, in order: those that stay, and a job for each that must be written."""
        part_names, splits = self.scan.survey.parts.names(), {}
        for number, split in enumerate(ALL_SPLITS):
            shards = list(self._shards(number))
            if not shards and split not in SPLITS:
                continue
            layout = self.draft.layout.in_split(split)
            with ThreadPoolExecutor(_THREADS) as threads:
                entries = [
                    shard
                    if isinstance(shard, Shard)
                    else threads.submit(self._job, f"{split} {at}/{len(shards)}", shard, layout, part_names)
                    for at, shard in enumerate(shards, start=1)
                ]
            splits[split] = [entry if isinstance(entry, Shard) else entry.result() for entry in entries]
        return splits

    def sample(self, rows: np.ndarray) -> ShardJob:
        """A job for just these items, by which their bodies can be looked at."""
        return self._job("sample", _NewShard(rows, self.version), self.draft.layout, self.scan.survey.parts.names())

    def _shards(self, split: int) -> Iterator[Shard | _NewShard]:
        """Shards that stay, and the items and cohort of each that must be written."""
        draft, old = self.draft, self.old
        rows = where(draft.splits == split)
        stays = np.zeros(len(rows), bool)
        if len(old) and not draft.afresh:
            stays = (draft.matching.matched[rows] >= 0) & (old.split[draft.matching.matched[rows]] == split)
        new, rows = [rows[~stays]], rows[stays]
        item_of_record = np.full(len(old), -1, rows.dtype)
        item_of_record[draft.matching.matched[rows]] = rows
        rows, old_shards = item_of_record[item_of_record >= 0], old.shard[item_of_record >= 0]
        starts = np.flatnonzero(np.diff(old_shards, prepend=np.int32(-1)))
        numbers = old_shards[starts]
        merged = self._to_merge(numbers.tolist()) if len(new[0]) else set()
        for number, members in zip(numbers.tolist(), np.split(rows, starts[1:]), strict=False):
            shard = old.shards[number]
            if number in merged:
                new.append(members)
            elif len(members) == shard.records and draft.kept[members].all():
                yield shard
            else:
                yield _NewShard(members, shard.cohort)
        least = _FIRST_SHARDS if split == 0 and not len(rows) else 1
        for members in self._cut(np.sort(np.concatenate(new)), least):
            yield _NewShard(members, self.version)

    def _to_merge(self, numbers: list[int]) -> set[int]:
        """Once many small shards have built up, the smallest join the new records."""
        limit = self.config.shards.target_mb * 2**20 * _SMALL
        small = sorted((n for n in numbers if self.old.shards[n].size < limit), key=lambda n: self.old.shards[n].size)
        return set(small[:-_SMALL_LEFT]) if len(small) >= _MOST_SMALL else set()

    def _cut(self, rows: np.ndarray, least: int) -> Iterator[np.ndarray]:
        """Equal stretches of the seeded order. Each is shuffled again, since the splits were cut along that order."""
        if not len(rows):
            return
        ranks = self.draft.items.rank
        rows = rows[stable_order(ranks[rows])]
        lengths = np.concatenate(
            [self._bodies(some, "length") for some in np.array_split(rows, len(rows) // 2**18 + 1)]
        )
        if self.draft.layout.annotation:
            lengths += self.draft.items.annotation_length[rows]
        ends = np.cumsum(lengths + _RECORD_OVERHEAD, dtype=np.int64)
        count = max(math.ceil(ends[-1] / (self.config.shards.target_mb * 2**20)), min(least, len(rows) // 8))
        for members in np.split(
            rows, np.unique(np.searchsorted(ends, np.arange(1, count) * ends[-1] // count, "right"))
        ):
            if len(members):
                yield members[stable_order(mixed(ranks[members]))]

    def _donors(self, rows: np.ndarray) -> np.ndarray:
        """The old record that each item's body is copied from, or -1 if it is in a spool."""
        found = (
            self.scan.reusable.find(self.draft.items.content[rows])
            if len(self.scan.reusable_rows)
            else np.full(len(rows), -1)
        )
        if (self.draft.items.spool[rows][found < 0] < 0).any():
            raise StaleError("A working file was cleared.")
        if not len(self.scan.reusable_rows):
            return found
        # Its own record is the best donor, since the job then reads a single shard.
        own = self.draft.matching.matched[rows]
        same = (own >= 0) & (self.old.content[own] == self.draft.items.content[rows]).all(axis=1)
        return np.where(found < 0, -1, np.where(same, own, self.scan.reusable_rows[found]))

    def _bodies(self, rows: np.ndarray, column: str, donors: np.ndarray | None = None) -> np.ndarray:
        donors = self._donors(rows) if donors is None else donors
        values = getattr(self.draft.items, column)[rows]
        values[donors >= 0] = getattr(self.old, column)[donors[donors >= 0]]
        return values

    def _job(self, name: str, shard: _NewShard, layout: Layout, names: pa.Array) -> ShardJob:
        """Write the shard's plan to the scratch folder: a row for each record, with where its body lies."""
        rows = shard.rows
        items, labels, donors = self.draft.items, self.draft.labels, self._donors(rows)
        files = items.spool[rows].astype(np.int32)
        files[donors >= 0] = len(items.spools) + self.old.shard[donors[donors >= 0]]
        used, file_codes = _compacted(files)
        parts, part_codes = _compacted(items.part[rows])
        table = pa.table(
            {
                "source": pa.DictionaryArray.from_arrays(part_codes, names.take(parts)),
                "position": items.position[rows].astype(np.int64),
                "content": content_column(items.content[rows]),
                "key": items.key[rows] if len(items.key) else pa.nulls(len(rows), pa.uint64()),
                **(labels.index_columns(rows) if layout.task else {"label": pa.nulls(len(rows), pa.int64())}),
                "body_length": self._bodies(rows, "length", donors),
                "check": self._bodies(rows, "check", donors),
            }
        )
        if (self.draft.identity[rows] != items.content[rows, 0]).any():
            table = table.append_column("identity", [self.draft.identity[rows]])
        key = key_of(checksum(to_ipc(table)), layout)  # Where the bodies lie is no part of the result.
        table = table.append_column("file", [file_codes]).append_column("at", [self._bodies(rows, "offset", donors)])
        annotation_files: tuple[str, ...] = ()
        if layout.annotation:
            table, annotation_files = self._with_annotations(table, rows)
        self.scan.scratch.write(f"plans/{key}.bin", to_ipc(table), durable=False)
        spools = tuple(items.spools[file] for file in used.tolist() if file < len(items.spools))
        shards = tuple(self.old.shards[file - len(items.spools)] for file in used.tolist()[len(spools) :])
        return ShardJob(
            name=name,
            key=key,
            folder=self.scan.dataset.folder,
            scratch=self.scan.scratch,
            spools=spools,
            donors=shards,
            annotation_files=annotation_files,
            layout=layout,
            cohort=shard.cohort,
            new_records=int((donors < 0).sum()),
            workers=self.config.ingest.workers,
        )

    def _with_annotations(self, plan: pa.Table, rows: np.ndarray) -> tuple[pa.Table, tuple[str, ...]]:
        """The plan with where each record's annotation lies, and the files that it then counts."""
        items = self.draft.items
        used, codes = _compacted(items.annotation_file[rows])
        plan = plan.append_column("annotation_file", [codes])
        for name in ("annotation_offset", "annotation_length", "annotation_check"):
            plan = plan.append_column(name, [getattr(items, name)[rows]])
        return plan, tuple(items.annotation_files[file] for file in used.tolist())


def _compacted(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique` with its inverse, for small numbers, without a sort."""
    present = np.bincount(numbers) > 0
    return np.flatnonzero(present), (np.cumsum(present, dtype=np.int32) - 1)[numbers]
