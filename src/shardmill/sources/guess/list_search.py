"""Find the tables whose rows name a source's files."""

from collections.abc import Sequence

import numpy as np

from shardmill.errors import ConfigError
from shardmill.sources.files.kinds import extension_of, is_answers, is_submission, kind_of
from shardmill.sources.files.listing import list_files
from shardmill.sources.guess.census import Census, Group
from shardmill.sources.guess.keyed import KeyedTable, KeyedTables
from shardmill.sources.joining.named_files import file_at
from shardmill.sources.parts import Part

LIST_KINDS = ("table", "text", "json")
TRIED = 20
_LISTS_OF_PATHS = ("txt", "csv", "tsv", "lst", "list")


def find_lists(census: Census, items: Sequence[Group]) -> tuple[KeyedTables, list[KeyedTable]]:
    """The tables, and what finds their keys. With no `items`, the keys must be paths."""
    finder = KeyedTables(census, items)
    tables = _find_tables(census, finder)
    if not tables and census.listing.single and census.format == "list":  # Its keys may be names of files below it.
        around = list_files(census.listing.folder.url(), census.config, census.listing.settle_seconds).files
        is_item = np.array([kind_of(file.path) not in (*LIST_KINDS, "note") for file in around], bool)
        finder = KeyedTables(census, around.where(is_item))
        tables = _find_tables(census, finder)
    return finder, tables


def _find_tables(census: Census, finder: KeyedTables) -> list[KeyedTable]:
    """The tables whose keys name files.

    A source may have a million texts. So a few files with each extension are tried, and all if one is a table.
    """
    if census.labels_hint:
        return _named_tables(census, finder)
    by_extension: dict[str, list[Part]] = {}
    for file in finder.candidates(LIST_KINDS):
        may_list = len(finder.files) or census.format or extension_of(file.path) in _LISTS_OF_PATHS
        if may_list and not is_submission(file.path):
            by_extension.setdefault(extension_of(file.path), []).append(file)
    tables: list[KeyedTable] = []
    for files in by_extension.values():
        first = list(filter(None, map(finder.table_in, files[:TRIED])))
        tables += [*first, *filter(None, map(finder.table_in, files[TRIED:] if first else ()))]
    return [table for table in tables if not is_answers(table.file.path)] or tables


def _named_tables(census: Census, finder: KeyedTables) -> list[KeyedTable]:
    """The tables that `source.labels` names. A folder or a glob may also match other files, such as a class list."""
    every, listing = finder.candidates(LIST_KINDS), census.listing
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
