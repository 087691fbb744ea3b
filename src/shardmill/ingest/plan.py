"""Cut a draft into shards: old ones that stay, and units of work that write new ones."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardmill.errors import StaleError
from shardmill.ingest.draft import Draft
from shardmill.ingest.scan import to_ipc
from shardmill.ingest.write import Unit
from shardmill.records.grouping import ContentSet, stable_order, where
from shardmill.records.hashes import checksum, key_of, mixed
from shardmill.records.index import content_column
from shardmill.schema.settings import Config
from shardmill.schema.splits import SPLITS
from shardmill.sources.parts import Parts
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Shard
from shardmill.versions.match import Records

_SMALL = 0.25  # Of shards.target_mb.
_MOST_SMALL, _SMALL_LEFT = 16, 8
_FIRST_SHARDS, _RECORD_OVERHEAD = 4, 40


@dataclass(frozen=True)
class Planner:
    """`old_bodies` is the contents whose bodies can be copied, and `old_order` the record that each is in."""

    draft: Draft
    parts: Parts
    old: Records
    old_bodies: ContentSet
    old_order: np.ndarray
    config: Config
    version: int
    folder: Folder
    scratch: Folder

    def plan(self) -> dict[str, list[Shard | Unit]]:
        names = self.parts.names()
        return {
            SPLITS[split]: [
                entry if isinstance(entry, Shard) else self._unit(*entry, names) for entry in self._shards(split)
            ]
            for split in range(len(SPLITS))
        }

    def _shards(self, split: int) -> Iterator[Shard | tuple[np.ndarray, int]]:
        """Shards that stay, and the items and cohort of each that must be written."""
        draft, old = self.draft, self.old
        rows = where(draft.splits == split)
        stays = np.zeros(len(rows), bool)
        if len(old) and not draft.afresh:
            stays = (draft.matched[rows] >= 0) & (old.split[draft.matched[rows]] == split)
        new, rows = [rows[~stays]], rows[stays]
        rows = rows[np.argsort(draft.matched[rows])]
        numbers, starts = np.unique(old.shard[draft.matched[rows]], return_index=True)
        merged = self._to_merge(numbers.tolist()) if len(new[0]) else set()
        for number, members in zip(numbers.tolist(), np.split(rows, starts[1:]), strict=False):
            shard = old.shards[number]
            if number in merged:
                new.append(members)
            elif len(members) == shard.records and draft.kept[members].all():
                yield shard
            else:
                yield members, shard.cohort
        least = _FIRST_SHARDS if split == 0 and not len(rows) else 1
        for members in self._cut(np.sort(np.concatenate(new)), least):
            yield members, self.version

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
        ends = np.cumsum(lengths + _RECORD_OVERHEAD, dtype=np.int64)
        count = max(math.ceil(ends[-1] / (self.config.shards.target_mb * 2**20)), min(least, len(rows) // 8))
        for members in np.split(
            rows, np.unique(np.searchsorted(ends, np.arange(1, count) * ends[-1] // count, "right"))
        ):
            if len(members):
                yield members[stable_order(mixed(ranks[members]))]

    def _donors(self, rows: np.ndarray) -> np.ndarray:
        """The old record that each item's body is copied from, or -1 if it is in a spool."""
        found = self.old_bodies.find(self.draft.items.content[rows]) if len(self.old_order) else np.full(len(rows), -1)
        if (self.draft.items.spool[rows][found < 0] < 0).any():
            raise StaleError("A working file was cleared.")
        if not len(self.old_order):
            return found
        # Its own record is the best donor, since the unit then reads a single shard.
        own = self.draft.matched[rows]
        same = (own >= 0) & (self.old.content[own] == self.draft.items.content[rows]).all(axis=1)
        return np.where(found < 0, -1, np.where(same, own, self.old_order[found]))

    def _bodies(self, rows: np.ndarray, column: str, donors: np.ndarray | None = None) -> np.ndarray:
        donors = self._donors(rows) if donors is None else donors
        values = getattr(self.draft.items, column)[rows]
        values[donors >= 0] = getattr(self.old, column)[donors[donors >= 0]]
        return values

    def _unit(self, rows: np.ndarray, cohort: int, names: pa.Array) -> Unit:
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
                "label": labels.target.index_column(labels.values[rows]),
                "body_length": self._bodies(rows, "length", donors),
                "check": self._bodies(rows, "check", donors),
            }
        )
        key = key_of(checksum(to_ipc(table)), self.draft.layout)  # Where the bodies lie is no part of the result.
        table = table.append_column("file", [file_codes]).append_column("at", [self._bodies(rows, "offset", donors)])
        self.scratch.write(f"plans/{key}.bin", to_ipc(table), durable=False)
        spools = tuple(items.spools[file] for file in used.tolist() if file < len(items.spools))
        shards = tuple(self.old.shards[file - len(items.spools)] for file in used.tolist()[len(spools) :])
        return Unit(key, self.folder, self.scratch, spools, shards, self.draft.layout, cohort, int((donors < 0).sum()))


def _compacted(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.unique` with its inverse, for small numbers, without a sort."""
    present = np.bincount(numbers) > 0
    return np.flatnonzero(present), (np.cumsum(present, dtype=np.int32) - 1)[numbers]
