"""Find the tables whose rows name a source's files, and read them as facts."""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from shardmill.errors import ConfigError, DataError
from shardmill.schema.settings import Config
from shardmill.sources.base import Problem
from shardmill.sources.encodings import decode_text
from shardmill.sources.joined.facts import Facts, as_texts, stacked
from shardmill.sources.joined.json_map import JsonMap
from shardmill.sources.joined.keys import FileIndex, Keys, PathKeys, key_column, other_key_columns, stem_of
from shardmill.sources.joined.path_lists import SAMPLE_ROWS, PathList, sniff_list
from shardmill.sources.listing import Listing, is_excluded
from shardmill.sources.parts import Part, Parts, printable
from shardmill.sources.paths import with_splits
from shardmill.sources.read import audio, pictures
from shardmill.sources.read.tables.frames import FileStart, Frame, TableFormat
from shardmill.sources.read.tables.registry import TABLE_FORMATS, TABLE_KINDS, table_kind
from shardmill.sources.streams import head_of, open_data

SUBMISSION = re.compile(
    r"(sample.?(submission|solution|prediction|answer)|submission.?(sample|format|example)|(^|/)submission)[^/]*$",
    re.IGNORECASE,
)
"""A competition's example of an answer. Its rows name the test files, and its labels are made up."""
_PREDICTIONS = re.compile(r"(^|[^a-z])(preds|predictions?|submissions?)([^a-z/][^/]*)?$", re.IGNORECASE)
_LIST = re.compile(r"\.(txt|csv|tsv|lst|list)(\.\w+)?$", re.IGNORECASE)
TABLE = re.compile(r"\.(txt|csv|tsv|lst|list|jsonl?|ndjson|parquet|pq|xlsx?|ods)(\.\w+)?$", re.IGNORECASE)
_PLAIN_TEXT = ("delimited", "aligned")
_COCO = re.compile(r'\s*\{.*"images"\s*:\s*\[\s*\{[^{}]*"file_name"', re.DOTALL)
_FIRST_ENTRY = re.compile(r'\s*\{\s*"([^"]+)"')
_TRIED = 20
NO_SUCH_FILE = "no such file"


@dataclass(frozen=True)
class KeyedTable:
    """A table, how to read it, and how its column `key` names files."""

    file: Part
    format: TableFormat
    key: str
    keys: Keys

    @property
    def is_path_list(self) -> bool:
        """As `Facts.path_list`."""
        return isinstance(self.format, PathList) and isinstance(self.keys, PathKeys)


def items_in(files: Parts) -> list[Part]:
    """The files that a table would be about: the images, the recordings, or else those with the commonest extension."""
    images = files.matching(pictures.SUFFIX)
    if images.sum() >= len(files) / 4 or files.weights()[images].sum() > files.weights().sum() / 2:
        return list(files.where(images))
    if audio.are_recordings(files):
        return list(files.where(files.matching(audio.SUFFIX)))
    rest = list(files.where(~files.matching(TABLE))) if len(files) else []
    if len(rest) < len(files) / 4:
        rest = [file for file in files if file.path.lower().endswith(".txt")]
    extensions = Counter(file.path.removeprefix(stem_of(file.path)).lower() for file in rest)
    commonest, count = max(extensions.items(), key=lambda pair: pair[1], default=("", 0))
    if count < max(len(files) / 4, 4):
        return []
    return [file for file in rest if file.path.removeprefix(stem_of(file.path)).lower() == commonest]


def find_tables(index: FileIndex, text_only: bool = False) -> list[KeyedTable]:
    """The source's tables of files, or those that `source.labels` names."""
    listing, config = index.listing, index.config
    if config.source.labels:
        found = _named_tables(_named_files(listing, config), index)
    else:
        found = _detected_tables(_candidates(index, _LIST if text_only else TABLE), index, text_only)
        # A model's answers, left beside the data, are no labels of the test files.
        found = [table for table in found if not _PREDICTIONS.search(table.file.path)] or found
    placed = with_splits([table.file for table in found], listing, config)
    return [replace(table, file=file) for file, table in zip(placed, found, strict=True)]


def _candidates(index: FileIndex, named: re.Pattern[str]) -> list[Part]:
    """The files that may be tables, the shallowest first. One that has an item's name speaks of that item alone."""
    files = index.listing.files
    if index.listing.single:
        return list(files)
    candidates = list(files.where(files.matching(named) & ~files.matching(SUBMISSION)))
    stems = {_bare_name(item): item.path for item in index.items} if len(candidates) > 1 else {}
    own = [file for file in candidates if stems.get(_bare_name(file), file.path) != file.path]
    if len(own) > len(index.items) / 4:
        candidates = [file for file in candidates if stems.get(_bare_name(file), file.path) == file.path]
    return sorted(candidates, key=lambda file: file.path.count("/"))


def _bare_name(file: Part) -> str:
    return stem_of(file.path.rpartition("/")[2])


def _detected_tables(candidates: list[Part], index: FileIndex, text_only: bool) -> list[KeyedTable]:
    """A source may have a million texts. So a few files with each extension are tried, and all if one is a table."""
    by_extension: dict[str, list[Part]] = {}
    for file in candidates:
        by_extension.setdefault(file.path.rpartition(".")[2].lower(), []).append(file)
    items = {item.path for item in index.items} if candidates else set()
    tables: dict[str, KeyedTable | None] = {}

    def keyed(file: Part) -> KeyedTable | None:
        if file.path not in tables:
            tables[file.path] = keyed_table(file, index, text_only, paths_only=file.path in items)
        return tables[file.path]

    for files in by_extension.values():
        depths = {file.path.count("/") for file in files[:_TRIED] if keyed(file)}
        for file in files if depths else ():
            if file.path not in items or file.path.count("/") in depths:
                keyed(file)
    return [table for file in candidates if (table := tables.get(file.path))]


def keyed_table(
    file: Part, index: FileIndex, text_only: bool = False, paths_only: bool = False, named: bool = False
) -> KeyedTable | None:
    """The table in a file, if its first rows name files. In one that the user has `named`, any row may."""
    folder, config = index.listing.folder, index.config
    start = FileStart.of(file.path, head_of(folder, file), config.source.encoding)
    kind = table_kind(start)
    readings = [PathKeys(index, file.path.rpartition("/")[0])] if paths_only else index.readings(file)
    if _COCO.match(start.text or ""):
        return None
    entry = None if text_only else _FIRST_ENTRY.match(start.text or "")
    is_map = entry and any(keys(entry[1]) for keys in index.readings(file))
    if is_map or (kind in TABLE_KINDS and kind not in _PLAIN_TEXT):
        format = (JsonMap if is_map else TABLE_FORMATS[kind or ""])(folder, config.source, config.limits)
        sample = {} if text_only else sample_of(format, file, None if named else SAMPLE_ROWS)
        rows = 0 if named else max(map(len, sample.values()), default=0)
        for keys in readings:
            if key := key_column(sample, keys, rows):
                return KeyedTable(file, format, key, keys)
    elif start.text and not start.is_document:
        text, size = start.text, SAMPLE_ROWS
        if named:
            with open_data(folder, file, config.limits) as stream:
                text, size = decode_text(stream.read(), config.source.encoding, errors="replace"), sys.maxsize
        for keys in readings:
            if dialect := sniff_list(text, keys, config.source, size):
                format = PathList(folder, config.source, config.limits, dialect, keys)
                return KeyedTable(file, format, dialect.names[dialect.key], keys)
    return None


def sample_of(format: TableFormat, file: Part, rows: int | None) -> dict[str, list[str]]:
    """A table's first `rows`. One that holds the files' bytes has none, nor has one that nobody named and is broken."""
    try:
        frame = next((frame for frame in _frames(format, file) if isinstance(frame, Frame)), None)
    except (DataError, ConfigError):
        if rows is None:
            raise
        return {}
    if frame is None or any("binary" in str(cells.type) for cells in frame.columns.values()):
        return {}
    return {name: as_texts(cells[:rows]) for name, cells in frame.columns.items()}


def _frames(format: TableFormat, file: Part) -> Iterator[Frame | Problem]:
    for part in format.cut(file):
        yield from format.frames(part)


def _named_files(listing: Listing, config: Config) -> list[Part]:
    wanted = (config.source.labels or "").replace("\\", "/").removeprefix("./").removeprefix(f"{listing.folder.url()}/")
    tables = list(listing.files.where(listing.files.matching(TABLE)))
    exact = [file for file in listing.files if file.path == wanted]
    if found := exact or [f for f in tables if is_excluded(f.path, [wanted]) and not SUBMISSION.search(f.path)]:
        return found
    if (listing.folder.remote or not listing.sealed) and (entry := listing.folder.stat(wanted)):
        return [Part(entry.path, entry.size, entry.stamp)]
    there = f" It has: {', '.join(file.name for file in tables[:10])}." if tables else ""
    raise ConfigError(f"source.labels: {listing.location} has no table {wanted}. Give a path from its top.{there}")


def _named_tables(files: list[Part], index: FileIndex) -> list[KeyedTable]:
    """A folder or a glob may also match other files, such as a list of the classes."""
    for named in (False, True):
        if tables := [table for file in files if (table := keyed_table(file, index, named=named))]:
            return tables
    example = f", such as {index.items[0].name}" if index.items else ""
    raise ConfigError(
        f"source.labels: no column of {index.listing.folder.url(files[0].name)} names the source's files{example}. "
        "A key is a file's path, its name, or its name without the extension. If two columns of numbers could be "
        "the key, call the right one file_id."
    )


def read_facts(table: KeyedTable, index: FileIndex) -> Facts:
    """Read a whole table, and find each row's file."""
    format, name = table.format, table.file.name
    found = list(_frames(format, table.file))
    frames = [frame for frame in found if isinstance(frame, Frame)]
    problems = [problem for problem in found if isinstance(problem, Problem)]
    columns = {
        column: stacked([frame.columns.get(column, pa.nulls(len(frame.positions))) for frame in frames])
        for column in dict.fromkeys(column for frame in frames for column in frame.columns)
    }
    positions = np.concatenate([frame.positions for frame in frames]).tolist()

    files, rows, dropped, waiting = [], [], 0, 0
    for row, key in enumerate(as_texts(columns[table.key])):
        paths = table.keys(key) if key else ()
        if len(paths) > 1 and any(path in index.files for path in paths):
            raise _ambiguous(f"{index.listing.folder.url(name)}:{positions[row]}", key, paths[0], paths[1])
        if paths and paths[0] in index.files:
            files.append(index.files[paths[0]])
            rows.append(row)
        elif index.is_excluded(paths[0] if paths else table.keys.path(key)):
            dropped += 1
        elif paths:
            waiting += 1
        else:
            problems.append(Problem(f"{name}:{positions[row]}", f"{NO_SUCH_FILE}: {key[:200]}"))
    columns = {column: cells.take(np.array(rows, int)) for column, cells in columns.items()}
    sample = {column: as_texts(cells[:SAMPLE_ROWS]) for column, cells in columns.items()}
    return Facts(
        name,
        files,
        columns,
        origins=(table.file,),
        key=table.key,
        other_keys=other_key_columns(sample, table.key, table.keys),
        split=table.file.split,
        untyped=format.untyped,
        headed=not isinstance(format, PathList) or bool(format.dialect.header),
        path_list=table.is_path_list,
        problems=tuple(problems),
        classes={
            column: known.classes for frame in frames for column, known in frame.declared.items() if known.classes
        },
        dropped=dropped,
        waiting=waiting,
    )


def _ambiguous(where: str, key: str, one: str, other: str) -> DataError:
    return DataError(
        f"{where}: {key[:200]!r} fits both {printable(one)} and {printable(other)}. Give whole paths in the table, "
        "name the table for the split that it is about (as train.csv), or drop the other files with source.exclude."
    )
