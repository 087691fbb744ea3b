"""Find a delimited file's delimiter and header from its first lines."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from shardmill.schema.settings import SourceSettings
from shardmill.schema.stored import Stored
from shardmill.sources.files.text_chunks import TextFile, quoted_cells
from shardmill.sources.tables.layout.header import (
    SAMPLE_ROWS,
    TITLE_ROWS,
    Header,
    TextRow,
    find_header,
    numbers_in,
    usual_width,
)

_DELIMITERS = "\t;|,"  # On a tie the first wins: commas are the likeliest to stand inside cells.
_EXCEL_HINT = re.compile(r'"?sep=([\t -~])"?[^\w\n]*\n')


class Dialect(Stored):
    """How one file is written. Unless it is `quoted`, a quote is a character like any other.

    `gap` is the pattern between the cells of a file that is aligned with spaces, and stands for the delimiter.
    """

    text: TextFile
    delimiter: str
    header: Header
    quoted: bool = True
    gap: str | None = None


class Record(NamedTuple):
    """A row's bytes by cell, and the lines on which it starts and ends. If a quote never closes it has no cells."""

    first: int
    last: int
    cells: list[bytes] | None


def split_records(data: bytes, delimiter: str, first_line: int = 1, quoted: bool = True) -> Iterator[Record]:
    """The slow, forgiving parser."""
    mark, quoted_cell = delimiter.encode(), quoted_cells(delimiter)
    bare_cell = re.compile(rb"[^%b\n]*" % re.escape(mark))
    at, line = 0, first_line
    while at < len(data):
        end = data.find(b"\n", at)
        end = len(data) if end < 0 else end
        if not quoted or data.find(b'"', at, end) < 0:
            yield Record(line, line, data[at:end].rstrip(b"\r").split(mark))
            at, line = end + 1, line + 1
            continue
        cells, start, sound = [], at, True
        while True:
            if cell := quoted_cell.match(data, at):
                cells.append(cell[1].replace(b'""', b'"'))
            else:
                cell = bare_cell.match(data, at)
                assert cell
                cells.append(cell[0].rstrip(b"\r"))
                left_open = cell[0].lstrip().startswith(b'"') and cell[0].count(b'"') % 2
                sound &= delimiter == "\t" or not left_open
            at = cell.end()
            if data[at : at + 1] != mark:
                break
            at += 1
        last = line + data.count(b"\n", start, at)
        yield Record(line, last, cells if sound else None)
        at, line = at + 1 + (data[at : at + 1] == b"\r"), last + 1


def first_rows(text: str, delimiter: str, skip: int = 0, quoted: bool = True) -> list[TextRow]:
    """The first rows that are not blank, after `skip` lines."""
    records = split_records(text.encode(errors="replace"), delimiter, quoted=quoted)
    rows = (TextRow(first, last, [cell.decode().strip() for cell in cells or []]) for first, last, cells in records)
    return list(islice((row for row in rows if row.first > skip and any(row.cells)), SAMPLE_ROWS))


@lru_cache(maxsize=1)  # A file's escapes, quotes and header each ask in turn.
def likeliest_delimiter(text: str, skip: int = 0) -> tuple[str, float]:
    """The delimiter that gives the most even rows, and how even. 0 means one column."""
    best, best_score = ",", (False, 0.0)
    for delimiter in _DELIMITERS:
        rows = first_rows(text, delimiter, skip) if delimiter in text else []
        width, evenness = usual_width(rows)
        if width > 1 and evenness >= 0.5:
            has_names = any(len(row.cells) == width and not numbers_in(row.cells) for row in rows[:TITLE_ROWS])
            if (has_names, evenness) > best_score:
                best, best_score = delimiter, (has_names, evenness)
    return best, best_score[1]


def find_delimiter(head: str, settings: SourceSettings) -> tuple[str, int]:
    """The delimiter, and the number of lines to pass over."""
    hint = _EXCEL_HINT.match(head)
    skip = max(settings.skip_lines or 0, int(bool(hint)))
    return settings.delimiter or (hint[1] if hint else likeliest_delimiter(head, skip)[0]), skip


def sniff_dialect(head: str, text: TextFile, settings: SourceSettings, url: str, quoted: bool = True) -> Dialect:
    """The dialect of a file that starts with `head`."""
    delimiter, skip = find_delimiter(head, settings)
    header = find_header(first_rows(head, delimiter, skip, quoted), settings, skip, url)
    text = text.model_copy(update={"delimiter": delimiter if quoted else None})
    return Dialect(text=text, delimiter=delimiter, header=header, quoted=quoted)
