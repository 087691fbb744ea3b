"""Text whose lines name files: `path label`, or a CSV file with a column of keys.

Such lists are looser than other tables. They seldom say whether they have a header, and a path may hold the delimiter
unquoted. Which cells name files that exist settles both.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.schema.names import usable_names
from shardmill.schema.settings import SourceSettings
from shardmill.sources.base import Problem
from shardmill.sources.encodings import decode_text
from shardmill.sources.joined.keys import Keys, PathKeys, key_column
from shardmill.sources.parts import Part
from shardmill.sources.read.tables.frames import Frame, TableFormat
from shardmill.sources.streams import open_data

SAMPLE_ROWS = 50
_DELIMITERS = "\t,;| "
_MOST_COLUMNS = 20
_MOST_LINES_IN_A_CELL = 200
_BLANKS = r"\s+"
"""As a delimiter: every run of spaces parts two cells. A plain space parts only a path from its label."""
_NUMBER = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?")
_PATHLIKE = re.compile(r"\w\.[A-Za-z]\w{1,4}$")


class ListDialect(NamedTuple):
    """How one list is written. Its rows begin after `start` others, and `header` is empty if it has none."""

    delimiter: str
    width: int
    key: int
    start: int
    header: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        """The columns' names."""
        return usable_names(self.header or [""] * self.width)


@dataclass(frozen=True)
class PathList(TableFormat):
    """One list, in the dialect that `sniff_list` found for it."""

    dialect: ListDialect
    keys: Keys

    untyped = True

    def frames(self, part: Part) -> Iterator[Frame | Problem]:
        with open_data(self.folder, part, self.limits) as stream:
            text = decode_text(stream.read(), self.settings.encoding, errors="replace")
        dialect, width = self.dialect, self.dialect.width
        rows, lines = [], []
        for line, row in islice(_rows(text, dialect.delimiter, self.keys, self.settings), dialect.start, None):
            cells = _cells(row, dialect.delimiter, self.keys, width)
            if any(cells[width:]):
                yield Problem(f"{part.name}:{line}", "has too many cells")
            else:
                rows.append((cells + [""] * width)[:width])
                lines.append(line)
        columns = {}
        for at, name in enumerate(dialect.names):
            unnamed = dialect.header and not dialect.header[at]  # As the row numbers that pandas writes.
            if at == dialect.key or not unnamed:
                columns[name] = pa.array([row[at] for row in rows], pa.large_string())
        yield Frame(columns, np.array(lines, int))


def sniff_list(text: str, keys: Keys, settings: SourceSettings, sample: int = SAMPLE_ROWS) -> ListDialect | None:
    """The dialect under which most of the first rows name files, if there is one."""
    best, best_score = None, (0, 0)
    for delimiter in settings.delimiter or _DELIMITERS:
        lines = [row for _, row in islice(_rows(text, delimiter, keys, settings), sample)]
        if delimiter == " " and _has_number_columns(lines):
            delimiter = _BLANKS
        rows = [_cells(line, delimiter, keys) for line in lines]
        key = _key_position(rows, keys, patient=sample > SAMPLE_ROWS)
        if key is None:
            continue
        score = (sum(_names_file(row, key, keys) for row in rows), sum(len(row) > 1 for row in rows))
        if score > best_score:
            best, best_score = _dialect(rows, delimiter, key, keys, settings.header), score
    return best


def _key_position(rows: list[list[str]], keys: Keys, patient: bool) -> int | None:
    width = max(map(len, rows), default=0)
    if isinstance(keys, PathKeys):  # Each of its cells costs a look at the disk.
        width = min(width, _MOST_COLUMNS)
    # The fullest row above the data may be a header, whose names help to tell ids from other numbers.
    full = [row[:width] for row in rows if len(row) >= width]
    above = list(takewhile(lambda row: not any(cell and keys(cell) for cell in row), full[:3]))
    titles = max(above or full[:1], key=lambda row: sum(map(bool, row)), default=[])
    names = usable_names(["" if keys(title) else title for title in titles])
    columns = {name: [row[at] for row in rows if len(row) > at] for at, name in enumerate(names)}
    key = key_column(columns, keys, 0 if patient else len(rows))
    return None if key is None else names.index(key)


def _names_file(row: list[str], key: int, keys: Keys) -> bool:
    return len(row) > key and bool(row[key]) and bool(keys(row[key]))


def _dialect(rows: list[list[str]], delimiter: str, key: int, keys: Keys, has_header: bool | None) -> ListDialect:
    found = [row for row in rows if _names_file(row, key, keys)]
    width = Counter(map(len, found)).most_common(1)[0][0]

    def is_data(row: list[str]) -> bool:
        """Its file may be missing, so it is enough that the key looks like the others."""
        if len(row) <= key:
            return False
        alike = len(row) == width and any(_outline(row[key]) == _outline(other[key]) for other in found)
        return _names_file(row, key, keys) or bool(_PATHLIKE.search(row[key])) or (alike and not row[key].isalpha())

    start = next(at for at, row in enumerate(rows) if is_data(row))  # Titles and the header come before it.
    start = {None: start, False: 0, True: max(start, 1)}[has_header]
    if start and delimiter not in (" ", _BLANKS) and len(rows[start - 1]) in map(len, found):
        width = max(width, len(rows[start - 1]))  # Some programs leave out a row's last cells if they are empty.
    if start and delimiter == _BLANKS and key == 0 and len(names := rows[start - 1]) == width - 1:
        if all(name.isidentifier() or (name[0].isdigit() and not _NUMBER.fullmatch(name)) for name in names):
            return ListDialect(delimiter, width, key, start, ("file", *names))  # R and CelebA give the key no name.
    # The header is the fullest row above the data. A title above it and a row of units below it have gaps.
    above = [at for at in reversed(range(start)) if len(rows[at]) == width]
    comments = delimiter in (" ", _BLANKS) and start > 1 and rows[start - 1][0].startswith("#")
    if not above or above[0] != start - 1 or comments:
        return ListDialect(delimiter, width, key, start, header=())
    header = max(above, key=lambda at: sum(map(bool, rows[at])))
    return ListDialect(delimiter, width, key, header + 1, tuple(rows[header]))


def _outline(key: str) -> str:
    return re.sub(r"^[0-9a-f]{8,}$|\d+", "0", key)


def _has_number_columns(lines: list[str]) -> bool:
    """Whether the lines are like `name 3 0 1`, which is no label with spaces in it."""
    rows = [line.split() for line in lines if not line.startswith("#")]
    widths = Counter(len(row) for row in rows if len(row) > 2 and all(map(_NUMBER.fullmatch, row[2:])))
    width, count = max(widths.items(), key=lambda pair: pair[1], default=(0, 0))
    labelled_by_words = width == 3 and not all(_NUMBER.fullmatch(row[1]) for row in rows[3:] or rows if len(row) == 3)
    return count > len(rows) * 0.8 and not labelled_by_words


def _rows(text: str, delimiter: str, keys: Keys, settings: SourceSettings) -> Iterator[tuple[int, str]]:
    """Each row that is not blank, with its line's number. A quoted cell may span lines."""
    lines, at = re.split(r"\r\n|\r|\n", text), settings.skip_lines or 0
    while at < len(lines):
        line, stop = lines[at], at + 1
        if line.count('"') % 2 and delimiter not in (" ", _BLANKS):
            stop = _end_of_quote(lines, at, delimiter, keys)
        if line.strip(" \t,;\x1a") and not line.startswith("sep="):
            yield at + 1, "\n".join(lines[at:stop])
        at = stop


def _end_of_quote(lines: list[str], start: int, delimiter: str, keys: Keys) -> int:
    """Where a row with an open quote stops. A line that names a file is another row, so the quote was a character."""
    for at in range(start + 1, min(len(lines), start + _MOST_LINES_IN_A_CELL)):
        if delimiter in lines[at] and keys(lines[at].partition(delimiter)[0]):
            break
        if lines[at].count('"') % 2:
            return at + 1
    return start + 1


def _cells(row: str, delimiter: str, keys: Keys, width: int = 2) -> list[str]:
    """Paths and labels may both hold the delimiter, so cells are parted where the first names a file."""
    row = row.strip(" ")
    if delimiter == _BLANKS:
        return row.split()
    if '"' in row:
        try:
            reader = csv.reader([row], delimiter=delimiter, skipinitialspace=True, strict=delimiter == "\t")
            return [cell.strip() for cell in next(reader)]
        except csv.Error:
            return [cell.strip() for cell in row.split(delimiter)]
    if delimiter == " ":
        for gap in reversed(list(re.finditer(_BLANKS, row))[-8:]):
            if keys(row[: gap.start()]):
                return [row[: gap.start()], row[gap.end() :]]
        return [row] if keys(row) else _label_first(row, keys) or row.rsplit(None, 1)
    cells = row.split(delimiter)
    for count in range(min(len(cells) - 1, 8), 1, -1) if len(cells) > width else ():
        if keys(path := delimiter.join(cells[:count])):
            return [path.strip(), *(cell.strip() for cell in cells[count:])]
    return [cell.strip() for cell in cells]


def _label_first(row: str, keys: Keys) -> list[str]:
    cells = row.split(None, 1)
    return cells if len(cells) == 2 and keys(cells[1]) else []
