"""Files in class folders, with tables beside them: either may give the labels."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shardmill.schema.splits import NO_SPLIT
from shardmill.sources.columns.split_columns import split_named
from shardmill.sources.columns.texts import coded
from shardmill.sources.files.paths import class_name, folder_of
from shardmill.sources.guess.census import Group, Guess
from shardmill.sources.guess.folders import files_entry, guess_folders, tree_of
from shardmill.sources.guess.keyed import KeyedTable
from shardmill.sources.guess.labels import LabelChoice, columns_with_roles, gives_splits, repeats_folders
from shardmill.sources.guess.list_entries import Lists
from shardmill.sources.guess.tree import Tree, count_wordings
from shardmill.sources.read.rows import FORMAT_OF_KIND

_Pairs = list[tuple[str | None, str]]
"""The class folder and the table's label of some files."""
_COMPARED_ROWS = 20_000


def guess_beside_classes(lists: Lists, items: Sequence[Group]) -> Guess:
    """A guess for class folders that have tables beside them.

    The folders are the classes, unless a setting asks for a table, or its labels plainly cut across them.
    """
    census, tree = lists.census, tree_of(lists.census, items)
    folders = guess_folders(census, lists.reader, items, alone=False)
    pairs, completing = _compare(lists, tree)
    has_roles = any(columns_with_roles(census, table.columns) for table in lists.tables)
    is_label = bool(pairs) and (lists.choice.named or not (has_roles or _are_ids(pairs, len(tree.classes))))
    label_is_asked = census.surveyor.label is not None or census.config.source.task == "multilabel"
    table_is_asked = census.labels_hint or census.format == "list"
    if (label_is_asked and (pairs or not completing)) or (is_label and table_is_asked):
        return lists.joined(files_entry(census, lists.reader, items), items)
    if is_label and not repeats_folders(pairs) and not census.format:
        numbered = count_wordings(tree.classes) == 1
        said = "label" in f"{lists.choice.label} {lists.where}".lower()
        doubt = f"The folders could be the classes, and so could a column of {lists.where}, which differs from them."
        if numbered or said or lists.choice.named or not lists.choice.label:
            if not (numbered or said) or _mostly_repeat(pairs):
                setting = f'source.format="{FORMAT_OF_KIND[lists.reader]}"'
                lists.doubts.append(f"{doubt} The draft takes the column. For the folders, set {setting}.")
            return lists.joined(files_entry(census, lists.reader, items), items)
        folders.doubts.append(
            f"{doubt} The draft takes the folders. For the column, pass --label {lists.choice.label}."
        )
        is_label = False

    folders.passed_over |= {table.file.name for table in lists.tables}
    has_split_folders = any(place.split != NO_SPLIT for place in tree.places.values())
    kept = []
    for table in lists.tables:
        if table in completing:
            lists.drops[table] = [name for name in lists.others(table) if name != lists.labels[table]]
        adds_columns = table not in completing and _keep_as_columns(lists, table, has_roles, is_label)
        splits_them = _names_splits(lists, table) and not has_split_folders and census.format in (None, "list")
        if table in completing or adds_columns or splits_them or has_roles or census.labels_hint:
            kept.append(table)
    if not kept:
        return folders
    lists.tables, lists.choice = kept, LabelChoice("label", named=True)
    joined = lists.joined(folders.entries[0], folders.items)
    return replace(folders, entries=joined.entries, label="label", doubts=[*folders.doubts, *lists.doubts])


def _compare(lists: Lists, tree: Tree) -> tuple[_Pairs, list[KeyedTable]]:
    """What folders and tables say of the same files, and the tables that give the classes of files in no folder."""
    pairs, completing = _Pairs(), []
    for table in lists.tables:
        rows, items = lists.finder.whole(table)
        some = np.flatnonzero(items >= 0)[:: max(1, len(items) // _COMPARED_ROWS)]
        paths = lists.finder.files.take(items[some]).names().to_pylist()
        own = [tree.places[folder_of(path)].label for path in paths]
        filled = {name: {*map(class_name, cells)} - {""} for name, cells in lists.others(table).items() if any(cells)}
        of_classes = [name for name, values in filled.items() if values <= tree.classes]
        if not any(own) and len(of_classes) == 1 and lists.labels[table] in (None, of_classes[0]):
            completing.append(table)
            lists.labels[table] = of_classes[0]
        elif label := lists.labels[table]:
            codes, texts = coded(rows.columns[label].take(some))
            pairs += zip(own, (texts[code] for code in codes), strict=True)
    return pairs, completing


def _are_ids(pairs: _Pairs, classes: int) -> bool:
    texts = {text for _, text in pairs}
    return len(texts) > max(classes, 0.9 * len(pairs)) and not any(re.fullmatch(r"-?\d*[.,]\d+", t) for t in texts)


def _names_splits(lists: Lists, table: KeyedTable) -> bool:
    by_name = lists.split_of(table) != NO_SPLIT and len({*lists.splits.values()}) > 1
    columns = [cells for name, cells in lists.others(table).items() if gives_splits(name, cells)]
    return by_name or any(split_named(cells[0]) != NO_SPLIT for cells in columns)


def _keep_as_columns(lists: Lists, table: KeyedTable, has_roles: bool, repeats_label: bool) -> bool:
    """Let a table give no labels, and say whether it has any column left to store."""
    others, label = lists.others(table), lists.labels[table]
    adds = table.headed and not lists.finder.repeats(table) and not lists.census.format
    lists.drops[table] = (
        [] if adds or has_roles else [name for name, cells in others.items() if not gives_splits(name, cells)]
    )
    lists.drops[table] += [label] if label and repeats_label else []
    lists.labels[table] = None
    return adds and bool(set(others) - {*lists.drops[table]})


def _mostly_repeat(pairs: _Pairs) -> bool:
    """Whether the labels are the folders' classes, with a few put right or wrong."""
    commonest: dict[str | None, int] = {}
    for (folder, _), count in Counter(pairs).items():
        commonest[folder] = max(count, commonest.get(folder, 0))
    return sum(commonest.values()) >= 0.9 * len(pairs) and len(commonest) <= len({text for _, text in pairs})
