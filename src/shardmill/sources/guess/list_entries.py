"""Write the entries for tables that name files: which column is the label, and which tables share an entry."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shardmill.schema.names import column_named
from shardmill.schema.recipe import Entry
from shardmill.schema.splits import NO_SPLIT, TEST
from shardmill.sources.columns.texts import coded
from shardmill.sources.files.kinds import is_submission, kind_of
from shardmill.sources.files.paths import splits_by_name
from shardmill.sources.files.patterns import escaped
from shardmill.sources.files.selection import SKIP
from shardmill.sources.guess.census import Census, Group, Guess
from shardmill.sources.guess.covering import cover_tables
from shardmill.sources.guess.keyed import KeyedTable, KeyedTables
from shardmill.sources.guess.labels import LabelChoice, choose_label, columns_with_roles
from shardmill.sources.guess.list_search import LIST_KINDS, TRIED
from shardmill.sources.parts import some_of

_OF_SPLITS = re.compile(r"(partition|split|fold)s?\.\w+$", re.IGNORECASE)
_MOST_COMPARED = 100


class Lists:
    """One source's tables, and the choices that are made for them."""

    def __init__(self, census: Census, finder: KeyedTables, reader: str, tables: list[KeyedTable]) -> None:
        self.census, self.finder, self.reader, self.tables = census, finder, reader, tables
        names = [table.file.name for table in tables]
        self.splits = splits_by_name(names, census.config.source.splits, census.listing.single)
        self.doubts: list[str] = []
        self.skips: list[str] = []
        self.labels: dict[KeyedTable, str | None] = {}
        """Each table's column of labels."""
        self.drops: dict[KeyedTable, list[str]] = {}
        self.choice = self._choose_label()

    @property
    def where(self) -> str:
        """How a message names them."""
        return some_of([table.file.name for table in self.tables])

    def split_of(self, table: KeyedTable) -> int:
        """The split that a table's name gives."""
        return self.splits[table.file.name]

    def named(self, table: KeyedTable) -> np.ndarray:
        """The items that a table names."""
        items = self.finder.whole(table)[1]
        return items[items >= 0]

    def others(self, table: KeyedTable) -> dict[str, list[str]]:
        """The columns besides the key and the row numbers that pandas writes under no name."""
        numbers = "column_0" if table.headed and table.columns[0] == "column_0" != table.key else None
        return {name: cells for name, cells in table.sample.items() if name not in (table.key, numbers)}

    def _choose_label(self) -> LabelChoice:
        """Tables with a header choose together. One without has only its own column."""
        census, headed = self.census, [table for table in self.tables if table.headed]
        columns: dict[str, list[str]] = {}
        for table in headed[:TRIED]:
            for name, cells in self.others(table).items():
                columns.setdefault(name, []).extend(cells)
        columns = {name: cells for name, cells in columns.items() if any(cells) or name.lower() == "label"}
        declared = [name for table in headed[:1] for name in self.finder.whole(table)[0].classes]
        in_test = [name for table in headed if self.splits[table.file.name] == TEST for name in self.others(table)]
        choice = choose_label(census, columns, declared, in_test)
        for table in self.tables:
            own = choice if table.headed else choose_label(census, self.others(table))
            of_splits = not table.headed and _OF_SPLITS.search(table.file.name)
            if of_splits and not headed and own.label and not own.named:
                self.splits[table.file.name] = NO_SPLIT
                self.doubts.append(
                    f"By its name, {table.file.name} gives splits. The draft stores what it says as a column, and no "
                    "label. To split by it, write train, validation or test there, and name it in split.column."
                )
            of_splits = of_splits if headed or not own.named else None
            self.labels[table] = None if of_splits else column_named(own.label, table.columns)
            if not table.headed and not of_splits and not (choice.label or choice.candidates or choice.captions):
                choice = own
        return choice

    def joined(self, files: Entry, items: Sequence[Group]) -> Guess:
        """The guess in which the tables are joined to these files."""
        guess = Guess([files, *self.entries(self.reader)], self.settled_label(), items, doubts=self.doubts)
        guess.passed_over |= {table.file.name for table in self.tables}
        named = np.zeros(len(self.finder.files), bool)
        for table in self.tables:
            named[self.named(table)] = True
        for file in self.finder.candidates(("table",)) if not named.all() else ():
            if is_submission(file.path) and (asking := self.finder.table_in(file)) and asking.entry.reader == "table":
                keys = {"as": "submission", "files": escaped(file.name), "on": {asking.key: self.reader}}
                guess.entries.append(asking.entry.changed(**keys))
        guess.entries += [Entry.of(SKIP, self.skips)] if self.skips else []
        return guess

    def settled_label(self) -> str | None:
        """The name that the label has in the recipe."""
        headed = [label for table, label in self.labels.items() if label and table.headed]
        if not any(self.labels.values()) or self.census.config.source.task == "multilabel":
            return self.choice.label if self.choice.named else None
        if self.choice.label == "label":
            return "label"
        return headed[0] if headed else self.census.surveyor.label or "label"

    def entries(self, file: str | None) -> list[Entry]:
        """An entry for each stack of tables. Their keys are joined to `file`, if it is given."""
        every, entries = self.census.probes(self.census.of_kind(*LIST_KINDS)), []
        for stack in self._stacks(file):
            own = {table.file.name: self.split_of(table) for table in stack.tables}
            others = [path for path in every if path not in own and not is_submission(path)]
            wide = kind_of(stack.tables[0].file.path) == "table"
            patterns = ["*"] if self.census.listing.single else cover_tables(stack.entry.reader, own, others, wide)
            many = bool(file) and self._names_a_file_twice(stack)
            entries.append(stack.entry.changed(files=patterns[0] if len(patterns) == 1 else patterns, many=many))
        return entries

    def _names_a_file_twice(self, stack: "_Stack") -> bool:
        of_one_split = len(set(map(self.split_of, stack.tables))) == 1
        overlap = sum(len(self.named(table)) for table in stack.tables) > stack.taken.sum()
        return any(map(self.finder.repeats, stack.tables)) or bool(of_one_split and overlap)

    def _precedence(self, table: KeyedTable) -> tuple[bool, list[str], int]:
        """A table's sort key. Tables with labels go first, and all those of fold 1 before any of fold 2."""
        return not self.labels[table], re.findall(r"\d+", table.file.name), self.split_of(table)

    def _stacks(self, file: str | None) -> list["_Stack"]:
        """Tables that are written alike and name other files are stacked."""
        stacks: list[_Stack] = []
        labelled = np.zeros(len(self.finder.files), bool)
        for table in sorted(self.tables, key=self._precedence):
            entry, named = self._entry(table, file), self.named(table) if file else np.empty(0, int)
            if not self.labels[table] and labelled.any() and np.isin(np.flatnonzero(labelled), named).all():
                self.splits[table.file.name] = NO_SPLIT  # A table about every item, such as eval_scores.csv.
            if file and any(self._contradicts(table, other) for stack in stacks for other in stack.tables):
                continue
            labelled[named] |= bool(self.labels[table])
            stack = next((stack for stack in stacks if stack.takes(entry, named)), None)
            if stack is None:
                stacks.append(stack := _Stack(entry, [], np.zeros(len(labelled), bool)))
            stack.tables.append(table)
            stack.taken[named] = True
        return stacks

    def _entry(self, table: KeyedTable, file: str | None) -> Entry:
        """The entry for one table, with names for its key, its label and its captions if it has none of its own."""
        label, wanted, entry = self.labels[table], self.settled_label(), table.entry
        names = {name: name for name in table.columns}
        if label and wanted and label != wanted and column_named(wanted, table.columns) != label:
            names[label] = wanted
        if not table.headed:
            captions = choose_label(self.census, self.others(table)).captions
            names |= {table.key: file or "file"} | ({captions[0]: "text"} if captions and captions[0] != label else {})
        if entry.line:
            entry = entry.changed(
                line=re.sub(r"\{(\w+)", lambda field: "{" + names.get(field[1], field[1]), entry.line)
            )
        elif entry.reader == "table" and list(names) != list(names.values()):
            entry = entry.changed(columns=list(names.values()), **({"header": True} if table.headed else {}))
        drop = [
            *self.drops.get(table, ()),
            *(name for name in table.columns if name not in (table.key, *self.others(table))),
        ]
        earlier = self.census.surveyor.earlier
        if earlier and not earlier.recipe and not self.census.surveyor.earlier_reading.columns:
            roles = columns_with_roles(self.census, table.columns)
            drop += [
                name for name in self.others(table) if name != label and name not in roles and name.lower() != "split"
            ]
        entry = entry.changed(drop=list(dict.fromkeys(names[name] for name in drop)))
        return entry.changed(on={names[table.key]: file}) if file and names[table.key] != file else entry

    def _contradicts(self, table: KeyedTable, other: KeyedTable) -> bool:
        """Whether two tables say different things of many files, as two versions or two folds do. That is a doubt."""
        if len(self.tables) > _MOST_COMPARED:
            return False
        (rows, items), (their_rows, theirs) = self.finder.whole(table), self.finder.whole(other)
        shared, here, there = np.intersect1d(items, theirs, return_indices=True)
        here, there = here[shared >= 0], there[shared >= 0]
        splits = {self.splits[table.file.name], self.splits[other.file.name]}
        if len(here) <= max(2, min(len(items), len(theirs)) / 10):
            return False
        cause = "put the same files in different splits" if NO_SPLIT not in splits and len(splits) > 1 else None
        if (label := self.labels[table]) and (their_label := self.labels[other]):
            codes, texts = coded(rows.columns[label])
            their_codes, their_texts = coded(their_rows.columns[their_label])
            if any(texts[a] != their_texts[b] for a, b in zip(codes[here], their_codes[there], strict=True)):
                cause = "both label the same files, and differ"
        if cause:
            self.doubts.append(
                f"{other.file.name} and {table.file.name} {cause}. The draft leaves {table.file.name} out. "
                "source.labels may name the tables to read."
            )
        return bool(cause)


class _Stack(NamedTuple):
    """Tables that share an entry, and the items that they name."""

    entry: Entry
    tables: list[KeyedTable]
    taken: np.ndarray

    def takes(self, entry: Entry, named: np.ndarray) -> bool:
        return entry == self.entry and bool(self.taken[named].sum() <= min(len(named), self.taken.sum()) / 2)
