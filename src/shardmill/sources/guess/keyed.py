"""Find out whether a file is a table whose rows name the source's files, how it is written, and what its key is."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.errors import ConfigError, DataError
from shardmill.schema.recipe import Entry
from shardmill.schema.splits import NO_SPLIT
from shardmill.sources.columns.arrow_types import is_bytes
from shardmill.sources.columns.texts import as_texts
from shardmill.sources.files.kinds import extension_of, kind_of
from shardmill.sources.files.paths import folder_of, nearest_split, stem_of
from shardmill.sources.files.selection import Matched
from shardmill.sources.guess.census import Census, Group
from shardmill.sources.joining.keys import FileFinder, Keys, path_from
from shardmill.sources.joining.named_files import file_at
from shardmill.sources.parts import Part, Parts, stretches
from shardmill.sources.read.rows import EntryRows
from shardmill.sources.read.table_entry import first_rows_of, kind_of_table, read_table
from shardmill.sources.tables.frames import Frame

SAMPLE_ROWS = 50
ON_DISK = -2
"""In place of a file's number: the key is the path of a file that is not among the items."""
_FILE = "(image|img|file|path|photo|picture)"
_OWN_NAME = rf"^{_FILE}[-_ .]?(id|name|path|no|number|index)?$"
_KEY_NAMES = [re.compile(text, re.I) for text in (rf"id\b|name|{_FILE}", rf"^(id|name)$|{_OWN_NAME}", _OWN_NAME)]
_NAMELESS = re.compile(r"(column_)?\d+")
_LABEL = re.compile(r"label|class|category|target", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?")
_HAS_EXTENSION = re.compile(r"\w\.[A-Za-z]\w{1,4}\b")
_PATHLIKE = re.compile(r"\w\.[A-Za-z]\w{1,4}$")
_FIRST_ENTRY = re.compile(r'\s*\{\s*"([^"]+)"')
_COCO = re.compile(r'\s*\{.*"images"\s*:\s*\[\s*\{[^{}]*"file_name"', re.DOTALL)


@dataclass(frozen=True, eq=False)
class KeyedTable:
    """A table, an entry that reads it, and its first rows. `key` names files, beyond the items if `outside`."""

    file: Part
    entry: Entry
    key: str
    sample: dict[str, list[str]]
    headed: bool
    outside: bool = False

    @property
    def columns(self) -> list[str]:
        """The names of the table's columns, in their order."""
        return list(self.sample)


class _KeyQuality(NamedTuple):
    """How well a column would do as the key. The greater is the better."""

    whole_names: bool
    name_rank: int
    files: int


def first_rows(census: Census, entry: Entry, file: Part) -> Frame | None:
    """The first rows of a file, as an entry would read it."""
    return first_rows_of(entry, file, census.listing, census.surveyor.for_entry(entry).config)


class KeyedTables:
    """Looks for tables that name some `items`. With none, a key must be the path of a file on the disk."""

    def __init__(self, census: Census, items: Sequence[Group] | Parts) -> None:
        self.census, self.files = census, items if isinstance(items, Parts) else census.files(items)
        self._groups = () if isinstance(items, Parts) else items
        self._finder = FileFinder(self.files, elsewhere=self._withheld_splits())
        self._whole: dict[KeyedTable, tuple[EntryRows, np.ndarray]] = {}
        self.folders_met: set[str] = set()

    def _withheld_splits(self) -> list[int]:
        folders = {folder_of(path) for path in self.census.listing.withheld if kind_of(path) in ("image", "audio")}
        return list(set(map(nearest_split, folders)))

    def candidates(self, kinds: Sequence[str]) -> list[Part]:
        """The files that may be tables, the shallowest first. One that has an item's name speaks of that item alone."""
        found: list[Part] = []
        for group in self.census.groups if self.census.listing.single else self.census.of_kind(*kinds):
            files = self.census.files([group])
            if group in self._groups:
                found += files if len(group) <= 20 and len(self.files) > 2 * len(group) else ()
            elif len(group) > 1 and self.are_namesakes(self.census.sample([group], 20)).mean() > 0.25:
                found += [file for file, _ in zip(files.where(~self.are_namesakes(files)), range(20), strict=False)]
            else:
                found += files
        return sorted(found, key=lambda file: file.path.count("/"))

    def are_namesakes(self, files: Iterable[Part] | Parts) -> np.ndarray:
        """Which files have the name of an item, but for the extension."""
        files = files if isinstance(files, Parts) else Parts.of(files)
        found = np.empty(len(files), np.int32)
        for some in stretches(len(files)):
            paths = files.take(some).names().to_pylist()
            splits = {folder: nearest_split(folder) for folder in set(map(folder_of, paths))}
            own = np.array([splits[folder_of(path)] for path in paths], np.int8)
            found[some] = self._finder.find(Keys(pa.array(map(stem_of, paths)), files, some, own), strict=False)
        met = self.files.take(found[found >= 0][:: max(1, len(found) // 5000)])
        self.folders_met |= set(map(folder_of, met.names().to_pylist()))
        return found >= 0

    def look_up(self, cells: Sequence[str], table: Part) -> np.ndarray:
        """Each cell's item, or ON_DISK, or -1."""
        found = self._found(pa.array(cells, pa.large_string()), table)
        withheld = self._withheld_names
        for at in np.flatnonzero(found < 0).tolist():
            cell = cells[at].strip()
            if cell.replace("\\", "/").rpartition("/")[2] in withheld:
                found[at] = len(self.files) + at
            elif self._is_in_bucket(cell) or (
                self._may_lie_outside(cell) and file_at(path_from(table.path, cell), self.census.listing)
            ):
                found[at] = ON_DISK
        return found

    def _is_in_bucket(self, cell: str) -> bool:
        """A photo that a table in a bucket names must not pass for a mere text, even where it cannot be reached."""
        return cell.startswith(self._starts_in_bucket) and kind_of(cell) in ("image", "audio")

    @cached_property
    def _starts_in_bucket(self) -> tuple[str, ...]:
        folder = self.census.listing.folder
        return ("../", "/".join(folder.url().split("/")[:3]) + "/") if folder.remote else ()

    def _may_lie_outside(self, cell: str) -> bool:
        return (
            bool(_PATHLIKE.search(cell)) and "://" not in cell and (not len(self.files) or cell.startswith(("/", "..")))
        )

    @cached_property
    def _withheld_names(self) -> set[str]:
        return {name for path in self.census.listing.withheld for name in (path.rpartition("/")[2], stem_of(path))}

    def _found(self, keys: pa.Array, table: Part) -> np.ndarray:
        splits = np.full(len(keys), nearest_split(table.path), np.int8)
        return self._finder.find(Keys(keys, Parts.of([table]), np.zeros(len(keys), np.int32), splits), strict=False)

    def whole(self, table: KeyedTable) -> tuple[EntryRows, np.ndarray]:
        """All of a table's rows, and each one's item."""
        if table not in self._whole:
            matched = Matched(table.entry, Parts.of([table.file]), np.full(1, NO_SPLIT, np.int8), {})
            rows = read_table(matched, self.census.listing, self.census.surveyor.for_entry(table.entry))
            self._whole[table] = rows, self._found(as_texts(rows.columns[table.key]), table.file)
        return self._whole[table]

    def repeats(self, table: KeyedTable) -> bool:
        """Whether several of its rows name one file."""
        items = self.whole(table)[1]
        return bool(len(np.unique(items[items >= 0])) < np.count_nonzero(items >= 0))

    def table_in(self, file: Part, named: bool = False) -> KeyedTable | None:
        """The table in a file, if its first rows name files. In one that the user has `named`, any row may."""
        head, found = self.census.head(file), []
        needs_paths = not (len(self.files) or named or self._withheld_names or "\0" in head)
        if _COCO.match(head) or (needs_paths and not _HAS_EXTENSION.search(head)):
            return None
        for entry, headed in self._spellings(file, head):
            try:
                frame = first_rows(self.census, entry, file)
            except (DataError, ConfigError):
                continue
            if frame is None or any(is_bytes(cells.type) for cells in frame.columns.values()):
                continue
            size = None if named else SAMPLE_ROWS
            sample = {name: as_texts(cells[:size]).to_pylist() for name, cells in frame.columns.items()}
            if key := self._key_column(sample, file, named):
                hits = self.look_up(sample[key], file)
                table = KeyedTable(file, entry, key, sample, headed, outside=bool((hits == ON_DISK).any()))
                if entry.reader != "table" or self._has_header(table) in (headed, None):
                    found.append((np.mean(hits != -1), len(sample) > 1, table))
                    if found[-1][:2] == (1, True):
                        break
        return max(found, key=lambda one: (round(float(one[0]), 1), one[1]))[2] if found else None

    def _has_header(self, table: KeyedTable) -> bool | None:
        """Whether the first row's key is a name. A key's file may be missing, so it need only look like one."""
        if self.census.config.source.header is not None or kind_of(table.file.path) == "json":
            return None
        cell, *keys = [table.key] * table.headed + table.sample[table.key]
        alike = _outline(cell) in set(map(_outline, keys)) and not cell.isalpha()
        return not (alike or _PATHLIKE.search(cell) or self.look_up([cell], table.file)[0] != -1)

    def _spellings(self, file: Part, head: str) -> Iterator[tuple[Entry, bool]]:
        """The entries that might read a file, each with whether its columns have names of their own."""
        source, kind = self.census.config.source, kind_of_table(file, self.census.listing, self.census.config)
        if (first := _FIRST_ENTRY.match(head)) and self.look_up([first[1]], file)[0] != -1:
            yield Entry.of("map", "*"), True
        if kind not in ("delimited", "aligned", "workbook"):
            yield Entry.of("table", "*"), True
            return
        lines = [line.strip() for line in re.split(r"\r\n?|\n", head)[: SAMPLE_ROWS + (source.skip_lines or 0)]]
        delimited = kind == "workbook" or source.delimiter or any(re.search(r"[\t,;|]", line) for line in lines)
        if delimited or extension_of(file.path) in ("csv", "tsv"):
            if source.header is not False:
                yield Entry.of("table", "*"), True
                yield Entry.of("table", "*", header=True), True
            if not source.header and (width := self._width(file)):
                yield Entry.of("table", "*", columns=[f"column_{at}" for at in range(width)]), False
        if kind != "workbook":
            yield from self._line_spellings(file, lines)

    def _width(self, file: Part) -> int:
        try:
            frame = first_rows(self.census, Entry.of("table", "*", header=False), file)
        except (DataError, ConfigError):
            return 0
        return len(frame.columns) if frame else 0

    def _line_spellings(self, file: Part, lines: list[str]) -> Iterator[tuple[Entry, bool]]:
        """Cells between blanks. A path and a label may both hold blanks, unless the other cells are numbers."""
        skip = self.census.config.source.skip_lines or 0
        starts = [line.split()[0] if line else "" for line in lines]
        ends = [line.split()[-1] if line else "" for line in lines]
        hits = np.any([self.look_up(cells, file) != -1 for cells in (starts, ends, lines)], axis=0)
        is_data = [hit or bool(_HAS_EXTENSION.search(line)) for hit, line in zip(hits, lines, strict=True)]
        is_data = [data and not line.startswith("#") for data, line in zip(is_data, lines, strict=True)]
        if not any(is_data[skip:]):
            return
        start = is_data.index(True, skip)
        while start > skip and _outline(lines[start - 1]) == _outline(lines[start]) and not starts[start - 1].isalpha():
            start -= 1
        rows = [line.split() for line in lines[start:] if line]
        width = Counter(map(len, rows)).most_common(1)[0][0]
        above = lines[start - 1].split() if start > skip and not lines[start - 1].startswith("#") else []
        names = ["file", *above] if len(above) == width - 1 > 1 else above if len(above) == width else []
        headed = bool(names) and all(re.fullmatch(r"[^:={}]+", name) and not _NUMBER.fullmatch(name) for name in names)
        fields = [f"{{{name}}}" for name in (names if headed else [f"column_{at}" for at in range(max(2, width))])]
        even = [row for row in rows if len(row) == width]
        numeric = [all(_NUMBER.fullmatch(row[at]) for row in even) for at in range(width)]
        numbered_label = width == 3 and numeric[1:] == [False, True] and not any("  " in line for line in lines)
        shapes = [fields[:1]] if width == 1 else []
        if (
            width > 2
            and len(even) > 0.8 * len(rows)
            and (headed or (2 * sum(numeric) >= width - 1 and not numbered_label))
        ):
            shapes.append(fields)
        elif width > 1:
            with_extension = fields[0].replace("}", r":.+?\.\w+}")
            shapes += [[with_extension, fields[1]], fields[:2], [fields[0].replace("}", ":.+}"), fields[1]], fields[:1]]
        for shape in shapes:
            yield Entry.of("lines", "*", line=" ".join(shape), skip_lines=start or None), headed

    def _key_column(self, columns: dict[str, list[str]], table: Part, named: bool) -> str | None:
        """The column that names files in about half of the rows, or in any if it is `named`. Of several, the likeliest.

        Any column of counts fits files that are named by numbers, so such a key needs more to speak for it, and of two
        that fit alike, neither is taken.
        """
        fits, numeric = {}, set()
        for name, cells in list(columns.items())[:200]:
            found = {cell.strip() for cell, file in zip(cells, self.look_up(cells, table), strict=True) if file != -1}
            hits = sum(cell.strip() in found for cell in cells)
            if hits < max(1, 0 if named else (len(cells) - 3) / 2):
                continue
            whole_names = any(kind_of(cell) != "other" or ("/" in cell and _PATHLIKE.search(cell)) for cell in found)
            rank, distinct = name_rank(name), len(found) > hits / 2
            if all(cell.isdecimal() for cell in found):
                numeric.add(name)
                of_media = bool(self._groups) and self._groups[0].kind in ("image", "audio")
                expected = named or _NAMELESS.fullmatch(name) or (of_media and any(map(_LABEL.search, columns)))
                likely = rank > 1 or (distinct and bool(rank or expected))
            else:
                likely = whole_names or rank > 0 or distinct
            if likely:
                fits[name] = _KeyQuality(bool(whole_names), 0 if whole_names else rank, len(found))
        best = max(fits, key=fits.__getitem__, default=None)
        if best in numeric and not all(map(_NAMELESS.fullmatch, numeric)):
            if any(columns[name] != columns[best] for name in numeric if fits.get(name) == fits[best]):
                return None
        return best


def _outline(line: str) -> str:
    return re.sub(r"^[0-9a-f]{8,}|\d+", "0", line.partition(" ")[0])


def name_rank(name: str) -> int:
    """How plainly a column's name says that it names files: `image_id` before `id`, and that before `patient_id`."""
    return 0 if "unnamed" in name.lower() else sum(bool(pattern.search(name)) for pattern in _KEY_NAMES)
