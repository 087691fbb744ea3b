"""Lists of `path label`, which name files relative to the list."""

import csv
import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shardmill.errors import ConfigError, DataError
from shardmill.schema.names import find_column
from shardmill.schema.settings import Config
from shardmill.sources import pictures
from shardmill.sources.base import Problem, Survey, Surveyor
from shardmill.sources.encodings import as_text, decode_text
from shardmill.sources.listing import Listing, is_excluded
from shardmill.sources.parts import Part, Parts
from shardmill.sources.paths import class_name, folder_of, group_of, group_pattern, with_splits
from shardmill.sources.streams import head_of, open_data
from shardmill.sources.whole_files import file_reader
from shardmill.storage.folder import Entry

_LABEL_NAMES = ("label", "class", "category", "target")
_SAMPLE_LINES = 50


@dataclass(frozen=True)
class Finder:
    """Finds the files that one list names."""

    listing: Listing
    base: str

    @cached_property
    def _remote(self) -> dict[str, Entry]:
        return {entry.path: entry for entry in self.listing.folder.walk()}

    def normal(self, text: str) -> str:
        path = posixpath.normpath(posixpath.join(self.base, text.strip().replace("\\", "/")))
        return path.removeprefix(self.listing.folder.url() + "/")

    def __call__(self, text: str) -> Entry | None:
        path, folder = self.normal(text), self.listing.folder
        if "\0" in path or max(map(len, path.encode(errors="replace").split(b"/"))) > 255 or len(path) > 1000:
            return None
        if path.startswith(("/", "../")):
            if self.listing.sealed or folder.remote:
                return None
            path = posixpath.relpath(path, folder.url()) if path.startswith("/") else path
        spellings = dict.fromkeys([path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path)])
        return next(filter(None, map(self._remote.get if folder.remote else folder.stat, spellings)), None)


def cells_of(line: str, delimiter: str, exists: Callable[[str], object]) -> list[str]:
    """Paths and labels may both hold the delimiter, so two cells are parted where the first names a file."""
    line = line.strip(" \r")
    if '"' in line:
        try:
            return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
        except csv.Error:
            return [line]
    gaps = list(re.finditer(r"\s+" if delimiter == " " else re.escape(delimiter), line))
    if len(gaps) > 1 or (gaps and delimiter == " "):
        for gap in reversed(gaps[-8:] if delimiter == " " else gaps[1:8]):
            if exists(line[: gap.start()]):
                return [line[: gap.start()].strip(), line[gap.end() :].strip()]
        if delimiter == " ":
            return [line] if exists(line) else line.rsplit(None, 1)
    return [cell.strip() for cell in line.split(delimiter)]


def _lines(text: str) -> list[tuple[int, str]]:
    lines = enumerate(re.split(r"\r\n|\r|\n", text), start=1)
    return [(number, line) for number, line in lines if line.strip(" \t,;\x1a") and line[:4] != "sep="]


def sniff(text: str, exists: Callable[[str], object], delimiter: str | None = None) -> tuple[str, int] | None:
    """The delimiter and the column of paths, if the text is a list."""
    lines = [line for _, line in _lines(text)[:_SAMPLE_LINES]]
    best, best_score = None, (0, 0)
    for candidate in delimiter or "\t,; ":
        rows = [cells_of(line, candidate, exists) for line in lines]
        hits = Counter(at for row in rows for at, cell in enumerate(row[:20]) if cell and exists(cell))
        for column, count in hits.most_common(1):
            if (score := (count, sum(len(row) > 1 for row in rows))) > best_score:
                best, best_score = (candidate, column), score
    return best if best_score[0] >= max(1, (len(lines) - 3) / 2) else None


def list_files_in(listing: Listing, config: Config) -> list[Part]:
    suffix = re.compile(r"\.(txt|csv|tsv|lst|list)(\.\w+)?$", re.IGNORECASE)
    candidates = [file for file in listing.files if listing.single or suffix.search(file.path)]
    found = []
    for file in sorted(candidates, key=lambda file: file.path.count("/"))[:20]:
        text = as_text(head_of(listing.folder, file), config.source.encoding)
        if text and sniff(text, Finder(listing, folder_of(file.path)), config.source.delimiter):
            found.append(file)
    return found


@dataclass
class _Tally:
    problems: list[Problem]
    notes: list[str]
    dropped: int = 0
    waiting: int = 0


def _label_column(header: list[str], width: int, path_column: int, file: Part, config: Config) -> int | None:
    others = [at for at in range(width) if at != path_column and (not header or header[at])]
    if config.source.label is not None:
        names = header or [f"column_{at}" for at in range(width)]
        return names.index(find_column(config.source.label, names, "source.label", file.name))
    named = [at for at in others if header and header[at].lower() in _LABEL_NAMES]
    if len(named or others) > 1:
        raise ConfigError(f"Name the label's column with --label. {file.name} has: {', '.join(header) or width}.")
    return next(iter(named or others), None)


def _entries(listing: Listing, file: Part, config: Config, tally: _Tally) -> Iterator[Part]:
    find = Finder(listing, folder_of(file.path))
    with open_data(listing.folder, file, config.limits) as stream:
        text = decode_text(stream.read(), config.source.encoding, errors="replace")
    sniffed = sniff(text, find, config.source.delimiter)
    if sniffed is None:
        raise DataError(f"{listing.folder.url(file.name)} names no files that exist. Paths are relative to the list.")
    (delimiter, column), lines = sniffed, _lines(text)
    sample = [cells_of(line, delimiter, find) for _, line in lines[:_SAMPLE_LINES]]
    width = Counter(len(row) for row in sample if row[column:] and find(row[column])).most_common(1)[0][0]
    # Titles and the header come before the first line that has something like a path.
    start = next(at for at, row in enumerate(sample) if row[column:] and (find(row[column]) or _pathlike(row[column])))
    start = {None: start, False: 0, True: max(start, 1)}[config.source.header]
    header = sample[start - 1] if start and len(sample[start - 1]) == width else []
    label_column = _label_column(header, width, column, file, config)
    group = config.split.group
    group_column = next((at for at, name in enumerate(header) if group and name.lower() == group.strip().lower()), None)
    pattern = group_pattern(config) if group_column is None else None
    if unused := [name for at, name in enumerate(header) if name and at not in (column, label_column, group_column)]:
        tally.notes.append(f"{file.name}: these columns are not stored: {', '.join(unused)}.")

    for number, line in lines[start:]:
        cells = cells_of(line, delimiter, find)
        extra, cells = any(cells[width:]), cells + [""] * width
        entry = find(cells[column])
        if is_excluded(find.normal(cells[column]), config.source.exclude):
            tally.dropped += 1
        elif entry is None or extra:
            reason = f"no such file: {cells[column][:200]}" if entry is None else "has too many cells"
            tally.problems.append(Problem(f"{file.name}:{number}", reason))
        elif listing.unsettled(entry):
            tally.waiting += 1
        else:
            label = class_name(cells[label_column]) or None if label_column is not None else None
            part = Part(entry.path, entry.size, entry.stamp, label, file.split)
            yield part._replace(group=group_of(part, pattern) if group_column is None else cells[group_column] or None)


def _pathlike(cell: str) -> bool:
    return bool(re.search(r"\w\.[A-Za-z]\w{1,4}$", cell))


def survey(listing: Listing, surveyor: Surveyor) -> Survey:
    config, tally = surveyor.config, _Tally([], [])
    lists = with_splits(list_files_in(listing, config), listing, config)
    if not lists:
        raise DataError(f"{listing.location} holds no list of files that exist. Paths are relative to the list.")
    parts = Parts.of(part for file in lists for part in _entries(listing, file, config, tally))
    if config.split.group and parts.column("group").null_count == len(parts):
        raise ConfigError(f"split.group: {config.split.group} is no column of the list, and matches no path.")
    first = list(parts.take(np.arange(min(len(parts), _SAMPLE_LINES))))
    kinds = Counter(
        "images"
        if pictures.SUFFIX.search(part.path) or pictures.is_picture(head_of(listing.folder, part, 512))
        else "texts"
        if part.path.lower().endswith(".txt")
        else "files"
        for part in first
    )
    reader = file_reader(max(kinds, key=kinds.__getitem__, default="files"), listing.folder, config, listed=True)
    labelled = parts.column("label").null_count < len(parts)
    unlisted = listing.names_except([*lists, *parts])
    if unlisted:
        tally.notes.append(f"{len(unlisted):,} files are in no list, and are skipped.")
    return Survey(
        reader,
        parts,
        reader.layout.model_copy(update={"task": "classification" if labelled else None}),
        numeric_task_open=True,
        problems=tuple(tally.problems),
        skipped=unlisted,
        dropped=tally.dropped if listing.single else 0,
        waiting=tally.waiting if listing.single else 0,
        notes=(f"The labels come from {', '.join(file.name for file in lists)}.", *tally.notes),
    )
