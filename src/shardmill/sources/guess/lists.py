"""Files with tables that name them: for their labels, their splits, or more columns."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from shardmill.schema.names import column_named
from shardmill.schema.recipe import Entry
from shardmill.schema.splits import NO_SPLIT, TRAIN
from shardmill.sources.columns.texts import coded
from shardmill.sources.files.kinds import kind_of
from shardmill.sources.files.paths import folder_of, nearest_split
from shardmill.sources.files.patterns import escaped
from shardmill.sources.guess.census import Census, Group, Guess
from shardmill.sources.guess.folders import files_entry, tree_of
from shardmill.sources.guess.keyed import KeyedTable
from shardmill.sources.guess.labels import choose_label
from shardmill.sources.guess.list_classes import guess_beside_classes
from shardmill.sources.guess.list_entries import Lists
from shardmill.sources.guess.list_search import TRIED, find_lists
from shardmill.sources.parts import some_of

_SIDE = re.compile(r"\d+|left|right|source|target|(?<![a-z])[ab](?![a-z])", re.IGNORECASE)
_SPLIT_FOLDERS = ["**/{split}/**/*", "**/*"]


def guess_lists(census: Census, reader: str, items: Sequence[Group]) -> Guess | None:
    """The files joined to their tables, if there are any. With no `items`, the tables' keys must be paths."""
    finder, tables = find_lists(census, items)
    if not tables:
        return None
    lists = Lists(census, finder, reader, tables)
    further = _further_keys(lists, tables[0])
    if further or not items or any(table.outside for table in tables):
        return _table_first(lists, items, further)
    _set_unsplit_aside(lists)
    if len(tree_of(census, items, has_labels=True).classes) > 1:
        return guess_beside_classes(lists, items)
    named = len(np.unique(np.concatenate([lists.named(table) for table in lists.tables])))
    is_a_note = all(len(table.columns) == 1 and lists.split_of(table) == NO_SPLIT for table in lists.tables)
    if is_a_note and named < len(finder.files) / 2 and not (census.labels_hint or census.format):
        return None  # A few names, as in blurry.txt, must not make the other files vanish.
    lists.doubts += lists.choice.doubts(lists.where)
    return lists.joined(files_entry(census, reader, items), items)


def _set_unsplit_aside(lists: Lists) -> None:
    """Set aside the tables of folders in no split. Beside a train split they are often no data, as GTSRB's icons."""
    if lists.census.config.source.splits is False or len(lists.tables) > TRIED or TRAIN not in lists.splits.values():
        return
    paths = {table: lists.finder.files.take(lists.named(table)).names().to_pylist() for table in lists.tables}
    folders = {table: set(map(folder_of, own)) for table, own in paths.items()}
    in_a_split = {folder for table, own in folders.items() if lists.split_of(table) != NO_SPLIT for folder in own}
    aside = [
        table
        for table, own in folders.items()
        if own and not own & in_a_split and {*map(nearest_split, own), lists.split_of(table)} == {NO_SPLIT}
    ]
    if aside:
        unsplit = sorted(set().union(*(folders[table] for table in aside)))
        lists.doubts.append(
            f"The files in {some_of(unsplit)}, which {aside[0].file.name} names, are in none of the source's splits, "
            "and may be no data. The draft skips them."
        )
        lists.skips = [*(f"{escaped(one)}/*" for one in unsplit), *(escaped(table.file.name) for table in aside)]
        lists.tables = [table for table in lists.tables if table not in aside]


def _further_keys(lists: Lists, table: KeyedTable) -> list[str]:
    """The columns that name another file than the key does, as in a table of pairs."""
    own, found = lists.finder.look_up(table.sample[table.key], table.file), []
    for name, cells in lists.others(table).items():
        files = lists.finder.look_up(cells, table.file)
        differ = (files != -1) & ((files != own) | (np.array(cells) != table.sample[table.key]) & (files < 0))
        counts = all(cell.strip().isdecimal() for cell in cells)
        alike = table.headed and _SIDE.sub("", name) == _SIDE.sub("", table.key)
        distinct = len(set(cells)) > len(cells) / 2 or any(kind_of(cell) != "other" for cell in cells)
        if differ.mean() >= 0.5 and (alike if counts else distinct):
            found.append(name)
    return found


def _table_first(lists: Lists, items: Sequence[Group], further: list[str]) -> Guess:
    """The guess in which the rows are the records, and their keys name the files."""
    census, first = lists.census, lists.tables[0]
    if further:
        left = {name: cells for name, cells in lists.others(first).items() if name not in further}
        lists.choice = choose_label(census, left)
        lists.labels = {table: column_named(lists.choice.label, table.columns) for table in lists.tables}
        lists.doubts.append(
            f"The rows of {lists.where} name several files each, in the columns {', '.join([first.key, *further])}. "
            "The draft stores them in one record."
        )
    lists.doubts += lists.choice.doubts(lists.where) if census.surveyor.needs_labels else []
    entries = lists.entries(None)
    if len(entries) > 1:
        lists.doubts.append(f"The tables {lists.where} are not written alike. The draft reads only some of them.")
    reader = lists.reader if items else _reader_of(first.sample[first.key])
    key = first.key if first.headed else "file"
    if not items and len(lists.finder.files):
        files = [Entry.of(reader, _SPLIT_FOLDERS, on={reader: key})]
    else:
        members = _SPLIT_FOLDERS[0] if _folders_give_splits(lists, first) else None
        files = [Entry.of(reader, name=name, members=members) for name in (key, *further)]
    return Guess([entries[0], *files], lists.settled_label(), items, doubts=lists.doubts)


def _folders_give_splits(lists: Lists, table: KeyedTable) -> bool:
    """Held-out folders count only beside others."""
    keys = coded(lists.finder.whole(table)[0].columns[table.key])[1]
    splits = set(map(nearest_split, {folder_of(key.replace("\\", "/")) for key in keys if key}))
    return lists.census.surveyor.needs_labels and len(splits) > 1


def _reader_of(keys: Sequence[str]) -> str:
    kind = Counter(map(kind_of, keys)).most_common(1)[0][0]
    return kind if kind in ("image", "audio", "text") else "file"
