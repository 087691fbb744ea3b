"""Cut a text file into chunks of whole records, so that they can be parsed in parallel and in bounded memory.

A record ends at a line end, unless that lies inside a quoted cell.
"""

import codecs
import contextlib
import io
import re
from collections.abc import Iterator
from itertools import islice, pairwise, takewhile
from typing import BinaryIO, NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import DamageError, DataError, MissingError, StaleError
from shardmill.records.arrays import BINARY, empty_bytes, sizes_of
from shardmill.records.checksums import checksum
from shardmill.records.stretches import in_threads
from shardmill.schema.settings import LimitSettings
from shardmill.schema.stored import Stored
from shardmill.sources.base import Problem
from shardmill.sources.files.encodings import as_text, encoding_of
from shardmill.sources.files.streams import FunctionStream, content_size, head_of, open_data
from shardmill.sources.parts import Part, printable
from shardmill.storage.folder import Folder, Range

CHUNK_BYTES = 8 << 20
_SEARCHED_BYTES, _CACHED_BYTES, _TAIL_BYTES = 2 << 20, 512 << 10, 64 << 10
_FEWEST_AHEAD = 16
_QUOTE, _NEWLINE, _RETURN = b'"\n\r'
# A record that holds this is rejected. It stands for bytes that the encoding cannot decode.
_UNDECODABLE = "shardmill-undecodable"
codecs.register_error(_UNDECODABLE, lambda error: ("\udcff", cast(UnicodeDecodeError, error).end))


class TextFile(Stored):
    """How a file's text is written.

    `delimiter` is set if cells may be quoted. `bare_returns` is the line end of old Macs. With `escapes`, a
    quote within a cell is written with a backslash.
    """

    encoding: str
    bare_returns: bool
    delimiter: str | None = None
    escapes: bool = False

    @property
    def is_plain(self) -> bool:
        """Whether its bytes are read as they are."""
        return self.encoding == "utf-8" and not (self.bare_returns or self.escapes)


class Chunk(NamedTuple):
    """UTF-8 that ends with a newline. A record beyond the size limit comes as a chunk with no data."""

    data: bytes | None
    first_line: int
    size: int


def look_at_text(folder: Folder, file: Part, setting: str | None, limits: LimitSettings) -> tuple[TextFile, str]:
    """How a file is encoded, and the whole lines at its start."""
    head = head_of(folder, file, 1 << 18)
    if as_text(head, setting) is None:
        raise DataError(f"{printable(folder.url(file.path))} is not text. If it is, set source.encoding.")
    with open_data(folder, file, limits) as stream:
        if stream.seekable() and head.isascii() and not (setting or folder.remote):
            stream.seek(_end_of_ascii(folder, file))
        try:
            encoding = encoding_of(head, setting, iter(lambda: stream.read(1 << 18), b""))
        except UnicodeDecodeError as error:
            raise DataError(
                f"{printable(folder.url(file.path))} begins as UTF-8, but has other bytes, in "
                f"{error.object[max(0, error.start - 30) : error.end + 10]!r}. Mend those, or set "
                'source.encoding="utf-8" to reject their rows. If it has another encoding, name that.'
            ) from None
        content_size(stream)  # A compressed file is read to its end in any case: it may be cut short.
    text = head.decode(encoding, "replace").removeprefix("\ufeff")
    unquoted = re.sub(r'"[^"]*"', "", text)
    bare_returns = unquoted.count("\r") > 2 * unquoted.count("\n")
    text = re.sub(r"\r\n?", "\n", text) if bare_returns else text
    if len(head) == 1 << 18 and "\n" in text:
        text = text[: text.rindex("\n") + 1]
    return TextFile(encoding=encoding, bare_returns=bare_returns), text


def _end_of_ascii(folder: Folder, file: Part) -> int:
    """How many bytes of a large file are sure to say nothing of its encoding. Threads share the search."""

    def is_ascii(start: int) -> bool:
        return bool(_bytes_between(folder, file, start, start + _SEARCHED_BYTES).view(np.int8).min() > 0)

    starts = range(0, file.size - _SEARCHED_BYTES, _SEARCHED_BYTES)
    return _SEARCHED_BYTES * sum(takewhile(bool, in_threads(is_ascii, starts)))


def cut(folder: Folder, file: Part, text: TextFile, limits: LimitSettings) -> list[Part]:
    """Plain UTF-8 becomes a part for each chunk. Anything else can only be read from its start."""
    with open_data(folder, file, limits) as stream:
        if not stream.seekable() or not text.is_plain or file.size <= CHUNK_BYTES:
            return [file]
        parts, at, line = [], 0, 1
        for size, lines, digest in _measured(folder, file, stream, text.delimiter, limits):
            parts.append(file._replace(start=at, stop=at + size, first=line, digest=digest))
            at, line = at + size, line + lines
        return parts


class _Measured(NamedTuple):
    """A chunk's bytes and newlines, and its hash unless it is beyond the size limit."""

    size: int
    lines: int
    digest: str


def _measured(
    folder: Folder, file: Part, stream: BinaryIO, delimiter: str | None, limits: LimitSettings
) -> Iterator[_Measured]:
    """The chunks of `_chunks`, side by side.

    As a rule one ends at its last line end, which a small read finds. So many are cut there at once, and threads
    check that no quote is open. Where one is, `_chunks` takes over, for some chunks.
    """

    def measure(bounds: tuple[int, int]) -> _Measured | None:
        data = _bytes_between(folder, file, *bounds)
        if delimiter and _count(data, _QUOTE):
            quotes = regular_quotes(data.data, delimiter)
            if quotes is None or len(quotes) % 2:
                return None
        return _Measured(len(data), count_lines(data.data), checksum(data))

    at, ahead = 0, _FEWEST_AHEAD
    while True:
        edges = _last_line_ends(folder, file, at, ahead)
        plain = list(takewhile(bool, in_threads(measure, list(pairwise(edges)))))
        yield from filter(None, plain)
        at = edges[len(plain)]
        if len(plain) == ahead:
            ahead *= 2
            continue
        stream.seek(at)
        start, ahead = at, _FEWEST_AHEAD
        for data, _, size in islice(_chunks(stream, delimiter, limits), _FEWEST_AHEAD):
            yield _Measured(size, count_lines(data), checksum(data)) if data else _Measured(size, 1, "")
            at += size
        if at == start or at >= file.size:
            return


def _last_line_ends(folder: Folder, file: Part, start: int, most: int) -> list[int]:
    """`start`, and where some chunks after it would end if no cell were quoted. The file's last is not among them."""
    edges, tail = [start], min(_TAIL_BYTES, CHUNK_BYTES)
    while len(edges) <= most and edges[-1] + CHUNK_BYTES < file.size:
        first = edges[-1] + CHUNK_BYTES - tail
        if (newline := _bytes_between(folder, file, first, first + tail).tobytes().rfind(b"\n")) < 0:
            break
        edges.append(first + newline + 1)
    return edges


def _bytes_between(folder: Folder, file: Part, start: int, end: int) -> np.ndarray:
    """Just these bytes, where a remote file's stream would fetch megabytes ahead."""
    data = empty_bytes(end - start)
    try:
        folder.read_into([Range(file.path, start, len(data))], data.data)
    except (DamageError, MissingError) as error:
        raise StaleError(f"{printable(folder.url(file.path))} changed while it was being read.") from error
    return data


def read_chunks(folder: Folder, part: Part, text: TextFile, limits: LimitSettings) -> Iterator[Chunk]:
    """The part's text as UTF-8, in chunks of whole records."""
    with open_data(folder, part, limits) as stream:
        chunks: Iterator[Chunk]
        if not part.stop:
            chunks = _chunks(_as_utf8(stream, text), text.delimiter, limits)
        elif (size := part.stop - part.start) > _longest(limits) + CHUNK_BYTES:
            chunks = iter([Chunk(None, part.first, size)])
        else:
            stream.seek(part.start)
            found = stream.read(size)
            if part.digest and checksum(found) != part.digest:
                raise StaleError(f"{printable(folder.url(part.path))} changed while it was being read.")
            chunks = iter([Chunk(found, part.first, size)])
        for chunk in chunks:
            data = chunk.data
            if data is not None:
                data = data.removeprefix(codecs.BOM_UTF8) if chunk.first_line == 1 else data
                data = data if data.endswith(b"\n") else data.removesuffix(b"\x1a") + b"\n"
            yield chunk._replace(data=data)


def _as_utf8(stream: BinaryIO, text: TextFile) -> BinaryIO:
    if text.is_plain:
        return stream
    decoded = io.TextIOWrapper(stream, text.encoding, _UNDECODABLE, newline=None if text.bare_returns else "")

    def pull(size: int) -> bytes:
        try:
            some = decoded.read(1 << 18)
            if text.escapes:  # A block must not end between a backslash and what it escapes.
                some = with_doubled_quotes(some + decoded.read((len(some) - len(some.rstrip("\\"))) % 2))
            return some.encode(errors="surrogateescape")
        except UnicodeError as error:
            raise DataError(f"The text is not {text.encoding} ({error}). Set source.encoding.") from error

    return cast(BinaryIO, io.BufferedReader(FunctionStream(pull)))


def with_doubled_quotes(text: str) -> str:
    """Text with backslashes before its quotes and its backslashes, as a standard CSV has it."""
    return re.sub(r'\\(["\\])', lambda found: '""' if found[1] == '"' else "\\", text)


def _longest(limits: LimitSettings) -> int:
    return int(limits.record_mb * 2**20)


def _chunks(stream: BinaryIO, delimiter: str | None, limits: LimitSettings) -> Iterator[Chunk]:
    held, line = b"", 1
    wanted = 2 * CHUNK_BYTES  # The second half shows whether the first one's quotes close.
    while True:
        held += stream.read(max(0, wanted - len(held)))
        last = len(held) < wanted
        if last and len(held) <= CHUNK_BYTES:
            if held:
                yield Chunk(held, line, len(held))
            return
        end = _chunk_end(held, delimiter, last)
        if not end and not last and len(held) <= _longest(limits) + CHUNK_BYTES:
            wanted = min(2 * wanted, _longest(limits) + CHUNK_BYTES + 1)
            continue
        if not end and not last:
            size, held = _pass_over_line(stream, held)
            yield Chunk(None, line, size)
            line += 1
        else:
            end = end or len(held)
            yield Chunk(held[:end], line, end)
            line += count_lines(memoryview(held)[:end])
            held = held[end:]
        wanted = 2 * CHUNK_BYTES


def count_lines(data: bytes | memoryview) -> int:
    """How many newlines there are."""
    return _count(np.frombuffer(data, np.uint8), _NEWLINE)


def _count(data: np.ndarray, byte: int) -> int:
    blocks = (data[at : at + _CACHED_BYTES] for at in range(0, len(data), _CACHED_BYTES))
    return sum(int(np.count_nonzero(block == byte)) for block in blocks)


def _pass_over_line(stream: BinaryIO, held: bytes) -> tuple[int, bytes]:
    size = 0
    while held and b"\n" not in held:
        size, held = size + len(held), stream.read(1 << 20)
    end = held.find(b"\n") + 1
    return size + end, held[end:]


def _chunk_end(data: bytes, delimiter: str | None, last: bool) -> int:
    """The end of the last record within CHUNK_BYTES, else of the first record, else 0."""
    end = data.rfind(b"\n", 0, CHUNK_BYTES) + 1 or data.find(b"\n") + 1
    if not end or delimiter is None or data.find(b'"', 0, end) < 0:
        return end
    quotes = regular_quotes(data[:end], delimiter)
    if quotes is None:
        quotes = np.array([cell.span() for cell in quoted_cells(delimiter).finditer(data)], int).reshape(-1)
    elif len(quotes) % 2:  # The line end is inside a cell. Cut before the record that holds it, if one does.
        earlier = record_ends(data[:end], quotes)
        if len(earlier):
            return int(earlier[-1])
        cell = quoted_cells(delimiter).match(data, int(quotes[-1]))
        if not last and not cell and b'"' not in data[end:].replace(b'""', b""):
            return 0
        quotes = np.array([cell.span() for cell in quoted_cells(delimiter).finditer(data)], int).reshape(-1)
    else:
        return end
    ends = record_ends(data, quotes - np.arange(len(quotes)) % 2)
    return int(ends[max(0, int(np.searchsorted(ends, end, side="right")) - 1)]) if len(ends) else 0


def quoted_cells(delimiter: str) -> re.Pattern[bytes]:
    """The pattern of a cell in quotes. A quote that does not open a well-closed cell is an ordinary character."""
    mark, spaces = re.escape(delimiter.encode()), b"" if delimiter == " " else b" *+"
    return re.compile(rb'(?<![^%b\n])%b"((?:[^"]++|"")*+)"%b(?=%b|\r?\n|\Z)' % (mark, spaces, spaces, mark))


def regular_quotes(data: bytes | memoryview, delimiter: str) -> np.ndarray | None:
    """The quotes' positions, if every second one opens a cell and the others close it, as RFC 4180 has it."""
    array = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(array == _QUOTE)
    edge = np.zeros(256, bool)
    edge[[ord(delimiter), _NEWLINE, _QUOTE]] = True
    opening = edge[array[quotes[::2] - 1]].all()  # Before the first byte comes the last, which is a newline.
    edge[_RETURN] = True
    return quotes if opening and edge[array.take(quotes[1::2] + 1, mode="clip")].all() else None


def record_ends(data: bytes, quotes: np.ndarray) -> np.ndarray:
    """The position after each line end that stands outside the pairs of `quotes`."""
    newlines = np.flatnonzero(np.frombuffer(data, np.uint8) == _NEWLINE)
    return newlines[np.searchsorted(quotes, newlines) % 2 == 0] + 1


def too_long(limits: LimitSettings) -> str:
    """The reason for rejecting a record beyond the size limit."""
    return f"larger than limits.record_mb ({limits.record_mb:g} MB)"


def is_utf8(data: bytes) -> bool:
    """Whether all of the bytes are valid UTF-8."""
    with contextlib.suppress(UnicodeDecodeError):
        return data.isascii() or bool(data.decode())
    return False


NOT_TEXT = "holds bytes that are not valid in the file's encoding (source.encoding)"


def sound_lines(chunk: Chunk, part: Part, limits: LimitSettings) -> tuple[pa.Array, np.ndarray, list[Problem]]:
    """The lines that are not blank, their numbers, and those that are no text. U+2028 and form feed end no line."""
    if chunk.data is None:
        return pa.array([], BINARY), np.empty(0, int), [Problem(f"{part.name}:{chunk.first_line}", too_long(limits))]
    lines = pc.split_pattern(pa.array([chunk.data], BINARY), b"\n").values
    numbers = np.arange(len(lines)) + chunk.first_line
    broken = np.zeros(len(lines), bool)
    if not is_utf8(chunk.data):
        broken = np.array([not is_utf8(line) for line in lines.to_pylist()])
    problems = [Problem(f"{part.name}:{number}", NOT_TEXT) for number in numbers[broken].tolist()]
    lines, numbers = pc.ascii_rtrim(lines.filter(~broken).cast(pa.large_string()), "\r"), numbers[~broken]
    filled = sizes_of(pc.ascii_ltrim_whitespace(lines)) > 0
    return lines.filter(filled), numbers[filled], problems
