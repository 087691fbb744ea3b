"""Find a delimited file's delimiter and header from its first lines."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from shardmill.errors import ConfigError, DataError
from shardmill.schema.names import plain, usable_names
from shardmill.schema.settings import SourceSettings
from shardmill.sources.text_chunks import TextFile, quoted_cells

_DELIMITERS = "\t;|,"  # On a tie the first wins: commas are the likeliest to stand inside cells.
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|\.\d+)([eE][-+]?\d+)?")
_SAMPLE_ROWS, _TITLE_ROWS = 200, 30

Row = tuple[int, int, list[str]]
"""The numbers of its first and last line, and its cells."""


class Dialect(TextFile):
    names: tuple[str, ...]
    unnamed: tuple[int, ...]
    title_lines: int
    header_end: int
    """The last line that is not data."""


def split_records(data: bytes, delimiter: str, first_line: int = 1) -> Iterator[tuple[int, int, list[bytes] | None]]:
    """The slow, forgiving parser. A record whose quote never closes has no cells."""
    mark, quoted = delimiter.encode(), quoted_cells(delimiter)
    bare = re.compile(rb"[^%b\n]*" % re.escape(mark))
    at, line = 0, first_line
    while at < len(data):
        end = data.find(b"\n", at)
        end = len(data) if end < 0 else end
        if data.find(b'"', at, end) < 0:
            yield line, line, data[at:end].rstrip(b"\r").split(mark)
            at, line = end + 1, line + 1
            continue
        cells, start, sound = [], at, True
        while True:
            if cell := quoted.match(data, at):
                cells.append(cell[1].replace(b'""', b'"'))
            else:
                cell = bare.match(data, at)
                assert cell
                cells.append(cell[0].rstrip(b"\r"))
                sound &= delimiter == "\t" or not (cell[0].lstrip().startswith(b'"') and cell[0].count(b'"') % 2)
            at = cell.end()
            if data[at : at + 1] != mark:
                break
            at += 1
        last = line + data.count(b"\n", start, at)
        yield line, last, cells if sound else None
        at, line = at + 1 + (data[at : at + 1] == b"\r"), last + 1


def _rows(text: str, delimiter: str, skip: int) -> list[Row]:
    records = split_records(text.encode(errors="replace"), delimiter)
    rows = ((first, last, [cell.decode().strip() for cell in cells or []]) for first, last, cells in records)
    return list(islice((row for row in rows if row[0] > skip and any(row[2])), _SAMPLE_ROWS))


def _usual_width(rows: list[Row]) -> tuple[int, float]:
    """The commonest number of cells, and the share of rows that have it."""
    widths = Counter(len(cells) for *_, cells in rows)
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    return width, widths[width] / max(1, len(rows))


def likeliest_delimiter(text: str, skip: int = 0) -> tuple[str, float]:
    """The delimiter that gives the most even rows, and how even. 0 means one column."""
    best, best_score = ",", (0.0, 0)
    for delimiter in _DELIMITERS:
        rows = _rows(text, delimiter, skip) if delimiter in text else []
        width, share = _usual_width(rows)
        if width > 1 and share >= 0.5:
            wordy = any(len(cells) == width and not _numbers(cells) for *_, cells in rows[:_TITLE_ROWS])
            if (score := (share + wordy, 0)) > best_score:
                best, best_score = delimiter, score
    return best, best_score[0] - (best_score[0] > 1)


def _numbers(cells: list[str]) -> set[int]:
    return {at for at, cell in enumerate(cells) if _NUMBER.fullmatch(cell)}


def _looks_like_data(cells: list[str], below: list[Row]) -> bool:
    """It has numbers wherever the rows below have, and they are not years or positions."""
    counts = Counter(at for *_, row in below for at in _numbers(row))
    numeric = {at for at, count in counts.items() if count > len(below) / 2 and cells[at : at + 1] != [""]}
    values = [cells[at] for at in sorted(_numbers(cells))]
    if not values or len(numeric & _numbers(cells)) < max(1, len(numeric) * 0.75):
        return False
    counting = values == [str(number) for number in range(len(values))]
    years = all(re.fullmatch(r"(19|20)\d\d", value) for value in values)
    return len(values) < 2 or not (counting or years)


def _header_row(rows: list[Row], width: int, settings: SourceSettings) -> int:
    if settings.skip_lines is not None:
        return 0
    label = plain(settings.label or "").casefold()
    for at, (*_, cells) in enumerate(rows[:_TITLE_ROWS] if label and not label.isdigit() else []):
        names = [plain(cell).casefold() for cell in cells if cell]
        if label in names and len(names) >= min(2, width):
            return at
    for at, (*_, cells) in enumerate(rows[:_TITLE_ROWS]):
        filled = sum(map(bool, cells))
        padded_title = width > 1 and cells[0] and filled <= max(1, width // 4) and settings.header is not False
        if len(cells) == width and not padded_title:
            # R leaves out the name of its first column, and some programs end only data rows with a delimiter.
            almost = at and width > 2 and sum(map(bool, rows[at - 1][2])) >= width - 1
            return at - 1 if almost and settings.header is not False and _numbers(cells) else at
    return 0


def sniff_dialect(text: str, file: TextFile, settings: SourceSettings, url: str) -> Dialect:
    hint = re.match(r'"?sep=([\t -~])"?[^\w\n]*\n', text)  # Excel's own first line.
    skip = max(settings.skip_lines or 0, bool(hint))
    delimiter = settings.delimiter or (hint[1] if hint else likeliest_delimiter(text, skip)[0])
    rows = _rows(text, delimiter, skip)
    if not rows:
        raise DataError(f"{url} is empty.")
    width, _ = _usual_width(rows)
    at = _header_row(rows, width, settings)
    first, last, header = rows[at]
    below = [row for row in rows[at + 1 :] if len(row[2]) == width]
    if settings.header is False:
        first = last = skip + 1  # With no header to mark where the data starts, nothing passes for a title.
        header, last = [""] * width, last - 1
    elif settings.header is None and _looks_like_data(header, below):
        raise ConfigError(
            f"Line {first} of {url} looks like data, not like a header. Set source.header=false if there is "
            "no header (--label then takes a position, from 0), or source.header=true if this is one."
        )
    elif len(header) == width - 1 and all(cells[-1] for *_, cells in below[:5]) and len(below) > 2:
        header = ["row", *header]
    elif len(header) < width and not any(any(cells[len(header) :]) for *_, cells in below):
        header = header + [""] * (width - len(header))
    return Dialect(
        encoding=file.encoding,
        bare_returns=file.bare_returns,
        delimiter=delimiter,
        names=tuple(usable_names(header)),
        unnamed=tuple(at for at, name in enumerate(header) if not name and settings.header is not False),
        title_lines=first - 1,
        header_end=last,
    )
