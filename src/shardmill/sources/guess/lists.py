"""Files with tables that name them: for their labels, their splits, or more columns."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from shardmill.errors import ConfigError
from shardmill.schema.recipe import Entry
from shardmill.schema.splits import NO_SPLIT, TEST, TRAIN
from shardmill.sources.columns.split_columns import split_named
from shardmill.sources.columns.texts import coded
from shardmill.sources.guess.census import Census, Group, Guess
from shardmill.sources.guess.covering import cover_tables, splits_by_name
from shardmill.sources.guess.folders import files_entry, guess_folders, tree_of
from shardmill.sources.guess.keyed import KeyedTable, KeyedTables
from shardmill.sources.guess.labels import LabelChoice, choose_label, column_named, columns_with_roles, repeats_folders
from shardmill.sources.kinds import extension_of, is_answers, is_submission, kind_of
from shardmill.sources.listing import list_files
from shardmill.sources.named_files import file_at
from shardmill.sources.parts import Part, some_of
from shardmill.sources.paths import class_name, folder_of, nearest_split, words_in
from shardmill.sources.patterns import escaped
from shardmill.sources.selection import SKIP

_TABLE_KINDS = ("table", "text", "json")
_TRIED = 20
_OF_SPLITS = re.compile(r"(partition|split|fold)s?\.\w+$", re.IGNORECASE)
_SIDE = re.compile(r"\d+|left|right|source|target|(?<![a-z])[ab](?![a-z])", re.IGNORECASE)
_SPLIT_FOLDERS = ["**/{split}/**/*", "**/*"]


def guess_lists(census: Census, reader: str, items: Sequence[Group]) -> Guess | None:
    """The files joined to their tables, if there are any. With no `items`, the tables' keys must be paths."""
    finder = KeyedTables(census, items)
    tables = _find_tables(census, finder)
    if not tables and census.listing.single and census.format == "list":  # Its keys may be names of files below it.
        around = list_files(census.listing.folder.url(), census.config, census.listing.settle_seconds).files
        is_item = np.array([kind_of(file.path) not in (*_TABLE_KINDS, "note") for file in around], bool)
        finder = KeyedTables(census, around.where(is_item))
        tables = _find_tables(census, finder)
    if not tables:
        return None
    return _Lists(census, finder, reader, items, tables).guess()


def _find_tables(census: Census, finder: KeyedTables) -> list[KeyedTable]:
    """A source may have a million texts. So a few files with each extension are tried, and all if one is a table."""
    if census.labels_hint:
        return _named_tables(census, finder)
    by_extension: dict[str, list[Part]] = {}
    for file in finder.candidates(_TABLE_KINDS):
        if not is_submission(file.path) and (
            len(finder.files) or extension_of(file.path) in ("txt", "csv", "tsv", "lst", "list") or census.format
        ):
            by_extension.setdefault(extension_of(file.path), []).append(file)
    tables: list[KeyedTable] = []
    for files in by_extension.values():
        first = list(filter(None, map(finder.table_in, files[:_TRIED])))
        tables += [*first, *filter(None, map(finder.table_in, files[_TRIED:] if first else ()))]
    return [table for table in tables if not is_answers(table.file.path)] or tables


def _named_tables(census: Census, finder: KeyedTables) -> list[KeyedTable]:
    """A folder or a glob may also match other files, such as a list of the classes."""
    every, listing = finder.candidates(_TABLE_KINDS), census.listing
    exact = list(listing.files.where(listing.files.names().to_numpy(zero_copy_only=False) == census.labels_hint))
    files = exact or [file for file in every if census.is_named(file.path) and not is_submission(file.path)]
    if not files and (found := file_at(census.labels_hint, listing)):
        files = [Part(found.path, found.size, found.stamp)]
    if not files:
        there = f" It has: {', '.join(file.name for file in every[:10])}." if every else ""
        raise ConfigError(
            f"source.labels: {listing.location} has no table {census.labels_hint}. Give a path from its top.{there}"
        )
    for named in (False, True):
        if tables := [table for file in files if (table := finder.table_in(file, named))]:
            return tables
    example = f", such as {next(iter(finder.files)).name}" if len(finder.files) else ""
    raise ConfigError(
        f"source.labels: no column of {listing.folder.url(files[0].name)} names the source's files{example}. "
        "A key is a file's path, its name, or its name without the extension. If two columns of numbers could be "
        "the key, call the right one file_id."
    )


@dataclass
class _Lists:
    """The choices for one source: what gives the labels, and which tables share an entry."""

    census: Census
    finder: KeyedTables
    reader: str
    items: Sequence[Group]
    tables: list[KeyedTable]
    doubts: list[str] = field(default_factory=list)
    labels: dict[KeyedTable, str | None] = field(default_factory=dict)
    """Each table's column of labels."""
    drops: dict[KeyedTable, list[str]] = field(default_factory=dict)
    skips: list[str] = field(default_factory=list)

    @property
    def where(self) -> str:
        return some_of([table.file.name for table in self.tables])

    def guess(self) -> Guess | None:
        census = self.census
        self.splits = splits_by_name(
            [t.file.name for t in self.tables], census.config.source.splits, census.listing.single
        )
        self.choice = self._choose_label()
        if pairs := self._further_keys(self.tables[0]):
            return self._table_first(pairs)
        if not self.items or any(table.outside for table in self.tables):
            return self._table_first([])
        self._set_unsplit_aside()
        if len(tree_of(census, self.items, has_labels=True).classes) > 1:
            return self._beside_classes()
        named = len(np.unique(np.concatenate([self._named(table) for table in self.tables])))
        is_a_note = all(len(table.columns) == 1 and self.splits[table.file.name] == NO_SPLIT for table in self.tables)
        if is_a_note and named < len(self.finder.files) / 2 and not (census.labels_hint or census.format):
            return None  # A few names, as in blurry.txt, must not make the other files vanish.
        self.doubts += self.choice.doubts(self.where)
        return self._joined(files_entry(census, self.reader, self.items), self.items)

    def _set_unsplit_aside(self) -> None:
        """Beside a train split, a table of a folder that is in no split is often no data, as GTSRB's icons are."""
        if self.census.config.source.splits is False or len(self.tables) > _TRIED:
            return
        folders = {
            table: {*map(folder_of, self.finder.files.take(self._named(table)).names().to_pylist())}
            for table in self.tables
        }
        split = {
            folder for table in self.tables if self.splits[table.file.name] != NO_SPLIT for folder in folders[table]
        }
        aside = [
            table
            for table, own in folders.items()
            if own and not own & split and {*map(nearest_split, own), self.splits[table.file.name]} == {NO_SPLIT}
        ]
        if aside and TRAIN in self.splits.values():
            unsplit = set().union(*(folders[table] for table in aside))
            self.doubts.append(
                f"The files in {some_of(sorted(unsplit))}, which {aside[0].file.name} names, are in none of the source's "
                "splits, and may be no data. The draft skips them."
            )
            self.skips = [*(f"{escaped(one)}/*" for one in sorted(unsplit)), *(escaped(t.file.name) for t in aside)]
            self.tables = [table for table in self.tables if table not in aside]

    def _named(self, table: KeyedTable) -> np.ndarray:
        items = self.finder.whole(table)[1]
        return items[items >= 0]

    def _others(self, table: KeyedTable) -> dict[str, list[str]]:
        """The columns besides the key and the row numbers that pandas writes under no name."""
        numbers = "column_0" if table.headed and table.columns[0] == "column_0" != table.key else None
        return {name: cells for name, cells in table.sample.items() if name not in (table.key, numbers)}

    def _choose_label(self) -> LabelChoice:
        """Tables with a header choose together. One without has only its own column."""
        census, headed = self.census, [table for table in self.tables if table.headed]
        columns: dict[str, list[str]] = {}
        for table in headed[:_TRIED]:
            for name, cells in self._others(table).items():
                columns.setdefault(name, []).extend(cells)
        columns = {name: cells for name, cells in columns.items() if any(cells) or name.lower() == "label"}
        declared = [name for table in headed[:1] for name in self.finder.whole(table)[0].classes]
        in_test = [name for table in headed if self.splits[table.file.name] == TEST for name in self._others(table)]
        choice = choose_label(census, columns, declared, in_test)
        for table in self.tables:
            own = choice if table.headed else choose_label(census, self._others(table))
            of_splits = headed and not table.headed and _OF_SPLITS.search(table.file.name)
            self.labels[table] = None if of_splits else column_named(own.label, table.columns)
            if not table.headed and not of_splits and not (choice.label or choice.candidates or choice.captions):
                choice = own
        return choice

    def _beside_classes(self) -> Guess:
        """The folders are the classes, unless a setting asks for a table, or its labels plainly cut across them."""
        census, choice = self.census, self.choice
        folders = guess_folders(census, self.reader, self.items, alone=False)
        places = tree_of(census, self.items).places
        classes = {place.label for place in places.values() if place.label}
        asked = census.surveyor.label is not None or census.config.source.task == "multilabel"
        has_roles = any(columns_with_roles(census, table.columns) for table in self.tables)
        pairs, completing = list[tuple[str | None, str]](), []
        for table in self.tables:
            rows, items = self.finder.whole(table)
            some = np.flatnonzero(items >= 0)[:: max(1, len(items) // 20_000)]
            own = [places[folder_of(name)].label for name in self.finder.files.take(items[some]).names().to_pylist()]
            of_classes = [
                n
                for n, cells in self._others(table).items()
                if any(cells) and {*map(class_name, cells)} - {""} <= classes
            ]
            if not any(own) and len(of_classes) == 1 and self.labels[table] in (None, of_classes[0]):
                completing.append(table)
                self.labels[table] = of_classes[0]
            elif label := self.labels[table]:
                codes, texts = coded(rows.columns[label].take(some))
                pairs += zip(own, (texts[code] for code in codes), strict=True)
        texts = [text for _, text in pairs]
        are_ids = len(set(texts)) > max(len(classes), 0.9 * len(texts)) and not any(
            re.fullmatch(r"-?\d*[.,]\d+", t) for t in texts
        )
        is_label = bool(pairs) and (choice.named or not (are_ids or has_roles))
        if (asked and not (completing and not pairs)) or (is_label and (census.labels_hint or census.format == "list")):
            return self._joined(files_entry(census, self.reader, self.items), self.items)
        if is_label and not repeats_folders(pairs) and not census.format:
            numbered = len({tuple(words_in(name)) for name in classes}) == 1
            said = "label" in " ".join([choice.label or "", self.where]).lower()
            if not (numbered or said) or _mostly_repeat(pairs):
                self.doubts.append(
                    f"The folders could be the classes, and so could a column of {self.where}, which differs from them. "
                    'The draft takes the column. For the folders, set source.format="images".'.replace(
                        "images", _format(self.reader)
                    )
                )
            return self._joined(files_entry(census, self.reader, self.items), self.items)
        kept = []
        for table in self.tables:
            others = list(self._others(table))
            splitting = self.splits[table.file.name] != NO_SPLIT and len({*self.splits.values()}) > 1
            splitting |= any(n.lower() == "split" and split_named(table.sample[n][0]) != NO_SPLIT for n in others)
            adds = table.headed and not self.finder.repeats(table) and not census.format
            if table in completing:
                self.drops[table] = [name for name in others if name != self.labels[table]]
            else:
                self.drops[table] = [] if adds or has_roles else [name for name in others if name.lower() != "split"]
                self.drops[table] += [label] if (label := self.labels[table]) and is_label else []
                self.labels[table] = None
            by_folder = any(place.split != NO_SPLIT for place in places.values())
            gives_splits = splitting and not by_folder and census.format in (None, "list")
            if (
                table in completing
                or gives_splits
                or has_roles
                or census.labels_hint
                or (adds and set(others) - {*self.drops[table]})
            ):
                kept.append(table)
        folders.passed_over |= {table.file.name for table in self.tables}
        if not kept:
            return folders
        self.tables, self.choice = kept, LabelChoice("label", named=True)
        joined = self._joined(folders.entries[0], folders.items)
        return replace(folders, entries=joined.entries, label="label", doubts=[*folders.doubts, *self.doubts])

    def _joined(self, files: Entry, items: Sequence[Group]) -> Guess:
        guess = Guess([files, *self._entries(self.reader)], self._label(), items, doubts=self.doubts)
        guess.passed_over |= {table.file.name for table in self.tables}
        named = np.zeros(len(self.finder.files), bool)
        for table in self.tables:
            named[self._named(table)] = True
        for file in self.finder.candidates(("table",)) if not named.all() else ():
            if is_submission(file.path) and (asking := self.finder.table_in(file)) and asking.entry.reader == "table":
                keys = {"as": "submission", "files": escaped(file.name), "on": {asking.key: self.reader}}
                guess.entries.append(asking.entry.changed(**keys))
        guess.entries += [Entry.of(SKIP, self.skips)] if self.skips else []
        return guess

    def _label(self) -> str | None:
        headed = [label for table, label in self.labels.items() if label and table.headed]
        if not any(self.labels.values()) or self.census.config.source.task == "multilabel":
            return self.choice.label if self.choice.named else None
        if self.choice.label == "label":
            return "label"
        return headed[0] if headed else self.census.surveyor.label or "label"

    def _entry(self, table: KeyedTable, file: str | None) -> Entry:
        """The entry for one table, with names for its key, its label and its captions if it has none of its own."""
        label, wanted, entry = self.labels[table], self._label(), table.entry
        names = {name: name for name in table.columns}
        if label and wanted and label != wanted and column_named(wanted, table.columns) != label:
            names[label] = wanted
        if not table.headed:
            captions = choose_label(self.census, self._others(table)).captions
            names |= {table.key: file or "file"} | ({captions[0]: "text"} if captions and captions[0] != label else {})
        if entry.line:
            entry = entry.changed(
                line=re.sub(r"\{(\w+)", lambda field: "{" + names.get(field[1], field[1]), entry.line)
            )
        elif entry.reader == "table" and list(names) != list(names.values()):
            entry = entry.changed(columns=list(names.values()), **({"header": True} if table.headed else {}))
        drop = [
            *self.drops.get(table, ()),
            *(name for name in table.columns if name not in (table.key, *self._others(table))),
        ]
        earlier = self.census.surveyor.earlier
        if earlier and not earlier.recipe and not self.census.surveyor.earlier_reading.columns:
            roles = columns_with_roles(self.census, table.columns)
            drop += [
                name for name in self._others(table) if name != label and name not in roles and name.lower() != "split"
            ]
        entry = entry.changed(drop=list(dict.fromkeys(names[name] for name in drop)))
        return entry.changed(on={names[table.key]: file}) if file and names[table.key] != file else entry

    def _entries(self, file: str | None) -> list[Entry]:
        """Tables that are written alike and name other files are stacked. Those with labels go first."""
        stacks: list[tuple[Entry, list[KeyedTable], np.ndarray]] = []
        labelled = np.zeros(len(self.finder.files), bool)
        for table in sorted(self.tables, key=lambda table: (not self.labels[table], self.splits[table.file.name])):
            entry, named = self._entry(table, file), self._named(table) if file else np.empty(0, int)
            if not self.labels[table] and labelled.any() and np.isin(np.flatnonzero(labelled), named).all():
                self.splits[table.file.name] = NO_SPLIT  # A table about every item, such as eval_scores.csv.
            rival = next((t for _, some, _ in stacks for t in some if file and self._contradicts(table, t)), None)
            if rival:
                continue
            labelled[named] |= bool(self.labels[table])
            for shape, some, taken in stacks:
                if shape == entry and taken[named].sum() <= min(len(named), taken.sum()) / 2:
                    break
            else:
                stacks.append((entry, some := [], taken := np.zeros(len(labelled), bool)))
            some.append(table)
            taken[named] = True
        every = self.census.probes(self.census.of_kind(*_TABLE_KINDS))
        entries = []
        for entry, some, taken in stacks:
            own = {table.file.name: self.splits[table.file.name] for table in some}
            others = [path for path in every if path not in own and not is_submission(path)]
            wide = kind_of(some[0].file.path) == "table"
            patterns = ["*"] if self.census.listing.single else cover_tables(entry.reader, own, others, wide)
            by_split = Counter[int]()
            for table in some if file else ():
                by_split[own[table.file.name]] += len(self._named(table))
            many = (bool(file) and any(map(self.finder.repeats, some))) or (
                len(by_split) == 1 and by_split.total() > taken.sum()
            )
            entries.append(entry.changed(files=patterns[0] if len(patterns) == 1 else patterns, many=many))
        return entries

    def _contradicts(self, table: KeyedTable, other: KeyedTable) -> bool:
        """Whether two tables say different things of many files, as two versions or two folds do. That is a doubt."""
        if len(self.tables) > 100:
            return False
        (rows, items), (their_rows, theirs) = self.finder.whole(table), self.finder.whole(other)
        shared, here, there = np.intersect1d(items, theirs, return_indices=True)
        here, there = here[shared >= 0], there[shared >= 0]
        splits = {self.splits[table.file.name], self.splits[other.file.name]}
        if len(here) <= max(2, min(len(items), len(theirs)) / 10):
            return False
        cause = "put the same files in different splits" if NO_SPLIT not in splits and len(splits) > 1 else None
        if (label := self.labels[table]) and (their_label := self.labels[other]):
            (codes, texts), (their_codes, their_texts) = (
                coded(rows.columns[label]),
                coded(their_rows.columns[their_label]),
            )
            if any(texts[a] != their_texts[b] for a, b in zip(codes[here], their_codes[there], strict=True)):
                cause = "both label the same files, and differ"
        if cause:
            self.doubts.append(
                f"{other.file.name} and {table.file.name} {cause}. The draft leaves {table.file.name} out. "
                "source.labels may name the tables to read."
            )
        return bool(cause)

    def _further_keys(self, table: KeyedTable) -> list[str]:
        """The columns that name another file than the key does, as in a table of pairs."""
        own, found = self.finder.look_up(table.sample[table.key], table.file), []
        for name, cells in self._others(table).items():
            files = self.finder.look_up(cells, table.file)
            differ = (files != -1) & ((files != own) | (np.array(cells) != table.sample[table.key]) & (files < 0))
            counts = all(cell.strip().isdecimal() for cell in cells)
            alike = table.headed and _SIDE.sub("", name) == _SIDE.sub("", table.key)
            distinct = len(set(cells)) > len(cells) / 2 or any(kind_of(cell) != "other" for cell in cells)
            if differ.mean() >= 0.5 and (alike if counts else distinct):
                found.append(name)
        return found

    def _table_first(self, further: list[str]) -> Guess:
        """The rows are the records, and their keys name the files."""
        census, first = self.census, self.tables[0]
        if further:
            left = {name: cells for name, cells in self._others(first).items() if name not in further}
            self.choice = choose_label(census, left)
            self.labels = {table: column_named(self.choice.label, table.columns) for table in self.tables}
            self.doubts.append(
                f"The rows of {self.where} name several files each, in the columns {', '.join([first.key, *further])}. "
                "The draft stores them in one record."
            )
        self.doubts += self.choice.doubts(self.where) if census.surveyor.needs_labels else []
        entries = self._entries(None)
        if len(entries) > 1:
            self.doubts.append(f"The tables {self.where} are not written alike. The draft reads only some of them.")
        reader = self.reader if self.items else _reader_of(first.sample[first.key])
        key = first.key if first.headed else "file"
        if not self.items and len(self.finder.files):
            files = [Entry.of(reader, _SPLIT_FOLDERS, on={reader: key})]
        else:
            members = _SPLIT_FOLDERS[0] if self._folders_give_splits(first) else None
            files = [Entry.of(reader, name=name, members=members) for name in (key, *further)]
        return Guess([entries[0], *files], self._label(), self.items, doubts=self.doubts)

    def _folders_give_splits(self, table: KeyedTable) -> bool:
        """Held-out folders count only beside others."""
        keys = coded(self.finder.whole(table)[0].columns[table.key])[1]
        splits = set(map(nearest_split, {folder_of(key.replace("\\", "/")) for key in keys if key}))
        return self.census.surveyor.needs_labels and len(splits) > 1


def _mostly_repeat(pairs: Sequence[tuple[str | None, str]]) -> bool:
    """Whether the labels are the folders' classes, with a few put right or wrong."""
    commonest: dict[str | None, int] = {}
    for (folder, _), count in Counter(pairs).items():
        commonest[folder] = max(count, commonest.get(folder, 0))
    return sum(commonest.values()) >= 0.9 * len(pairs) and len(commonest) <= len({text for _, text in pairs})


def _reader_of(keys: Sequence[str]) -> str:
    kind = Counter(map(kind_of, keys)).most_common(1)[0][0]
    return kind if kind in ("image", "audio", "text") else "file"


def _format(reader: str) -> str:
    return reader if reader == "audio" else f"{reader}s"
