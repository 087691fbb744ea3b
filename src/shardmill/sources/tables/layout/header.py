"""Find the header among the first rows of a table whose cells are text, and name the columns of the rest by it."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import ConfigError, DataError
from shardmill.records.arrays import sizes_of
from shardmill.schema.names import plain, usable_names
from shardmill.schema.settings import SourceSettings
from shardmill.schema.stored import Stored
from shardmill.sources.base import Problem
from shardmill.sources.columns.categories import SPACES
from shardmill.sources.columns.numbers import looks_like_number
from shardmill.sources.parts import Part
from shardmill.sources.tables.frames import Frame
from shardmill.sources.tables.layout.odd_rows import candidates_in, odd_rows_of

SAMPLE_ROWS, TITLE_ROWS = 200, 30
_NAME = re.compile(r"[^\W\d][\w.-]*")


class TextRow(NamedTuple):
    """A row's trimmed cells, and the numbers of the lines on which it starts and ends."""

    first: int
    last: int
    cells: list[str]


class Header(Stored):
    """The columns' names. `unnamed` are the positions that had none, and `end` is the last line that is not data."""

    names: tuple[str, ...]
    unnamed: tuple[int, ...]
    title_lines: int
    end: int


def usual_width(rows: Sequence[TextRow]) -> tuple[int, float]:
    """The commonest number of cells, and the share of rows that have it."""
    widths = Counter(len(row.cells) for row in rows)
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    return width, widths[width] / max(1, len(rows))


def numbers_in(cells: Sequence[str]) -> set[int]:
    """The positions of the cells that look like numbers."""
    return {at for at, cell in enumerate(cells) if looks_like_number(cell)}


def find_header(rows: Sequence[TextRow], settings: SourceSettings, skipped: int, url: str) -> Header:
    """A table's header. `rows` are the first that are not blank, after the `skipped` lines."""
    if not rows:
        raise DataError(f"{url} is empty.")
    width, _ = usual_width(rows)
    if settings.header is False:  # With no header to mark where the data starts, nothing passes for a title.
        return Header(names=tuple(usable_names([""] * width)), unnamed=(), title_lines=skipped, end=skipped)
    at = _header_row(rows, width, settings)
    first, last, names = rows[at]
    below = [row.cells for row in rows[at + 1 :] if len(row.cells) == width]
    if settings.header is None and (_has_numbers_of(names, below) or _has_words_of(names, below, settings.label)):
        raise ConfigError(
            f"Line {first} of {url} looks like data, not like a header. Set source.header=false if there is "
            "no header (--label then takes a position, from 0), or source.header=true if this is one."
        )
    if len(names) == width - 1 and len(below) > 2 and all(cells[-1] for cells in below[:5]):
        names = ["row", *names]  # R leaves out the name of its first column.
    elif len(names) < width and not any(any(cells[len(names) :]) for cells in below):
        names = names + [""] * (width - len(names))  # Some programs end only data rows with a delimiter.
    unnamed = tuple(at for at, name in enumerate(names) if not name)
    return Header(names=tuple(usable_names(names)), unnamed=unnamed, title_lines=first - 1, end=last)


def _header_row(rows: Sequence[TextRow], width: int, settings: SourceSettings) -> int:
    """The first row that holds the label's name, else the first that is as wide as the table and is no title."""
    if settings.skip_lines is not None:
        return 0
    label = plain(settings.label or "").casefold()
    for at, row in enumerate(rows[:TITLE_ROWS] if label and not label.isdigit() else []):
        names = [plain(cell).casefold() for cell in row.cells if cell]
        if label in names and len(names) >= min(2, width):
            return at
    for at, (_, _, cells) in enumerate(rows[:TITLE_ROWS]):
        padded_title = width > 1 and cells[0] and sum(map(bool, cells)) <= max(1, width // 4)
        if len(cells) == width and not padded_title:
            above_lacks_one = at and width > 2 and sum(map(bool, rows[at - 1].cells)) >= width - 1
            return at - 1 if above_lacks_one and numbers_in(cells) else at
    return 0


def _has_numbers_of(cells: list[str], below: list[list[str]]) -> bool:
    """Whether it has numbers wherever the rows below have, and they are not years or positions."""
    values = [cells[at] for at in sorted(numbers_in(cells))]
    if not values:
        return False
    counts = Counter(at for row in below for at in numbers_in(row))
    numeric = {at for at, count in counts.items() if count > len(below) / 2 and cells[at : at + 1] != [""]}
    if len(numeric & numbers_in(cells)) < max(1, len(numeric) * 0.75):
        return False
    counting = values == [str(number) for number in range(len(values))]
    years = all(re.fullmatch(r"(19|20)\d\d", value) for value in values)
    return len(values) < 2 or not (counting or years)


def _has_words_of(cells: list[str], below: list[list[str]], label: str | None) -> bool:
    """Whether one cell is a value that recurs in its column, and the others are no names either.

    The first alone would not do: a column named spam may hold spam and ham.
    """
    others = [row for row in below if row != cells]
    if not others or len(cells) != len(others[0]) or len(cells) < 2:
        return False
    columns = list(zip(*others, strict=True))
    recurs = [bool(cell) and cell in column for cell, column in zip(cells, columns, strict=True)]
    if not any(recurs) or (label and plain(label).casefold() in [plain(cell).casefold() for cell in cells]):
        return False
    by_position = bool(label and label.lstrip("-").isdigit())
    return all(
        recurring or _is_like(cell, column) or (by_position and not _NAME.fullmatch(cell))
        for cell, column, recurring in zip(cells, columns, recurs, strict=True)
    )


def _is_like(cell: str, column: Sequence[str]) -> bool:
    """Whether it is a sentence above sentences, or has the pattern of digits that a date or an id below it has."""
    if len(cell.split()) >= 4:
        return 2 * sum(len(other.split()) >= 4 for other in column) > len(column)
    pattern = re.sub(r"\d+", "0", cell)
    return "0" in pattern and any(re.sub(r"\d+", "0", other) == pattern for other in column)


def named_frames(columns: list[pa.Array], lines: np.ndarray, header: Header, part: Part) -> Iterator[Frame | Problem]:
    """Trim the cells, and leave out blank rows, repeats of the header, units, totals and empty unnamed columns."""
    columns = list(map(trimmed, columns))
    blank, repeats = _blank_and_repeated(columns, header)
    for line in lines[repeats].tolist():
        yield Problem(f"{part.name}:{line}", "repeats the header")
    if (blank | repeats).any():
        keep = ~(blank | repeats)
        columns, lines = [column.filter(keep) for column in columns], lines[keep]
    if odd := odd_rows_of(columns, _starts_under(header, lines), candidates_in(columns, np.array([len(lines)]))):
        yield from (Problem(f"{part.name}:{lines[at]}", odd[at]) for at in sorted(odd))
        rest = np.delete(np.arange(len(lines)), list(odd))
        columns, lines = [column.take(rest) for column in columns], lines[rest]
    named = {
        name: column
        for at, (name, column) in enumerate(zip(header.names, columns, strict=True))
        if at not in header.unnamed or pc.any(pc.not_equal(column, "")).as_py()
    }
    yield Frame(named, lines)


def plain_frames(columns: list[pa.Array], lines: Sequence[np.ndarray], header: Header) -> list[Frame] | None:
    """`named_frames` of several parts whose rows lie end to end, unless it would have anything to leave out."""
    columns = list(map(trimmed, columns))
    if header.unnamed or any(rows.any() for rows in _blank_and_repeated(columns, header)):
        return None
    frames, start, candidates = [], 0, candidates_in(columns, np.cumsum(list(map(len, lines))))
    for own in lines:
        some = [column.slice(start, len(own)) for column in columns]
        if odd_rows_of(some, _starts_under(header, own), candidates[start : start + len(own)]):
            return None
        frames.append(Frame(dict(zip(header.names, some, strict=True)), own))
        start += len(own)
    return frames


def _starts_under(header: Header, lines: np.ndarray) -> bool:
    return bool(len(lines) and header.end > header.title_lines and lines[0] == header.end + 1)


def trimmed(column: pa.Array) -> pa.Array:
    """Cells of text without the spaces around them."""
    return pc.utf8_trim(column, SPACES) if _may_have_spaces(column) else column


def _blank_and_repeated(columns: list[pa.Array], header: Header) -> tuple[np.ndarray, np.ndarray]:
    """Which rows are blank, and which repeat the header."""
    blank = _rows_equal_to(columns, [""] * len(columns))
    as_written = ["" if at in header.unnamed else name for at, name in enumerate(header.names)]
    return blank, _rows_equal_to(columns, as_written) & ~blank & (len(columns) > 1)


def _may_have_spaces(column: pa.Array) -> bool:
    data = np.frombuffer(column.buffers()[2] or b"", np.int8)
    return bool(data.min(initial=127) <= ord(" "))  # Bytes beyond ASCII are negative here.


def _rows_equal_to(columns: list[pa.Array], cells: list[str]) -> np.ndarray:
    equal = np.ones(len(columns[0]), bool)
    for column, cell in zip(columns, cells, strict=True):
        equal &= sizes_of(column) == len(cell.encode())
        if not equal.any():
            break
        equal &= pc.equal(column, cell).to_numpy(zero_copy_only=False)
    return equal
