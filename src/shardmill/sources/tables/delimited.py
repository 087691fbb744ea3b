"""CSV, TSV and their kin. Every cell is read as text, so nothing is lost before the types are known."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from shardmill.records.arrays import whole
from shardmill.sources import text_chunks
from shardmill.sources.base import Problem
from shardmill.sources.parts import Part
from shardmill.sources.tables.dialect import Dialect, likeliest_delimiter, sniff_dialect, split_records
from shardmill.sources.tables.frames import FileStart, Frame, TableFormat

_TEXT = pa.large_string()


@dataclass(frozen=True)
class Delimited(TableFormat):
    """Text whose cells are parted by one character."""

    named = re.compile(r"\.(csv|tsv)(\.\w+)?$", re.IGNORECASE)
    untyped = True

    @classmethod
    def recognises(cls, start: FileStart) -> bool:
        if not start.text or not start.lines or start.is_document:
            return False
        if cls.named.search(start.path):
            return True
        delimiter, evenness = likeliest_delimiter(start.text)
        return evenness >= 0.9 and len(start.lines) > 1 and not _is_prose(start.text, start.lines[-1], delimiter)

    def cut(self, file: Part) -> list[Part]:
        text, head = text_chunks.look_at_text(self.folder, file, self.settings.encoding, self.limits)
        dialect = sniff_dialect(head, text, self.settings, self.folder.url(file.name))
        return text_chunks.cut(self.folder, file._replace(detail=dialect.model_dump_json()), dialect, self.limits)

    def describe(self, part: Part) -> dict[str, str | int | bool]:
        dialect = Dialect.model_validate_json(part.detail)
        found: dict[str, str | int | bool] = {"delimiter": dialect.delimiter or ",", "encoding": dialect.encoding}
        return found | ({"skip_lines": dialect.title_lines} if dialect.title_lines else {})

    def frames(self, part: Part) -> Iterator[Frame | Problem]:
        dialect = Dialect.model_validate_json(part.detail)
        for chunk in text_chunks.read_chunks(self.folder, part, dialect, self.limits):
            if chunk.data is None:
                yield Problem(f"{part.name}:{chunk.first_line}", text_chunks.too_long(self.limits))
                continue
            data = chunk.data.split(b"\n", max(0, dialect.header_end + 1 - chunk.first_line))[-1]
            line = max(chunk.first_line, dialect.header_end + 1)
            problems: list[Problem] = []
            columns, lines = _quickly(data, dialect, line) or _carefully(data, dialect, line, part, problems)
            yield from problems
            yield from _tidied(columns, lines, dialect, part)


def _is_prose(text: str, line: str, delimiter: str) -> bool:
    """Sentences have commas too, but a space after each, and no bare numbers between them."""
    spaced = delimiter in ",;" and text.count(f"{delimiter} ") > text.count(delimiter) / 2
    return spaced and not any(re.fullmatch(r"\s*[-\d.]+\s*", cell) for cell in line.split(delimiter))


def _quickly(data: bytes, dialect: Dialect, first_line: int) -> tuple[list[pa.Array], np.ndarray] | None:
    """pyarrow parses a chunk with regular quotes and even rows, as one block: it mangles CRLF at block edges."""
    assert dialect.delimiter
    quotes = text_chunks.regular_quotes(data, dialect.delimiter) if b'"' in data else np.empty(0, int)
    if not data or quotes is None or len(quotes) % 2 or data.startswith(b"\xef\xbb\xbf"):
        return None
    try:
        table = csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(column_names=dialect.names, block_size=len(data) + 1, use_threads=False),
            csv.ParseOptions(delimiter=dialect.delimiter, newlines_in_values=len(quotes) > 0, ignore_empty_lines=False),
            csv.ConvertOptions(column_types=dict.fromkeys(dialect.names, _TEXT), null_values=[]),
        )
    except pa.ArrowInvalid:
        return None
    newlines = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
    ends = np.flatnonzero(np.searchsorted(quotes, newlines) % 2 == 0)
    if len(ends) != len(table):  # pyarrow also ends a row at a lone carriage return.
        return None
    return [whole(column) for column in table.columns], np.append(0, ends[:-1] + 1) + first_line


def _carefully(
    data: bytes, dialect: Dialect, first_line: int, part: Part, problems: list[Problem]
) -> tuple[list[pa.Array], np.ndarray]:
    assert dialect.delimiter
    width, sound = len(dialect.names), text_chunks.is_utf8(data)
    needed = max(set(range(width)) - set(dialect.unnamed), default=0) + 1
    rows, lines = [], []
    for line, _, cells in split_records(data, dialect.delimiter, first_line):
        reason = None
        if cells is None:
            reason = "a quote is never closed"
        elif not sound and not all(map(text_chunks.is_utf8, cells)):
            reason = text_chunks.NOT_TEXT
        elif len(cells) == width or (len(cells) >= needed and not b"".join(cells[width:]).strip()):
            rows.append((cells + [b""] * (width - len(cells)))[:width])
            lines.append(line)
        elif b"".join(cells).strip():
            reason = f"has {len(cells)} cells, and the header {width}"
        if reason:
            problems.append(Problem(f"{part.name}:{line}", reason))
    columns = zip(*rows, strict=True) if rows else [()] * width
    return [pa.array(column, pa.large_binary()).cast(_TEXT) for column in columns], np.array(lines, int)


def _tidied(columns: list[pa.Array], lines: np.ndarray, dialect: Dialect, part: Part) -> Iterator[Frame | Problem]:
    """Trim the cells, and leave out blank rows, repeats of the header, and unnamed columns that are empty."""
    columns = [pc.utf8_trim(column, " \t\u00a0") if _may_have_spaces(column) else column for column in columns]
    blank = _rows_equal_to(columns, [""] * len(columns))
    header = ["" if at in dialect.unnamed else name for at, name in enumerate(dialect.names)]
    repeats = _rows_equal_to(columns, header) & ~blank & (len(columns) > 1)
    for line in lines[repeats].tolist():
        yield Problem(f"{part.name}:{line}", "repeats the header")
    if (blank | repeats).any():
        keep = ~(blank | repeats)
        columns, lines = [column.filter(keep) for column in columns], lines[keep]
    filled = [
        at not in dialect.unnamed or pc.any(pc.not_equal(column, "")).as_py() for at, column in enumerate(columns)
    ]
    named = zip(dialect.names, columns, filled, strict=True)
    yield Frame({name: column for name, column, wanted in named if wanted}, lines)


def _may_have_spaces(column: pa.Array) -> bool:
    data = np.frombuffer(column.buffers()[2] or b"", np.int8)
    return bool(data.min(initial=127) <= ord(" "))  # Bytes beyond ASCII are negative here.


def _rows_equal_to(columns: list[pa.Array], cells: list[str]) -> np.ndarray:
    equal = np.ones(len(columns[0]), bool)
    for column, cell in zip(columns, cells, strict=True):
        if equal.any():
            equal &= pc.equal(column, cell).to_numpy(zero_copy_only=False)
    return equal
