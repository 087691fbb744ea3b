"""Put the rows of a join's tables together, as one table with a row for each item.

Each row of a table with labels is an item. A table without labels adds its columns and its split to the items that it
shares with those before it, as `train.txt` or `patients.csv` does beside `labels.csv`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.errors import ConfigError
from shardmill.schema.splits import NO_SPLIT
from shardmill.sources.joined.facts import Facts, as_texts, stacked
from shardmill.sources.parts import Part


class _Share(NamedTuple):
    """What one table gives: its row `rows[n]` speaks of the item `items[n]`."""

    table: Facts
    label: str | None
    items: list[int]
    rows: list[int]


@dataclass
class JoinedRows:
    """The items of a join. `tables` has the table that brought each, and `splits` the split that its tables give it."""

    files: list[Part] = field(default_factory=list)
    tables: list[Facts | None] = field(default_factory=list)
    splits: list[int] = field(default_factory=list)
    _shares: list[_Share] = field(default_factory=list)

    @classmethod
    def of(cls, tables: Sequence[Facts], labels: Sequence[str | None], merge: bool) -> "JoinedRows":
        """Join tables, each with its column of labels. Unless they `merge`, every row is an item of its own."""
        joined, items_of = cls(), dict[str, list[int]]()
        pairs = list(zip(tables, labels, strict=True))
        if merge:
            pairs.sort(key=lambda pair: (pair[1] is None, 0 if pair[1] else -len(pair[0].columns)))
        for table, label in pairs:
            adds_to_others = merge and (label is None or joined._repeats(table, label, items_of))
            share = joined._add(table, label, items_of if adds_to_others else {})
            for item in share.items if merge else ():
                if joined.tables[item] is table:
                    items_of.setdefault(joined.files[item].path, []).append(item)
        return joined

    def __len__(self) -> int:
        return len(self.files)

    def append(self, file: Part, table: Facts | None = None) -> int:
        """Add an item, and return its position."""
        self.files.append(file)
        self.tables.append(table)
        self.splits.append(table.split if table else NO_SPLIT)
        return len(self.files) - 1

    def names(self) -> list[str]:
        """The columns that are neither a table's key nor its label."""
        names = (name for table, label, _, _ in self._shares for name in table.others if name != label)
        return list(dict.fromkeys(names))

    def column(self, name: str) -> pa.Array:
        """Each item's cell, from the first of its tables that has the column."""
        return self._gathered([(share, name) for share in self._shares if name in share.table.columns])

    def is_untyped(self, name: str) -> bool:
        """Whether a column's types are in the spelling of its cells."""
        return any(share.table.untyped for share in self._shares if name in share.table.columns)

    def labels(self) -> pa.Array:
        """Each item's cell in its table's column of labels."""
        return self._gathered([(share, share.label) for share in self._shares if share.label])

    def _gathered(self, columns: list[tuple[_Share, str]]) -> pa.Array:
        cells = stacked([share.table.columns[name] for share, name in columns])
        chosen, end = np.full(len(self), -1), len(cells)
        for share, name in reversed(columns):
            end -= len(share.table.columns[name])
            chosen[share.items] = np.array(share.rows, int) + end
        return cells.take(pa.array(chosen, mask=chosen < 0))

    def _add(self, table: Facts, label: str | None, shared: dict[str, list[int]]) -> _Share:
        share = _Share(table, label, [], [])
        # A table about every item, such as eval_scores.csv, marks out no split among them.
        about_all = bool(shared) and shared.keys() <= {file.path for file in table.files}
        if not about_all:
            self._check_one_split(table, shared)
        for row, file in enumerate(table.files):
            for item in shared.get(file.path) or [self.append(file, table)]:
                share.items.append(item)
                share.rows.append(row)
                if self.splits[item] == NO_SPLIT and not about_all:
                    self.splits[item] = table.split
        self._shares.append(share)
        return share

    def _check_one_split(self, table: Facts, shared: dict[str, list[int]]) -> None:
        """Lists of several folds, as train1.txt and test2.txt, put most of their files in two splits."""
        items = {item for file in table.files for item in shared.get(file.path, ())}
        for rival, label, theirs, _ in self._shares:
            clash = label is None and NO_SPLIT not in (rival.split, table.split) and rival.split != table.split
            if clash and len(items.intersection(theirs)) > max(2, min(len(table.files), len(theirs)) / 10):
                raise ConfigError(
                    f"{rival.name} and {table.name} put the same files in different splits. If they are of different "
                    'folds, name the lists of one in source.labels, with a glob such as "lists/*1.txt".'
                )

    def _repeats(self, table: Facts, label: str, items_of: dict[str, list[int]]) -> bool:
        """Whether a table labels files again as another did, as train.txt does beside all.txt.

        A few shared files are copies. Many, with other labels or in another split, are an error.
        """
        shared = [(row, items_of[file.path][0]) for row, file in enumerate(table.files) if file.path in items_of]
        rival = self.tables[shared[0][1]] if shared else None
        if rival is None or len(shared) <= max(2, min(len(table.files), len(rival.files)) / 2):
            return False
        own, theirs = table.texts(label), as_texts(self.labels())
        one_split = NO_SPLIT in (table.split, rival.split) or table.split == rival.split
        if one_split and all(own[row] == theirs[item] for row, item in shared):
            return True
        raise ConfigError(
            f"{rival.name} and {table.name} both label the same files, and differ in their labels or their split. "
            "Name the table to read in source.labels, or drop the other with source.exclude."
        )
