"""CSV, TSV and their kin. Every cell is read as text, so nothing is lost before the types are known."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv

from shardmill.records.arrays import BINARY, offsets_of, whole
from shardmill.sources.base import Problem
from shardmill.sources.columns.arrow_types import TEXT
from shardmill.sources.files import text_chunks
from shardmill.sources.files.text_chunks import TextFile
from shardmill.sources.parts import Part
from shardmill.sources.tables.frames import FileStart, Frame, TableFormat
from shardmill.sources.tables.layout.dialect import (
    Dialect,
    find_delimiter,
    first_rows,
    likeliest_delimiter,
    sniff_dialect,
    split_records,
)
from shardmill.sources.tables.layout.header import named_frames, plain_frames, usual_width
from shardmill.sources.tables.layout.stray_quotes import joined_rows
from shardmill.sources.tables.layout.tab_quotes import quotes_are_characters

_JOINED = (
    "two quotes join several rows (set source.quotes=false if they are only characters, or true if it is one cell)"
)
_MOST_BYTES_TOGETHER = 16 << 20  # Small files may be compressed.


@dataclass(frozen=True)
class Delimited(TableFormat):
    """Text whose cells are parted by one character. A part's `detail` is its file's `Dialect`."""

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
        dialect = self._dialect(file, text, head)
        return text_chunks.cut(self.folder, file._replace(detail=dialect.model_dump_json()), dialect.text, self.limits)

    def _dialect(self, file: Part, text: TextFile, head: str) -> Dialect:
        quoted = self.settings.quotes
        if quoted is not False and _has_escapes(head, find_delimiter(head, self.settings)[0]):
            text, head, quoted = text.model_copy(update={"escapes": True}), text_chunks.with_doubled_quotes(head), True
        if quoted is None:
            delimiter, skip = find_delimiter(head, self.settings)
            width = usual_width(first_rows(head, delimiter, skip))[0] if delimiter == "\t" else 0
            chunks = (chunk.data or b"" for chunk in text_chunks.read_chunks(self.folder, file, text, self.limits))
            quoted = width < 2 or not quotes_are_characters(chunks, width)
        return sniff_dialect(head, text, self.settings, self.folder.url(file.name), quoted)

    def describe(self, part: Part) -> dict[str, str | int | bool]:
        dialect = _dialect_of(part.detail)
        found: dict[str, str | int | bool] = {} if dialect.gap else {"delimiter": dialect.delimiter}
        found["encoding"] = dialect.text.encoding
        if dialect.header.title_lines:
            found["skip_lines"] = dialect.header.title_lines
        return found if dialect.quoted else found | {"quotes": False}

    def frames(self, part: Part) -> Iterator[Frame | Problem]:
        dialect = _dialect_of(part.detail)
        for chunk in text_chunks.read_chunks(self.folder, part, dialect.text, self.limits):
            if chunk.data is None:
                yield Problem(f"{part.name}:{chunk.first_line}", text_chunks.too_long(self.limits))
                continue
            data, line = self._below_header(chunk.data, chunk.first_line, dialect)
            parsed = _quickly(data, dialect, line) or _carefully(data, dialect, line, part)
            parsed = self._without_joined_rows(parsed, data, dialect, line, part)
            yield from parsed.problems
            yield from named_frames(parsed.columns, parsed.lines, dialect.header, part)

    def frames_together(self, parts: Sequence[Part]) -> list[Frame] | None:
        """The rows of all the files are laid end to end, since a call of the parser costs as much as hundreds."""
        dialect, texts, first_lines, size = _dialect_of(parts[0].detail), [], [], 0
        for part in parts:
            chunks = list(islice(text_chunks.read_chunks(self.folder, part, dialect.text, self.limits), 2))
            if len(chunks) != 1 or not chunks[0].data or (size := size + chunks[0].size) > _MOST_BYTES_TOGETHER:
                return None
            data, line = self._below_header(chunks[0].data, chunks[0].first_line, dialect)
            texts.append(data)
            first_lines.append(line)
        parsed = _quickly(data := b"".join(texts), dialect, first_line=0) if all(texts) else None
        starts = offsets_of(np.array([text.count(b"\n") for text in texts]))[:-1]
        if not parsed or not np.isin(starts, parsed.lines).all():  # A quote would reach from one file into the next.
            return None
        if self._without_joined_rows(parsed, data, dialect, 0, parts[0]).problems:
            return None
        by_file = np.split(parsed.lines, np.searchsorted(parsed.lines, starts[1:]))
        lines = [own - start + first for own, start, first in zip(by_file, starts, first_lines, strict=True)]
        return plain_frames(parsed.columns, lines, dialect.header)

    def _without_joined_rows(
        self, parsed: "_Parsed", data: bytes, dialect: Dialect, line: int, part: Part
    ) -> "_Parsed":
        """They become rejects, unless a setting says what quotes mean."""
        if self.settings.quotes is not None or not dialect.quoted or not dialect.delimiter.isascii():
            return parsed
        refused = [int(one.source.rpartition(":")[2]) for one in parsed.problems]
        starts = np.union1d(parsed.lines, refused).astype(int) if refused else parsed.lines
        joined = joined_rows(data, starts - line, dialect.delimiter, parsed.columns)
        found = {int(starts[at]): size for at, size in joined.items() if starts[at] not in refused}
        if not found:
            return parsed
        keep = ~np.isin(parsed.lines, list(found))
        problems = [Problem(f"{part.name}:{start}", _JOINED, lost=size) for start, size in found.items()]
        return _Parsed([one.filter(keep) for one in parsed.columns], parsed.lines[keep], parsed.problems + problems)

    def _below_header(self, data: bytes, first_line: int, dialect: Dialect) -> tuple[bytes, int]:
        """A chunk's rows, and the line that they start on."""
        line = max(first_line, dialect.header.end + 1)
        return self._delimited(data.split(b"\n", line - first_line)[-1], dialect), line

    def _delimited(self, data: bytes, dialect: Dialect) -> bytes:
        """Whole lines with the dialect's delimiter between their cells."""
        return data


class _Parsed(NamedTuple):
    columns: list[pa.Array]
    lines: np.ndarray
    problems: list[Problem]


@lru_cache(maxsize=16)
def _dialect_of(detail: str) -> Dialect:
    return Dialect.model_validate_json(detail)


def _has_escapes(head: str, delimiter: str) -> bool:
    """Whether the quotes enclose whole cells only if a backslash escapes them, as MySQL and Spark write them."""
    if '\\"' not in head:
        return False
    standard, escaped = (
        text_chunks.regular_quotes(text.encode(errors="replace"), delimiter) is not None
        for text in (head, text_chunks.with_doubled_quotes(head))
    )
    return escaped and not standard


def _is_prose(text: str, line: str, delimiter: str) -> bool:
    """Sentences have commas too, but a space after each, and no bare numbers between them."""
    spaced = delimiter in ",;" and text.count(f"{delimiter} ") > text.count(delimiter) / 2
    return spaced and not any(re.fullmatch(r"\s*[-\d.]+\s*", cell) for cell in line.split(delimiter))


def _quickly(data: bytes, dialect: Dialect, first_line: int) -> _Parsed | None:
    """pyarrow parses a chunk with regular quotes and even rows, as one block: it mangles CRLF at block edges."""
    has_quotes = dialect.quoted and b'"' in data
    quotes = text_chunks.regular_quotes(data, dialect.delimiter) if has_quotes else np.empty(0, int)
    if not data or quotes is None or len(quotes) % 2 or data.startswith(b"\xef\xbb\xbf"):
        return None
    names = dialect.header.names
    try:
        table = csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
            csv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char='"' if dialect.quoted else False,
                newlines_in_values=has_quotes,
                ignore_empty_lines=False,
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(names, TEXT), null_values=[], check_utf8=not data.isascii()),
        )
    except pa.ArrowInvalid:
        return None
    if has_quotes:
        newlines = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        ends = np.flatnonzero(np.searchsorted(quotes, newlines) % 2 == 0)
    else:
        ends = np.arange(text_chunks.count_lines(data))
    if len(ends) != len(table):  # pyarrow also ends a row at a lone carriage return.
        return None
    return _Parsed([whole(column) for column in table.columns], np.append(0, ends[:-1] + 1) + first_line, [])


def _carefully(data: bytes, dialect: Dialect, first_line: int, part: Part) -> _Parsed:
    """Row by row, so that a bad one is a reject and the rest are kept."""
    width, sound = len(dialect.header.names), text_chunks.is_utf8(data)
    needed = max(set(range(width)) - set(dialect.header.unnamed), default=0) + 1
    rows, lines, problems = [], [], []
    for line, _, cells in split_records(data, dialect.delimiter, first_line, dialect.quoted):
        reason = None
        if cells is None:
            reason = "a quote is never closed (if quotes are only characters, set source.quotes=false)"
        elif not sound and not all(map(text_chunks.is_utf8, cells)):
            reason = text_chunks.NOT_TEXT
        elif len(cells) >= needed and not b"".join(cells[width:]).strip():
            rows.append((cells + [b""] * (width - len(cells)))[:width])
            lines.append(line)
        elif b"".join(cells).strip():
            reason = f"has {len(cells)} cells, and the header {width}"
        if reason:
            problems.append(Problem(f"{part.name}:{line}", reason))
    columns = zip(*rows, strict=True) if rows else [()] * width
    return _Parsed([pa.array(column, BINARY).cast(TEXT) for column in columns], np.array(lines, int), problems)
