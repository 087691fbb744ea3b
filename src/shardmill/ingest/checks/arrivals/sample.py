"""The items that have arrived, file by file, and a fair sample of the last version to hold them against."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.ingest.match.cells import as_one_table, cells_of_items, cells_of_records
from shardmill.ingest.match.recognise import Recognition
from shardmill.ingest.read.items import Items
from shardmill.ingest.read.scan import Scan
from shardmill.records.arrays import offsets_of
from shardmill.schema.splits import UNLABELLED
from shardmill.sources.parts import some_of
from shardmill.storage.manifest import Change, Manifest
from shardmill.targets.base import Labels

_MOST_ROWS, _MOST_BYTES = 3000, 8 << 20
_MEASURED = 1000  # The first records, whose sizes tell how many fit into those bytes.
_MOST_PARTS, _ROWS_OF_A_PART = 500, 40
_SPELLING = {"types", "nulls", "decimal", "day_first", "encoding", "delimiter", "header", "skip_lines"}


class Sample(NamedTuple):
    """Some rows with their values, among them a `label` that is a number. Rows of one `lot` came together."""

    rows: np.ndarray
    table: pa.Table
    lot: np.ndarray


def places_by_lot(lots: np.ndarray) -> list[np.ndarray]:
    """The places of each lot's rows."""
    order = np.argsort(lots, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(lots[order])) + 1)


@dataclass(frozen=True)
class Arrivals:
    """The source's items beside the last version. `own` has the splits that the source gives them.

    `ended` gathers the accepted changes that these arrivals no longer show.
    """

    scan: Scan
    parent: Manifest
    items: Items
    labels: Labels
    own: np.ndarray
    known: Recognition
    ended: list[Change] = field(default_factory=list)

    @cached_property
    def is_read_anew(self) -> bool:
        """Whether the user has had the source read another way, so that old rows have new values on purpose."""
        was, now = (one.source.model_dump(include=_SPELLING) for one in (self.parent.settings, self.scan.config))
        transforms = {one and one.code for one in (self.parent.reading.transform, self.scan.survey.reading.transform)}
        return was != now or len(transforms) > 1 or self.scan.has_new_recipe

    @cached_property
    def rows(self) -> np.ndarray:
        """The labelled items that are added or edited."""
        arrived = self.known.matching.matched < 0
        if not self.is_read_anew:
            arrived |= self.known.matching.changed
            arrived[self.known.relinked] = True
        return np.flatnonzero(arrived & (self.own != UNLABELLED))

    def files(self, rows: np.ndarray) -> list[str]:
        """The files that some items come from."""
        parts = self.scan.survey.parts.take(np.unique(self.items.part[rows]))
        return list(dict.fromkeys(parts.names().to_pylist()))

    def named(self, rows: np.ndarray) -> str:
        """The first few of them, for a message."""
        return some_of(self.files(rows), 5)

    def new_sample(self) -> Sample:
        """Some arrivals of each part. Its added rows are one lot, and its edited ones another."""
        rows = self.rows
        lots = self._part_of(rows) * 2 + (self.known.matching.matched[rows] >= 0)
        each = places_by_lot(lots)
        each = [each[at] for at in _spread(len(each), _MOST_PARTS)]
        most = max(_ROWS_OF_A_PART, self._most_rows // len(each))
        places = np.concatenate([some[_spread(len(some), most)] for some in each])
        return Sample(rows[places], self._values_of_items(rows[places]), lots[places])

    def old_sample(self) -> Sample | None:
        """The start of every shard, which is shuffled. A record's lot is its file today, or -1 if it is gone."""
        old, matched = self.scan.old, self.known.matching.matched
        wanted = _shares_of(np.array([shard.records for shard in old.shards]), self._most_rows)
        rows = np.concatenate(
            [np.arange(count) + start for count, start in zip(wanted, old.shard_starts(), strict=False)]
        )
        rows = rows[old.split[rows] != UNLABELLED]
        sampled = np.zeros(len(old) + 1, bool)  # The last place is that of -1.
        sampled[rows] = True
        items = np.flatnonzero(sampled[matched])
        if self.is_read_anew:
            return Sample(matched[items], self._values_of_items(items), self._part_of(items)) if len(items) else None
        lots = np.full(len(rows), -1)
        lots[np.searchsorted(rows, matched[items])] = self._part_of(items)
        return Sample(rows, self.values_of_records(rows), lots) if len(rows) else None

    def values_of_records(self, rows: np.ndarray) -> pa.Table:
        """Those of some records of the last version."""
        is_table = self.parent.layout.kind == "table"
        table = as_one_table(cells_of_records(self.scan, rows)) if is_table else pa.table({})
        return _with_label(table, self.scan.old.label[rows] if self.parent.layout.task == "regression" else None)

    def _values_of_items(self, rows: np.ndarray) -> pa.Table:
        is_table = self.scan.survey.layout.kind == "table"
        table = as_one_table(cells_of_items(self.scan, self.items, rows)) if is_table else pa.table({})
        return _with_label(table, self.labels.values[rows] if self.labels.target.task == "regression" else None)

    def _part_of(self, rows: np.ndarray) -> np.ndarray:
        """Where each item is a file, they all came together."""
        is_table = self.scan.survey.layout.kind == "table"
        return self.items.part[rows].astype(np.int64) if is_table else np.zeros(len(rows), np.int64)

    @property
    def _most_rows(self) -> int:
        return int(np.clip(_MOST_BYTES // max(1, self.scan.old.length[:_MEASURED].mean()), 100, _MOST_ROWS))


def head_counts(counts: np.ndarray) -> np.ndarray:
    """For shards with so many records, how many of each one's first may be looked at."""
    return np.maximum(_shares_of(counts, _MOST_ROWS), np.minimum(_MEASURED - offsets_of(counts)[:-1], counts))


def _shares_of(counts: np.ndarray, wanted: int) -> np.ndarray:
    return np.asarray(np.ceil(counts * min(1, wanted / counts.sum())), int)


def _with_label(table: pa.Table, labels: np.ndarray | None) -> pa.Table:
    columns = dict(zip(table.column_names, table.columns, strict=True))
    return table if labels is None else pa.table(columns | {"label": labels})


def _spread(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)
