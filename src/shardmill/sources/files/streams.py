"""Open a source's file, through whatever compression its first bytes show."""

import bz2
import contextlib
import gzip
import io
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, BinaryIO, cast

import pyarrow as pa

from shardmill.errors import DataError, MissingError, StoreError
from shardmill.records.framing import HEADER, frame_header
from shardmill.schema.settings import LimitSettings
from shardmill.sources.parts import Part, printable
from shardmill.storage.folder import Folder, Range

FREE_EXPANSION = 64 << 20
_BROKEN = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)


def is_tfrecord(head: bytes) -> bool:
    """Whether the bytes start with a record's size and its right CRC."""
    return len(head) >= HEADER and frame_header(int.from_bytes(head[:8], "little")) == head[:HEADER]


def compression_of(head: bytes) -> str | None:
    """The name of the compression that a file's first bytes show, if any."""
    if is_tfrecord(head):  # A record's size may begin with the same bytes as a compressed stream.
        return None
    for name, magic in (("gzip", b"\x1f\x8b\x08"), ("xz", b"\xfd7zXZ\0"), ("zstd", b"\x28\xb5\x2f\xfd")):
        if head.startswith(magic):
            return name
    if head[:3] == b"BZh" and head[4:10] in (b"1AY&SY", b"\x17rE8P\x90"):
        return "bzip2"
    with contextlib.suppress(zlib.error):  # Its magic is too short to trust, and only TFRecords use it.
        if head[:1] == b"x" and is_tfrecord(zlib.decompressobj().decompress(head, HEADER)):
            return "zlib"
    return None


class FunctionStream(io.RawIOBase):
    """A stream of what a function returns, until it returns nothing."""

    def __init__(self, pull: Callable[[int], bytes]) -> None:
        self._pull, self._rest = pull, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._rest or memoryview(self._pull(len(buffer)))
        size = min(len(data), len(buffer))
        buffer[:size], self._rest = data[:size], data[size:]
        return size


def _inflater(raw: BinaryIO) -> IO[bytes]:
    state = zlib.decompressobj()

    def pull(size: int) -> bytes:
        while not state.eof:
            data = state.unconsumed_tail or raw.read(1 << 16)
            if out := state.decompress(data, size):
                return out
            if not data:
                raise EOFError("the stream ends early")
        return b""

    return io.BufferedReader(FunctionStream(pull))


_OPENERS: dict[str, Callable[[BinaryIO], Any]] = {
    "gzip": gzip.open,
    "bzip2": bz2.open,
    "xz": lzma.open,
    "zstd": lambda raw: pa.CompressedInputStream(raw, "zstd"),
    "zlib": _inflater,
}


def expansion_limit(size: int, limits: LimitSettings) -> int:
    """The most bytes that a file of `size` may unpack to."""
    return FREE_EXPANSION + int(size * limits.expansion)


def too_expansive(url: str, limits: LimitSettings) -> DataError:
    """The error for a file that unpacks to more than that."""
    return DataError(
        f"{url} unpacks to more than {limits.expansion:g} times its size. If it is sound, raise limits.expansion."
    )


@contextlib.contextmanager
def unpacking(url: str) -> Iterator[None]:
    """Report a broken compressed stream as bad data."""
    try:
        yield
    except _BROKEN as error:
        raise DataError(f"{url} is cut short or damaged ({error}). Fetch or copy it again.") from error


@contextlib.contextmanager
def open_data(folder: Folder, file: Part, limits: LimitSettings) -> Iterator[BinaryIO]:
    """The file's content. The stream is seekable exactly when the file is not compressed."""
    url = printable(folder.url(file.path))
    try:
        raw = folder.open(file.path)
    except StoreError as error:
        raise DataError(printable(str(error))) from error
    with raw:
        # Only a plain file has chunks. For a remote one, the look at its start would fetch megabytes for each.
        compression = None if file.digest else compression_of(raw.read(1024))
        raw.seek(0)
        if compression is None:
            yield raw
            return
        inner, left = _OPENERS[compression](raw), expansion_limit(file.size, limits)

        def pull(size: int) -> bytes:
            nonlocal left
            with unpacking(url):
                data = inner.read(min(size, 1 << 20))
            left -= len(data)
            if left < 0:
                raise too_expansive(url, limits)
            return data

        yield cast(BinaryIO, io.BufferedReader(FunctionStream(pull)))


def raw_head(folder: Folder, file: Part, size: int) -> bytes:
    """The start of a file as it is stored, compressed or not."""
    out = bytearray(min(size, file.size))
    folder.read_into([Range(file.path, 0, len(out))], memoryview(out))
    return bytes(out)


def head_of(folder: Folder, file: Part, size: int = 1 << 16) -> bytes:
    """The start of a file's content, or as much of it as can be read."""
    try:
        head = raw_head(folder, file, size)
    except (MissingError, StoreError):
        return b""
    compression = compression_of(head)
    if compression is None:
        return head
    pieces: list[bytes] = []
    with contextlib.suppress(*_BROKEN), folder.open(file.path) as raw:
        inner = _OPENERS[compression](raw)
        for piece in (512, 3584, size):
            pieces.append(inner.read(piece))
    return b"".join(pieces)[:size]


def skip(stream: BinaryIO, size: int) -> None:
    """Move `size` bytes ahead, also in a stream that cannot seek."""
    if stream.seekable():
        stream.seek(size, io.SEEK_CUR)
        return
    while size > 0 and (data := stream.read(min(size, 1 << 20))):
        size -= len(data)


def content_size(stream: BinaryIO) -> int:
    """The bytes from here to the end."""
    if stream.seekable():
        here = stream.tell()
        return stream.seek(0, io.SEEK_END) - here
    return sum(map(len, iter(lambda: stream.read(1 << 20), b"")))


class StrictHeader(tarfile.TarInfo):
    """A tar header that must be sound. tarfile takes a broken one for the end, and drops the rest in silence."""

    @classmethod
    def fromtarfile(cls, tarfile_: tarfile.TarFile) -> "StrictHeader":
        try:
            return super().fromtarfile(tarfile_)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(str(error)) from None
