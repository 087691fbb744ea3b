"""One interface over a directory on a disk, a prefix in S3, and a URL that fsspec reads."""

import os
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple, NoReturn, Self, TypeVar

import xxhash

from shardmill.errors import StoreError

A = TypeVar("A")
T = TypeVar("T")

PARALLEL_REQUESTS = 16
Bytes = bytes | bytearray | memoryview


class FileEntry(NamedTuple):
    """A file, by its path within a folder. `stamp` changes whenever the content may have."""

    path: str
    size: int
    modified: float
    stamp: str


def stamp_of(*facts: object) -> str:
    """A hash of what is known about a file. It is short, since a listing holds one for each file."""
    return xxhash.xxh3_64_hexdigest(repr(facts).encode())


def temporary_name() -> str:
    """A name for a file that is about to be renamed or deleted. `gc` knows it."""
    return f".shardmill-{os.urandom(8).hex()}.tmp"


class Range(NamedTuple):
    """Some of a file's bytes."""

    path: str
    offset: int
    size: int


class Folder(ABC):
    """Files under one location. Paths are relative and use `/`.

    A write appears whole or not at all. Reading an absent file raises MissingError.
    """

    remote: bool

    def __init__(self, location: str) -> None:
        self.location = location

    def url(self, path: str = "") -> str:
        """The absolute path or URL of a file, or of this folder."""
        return f"{self.location.rstrip('/')}/{path}" if path else self.location

    def at(self, location: str) -> Self:
        """Another folder, which is reached in the same way as this one."""
        return type(self)(location)

    def pinned(self) -> Self:
        """A copy that goes on using today's server and credentials, whatever the environment says later."""
        return self.at(self.location)

    def child(self, path: str) -> Self:
        """A folder inside this one."""
        return self.at(self.url(path))

    def __repr__(self) -> str:
        return f"Folder({self.location!r})"

    def fetch_each(self, fetch: Callable[[A], T], wanted: Iterable[A]) -> Iterator[T]:
        """`map`, with several requests under way at once where that hides latency."""
        if not self.remote:
            yield from map(fetch, wanted)
            return
        remaining = iter(wanted)
        with ThreadPoolExecutor(PARALLEL_REQUESTS) as threads:
            while some := list(islice(remaining, 4 * PARALLEL_REQUESTS)):
                yield from threads.map(fetch, some)

    @abstractmethod
    def read(self, path: str) -> bytes:
        """A file's bytes."""

    def read_stamped(self, path: str) -> tuple[bytes, str | None]:
        """A file's bytes, and their `FileEntry.stamp` if the same request tells it."""
        return self.read(path), None

    @abstractmethod
    def read_into(self, ranges: Sequence[Range], out: memoryview) -> None:
        """Fill `out` with the ranges, end to end. A file that is too short raises DamageError."""

    @abstractmethod
    def open(self, path: str) -> BinaryIO:
        """A seekable stream for reading."""

    @abstractmethod
    def write(self, path: str, *chunks: Bytes, durable: bool = True) -> None:
        """Write or replace a file. Without `durable`, a power cut may lose or damage it."""

    def copy_in(self, path: str, file: Path) -> None:
        """`write`, from a file on a disk. A disk and a bucket never have it in memory as a whole."""
        self.write(path, file.read_bytes())

    def stream(self, path: str, chunks: Iterable[Bytes]) -> None:
        """`write`, a chunk at a time on a disk. It is durable only if it replaces a file, which may be in use."""
        self.stream_then_name(posixpath.dirname(path), chunks, lambda: path)

    def stream_then_name(self, directory: str, chunks: Iterable[Bytes], path: Callable[[], str]) -> None:
        """`stream`, for a file in `directory` whose `path` follows from its content."""
        held = list(chunks)
        self.write(path(), *held)

    def sync(self, paths: Iterable[str]) -> None:  # noqa: B027
        """Make earlier writes durable."""

    def refresh(self, path: str, data: bytes) -> None:
        """`write`, for a small file that is rewritten all the time, and whose past a versioned bucket need not keep."""
        self.write(path, data, durable=False)

    def discard(self, path: str) -> None:
        """`delete`, for such a file."""
        self.delete([path])

    @abstractmethod
    def create(self, path: str, data: bytes) -> bool:
        """Write a file only if there is none. Of several racers, exactly one gets True."""

    @abstractmethod
    def stat(self, path: str) -> FileEntry | None:
        """The file at `path`, or None if there is none or it is a folder."""

    @abstractmethod
    def names(self, path: str = "") -> list[str]:
        """The sorted names of the files and folders directly under `path`."""

    @abstractmethod
    def walk(self, path: str = "") -> Iterator[FileEntry]:
        """Every file under `path`, in no fixed order."""

    @abstractmethod
    def delete(self, paths: Iterable[str]) -> None:
        """Delete files; those already gone are no error."""

    @abstractmethod
    def check_writable(self) -> None:
        """Raise StoreError if it can be told, without writing, that writes will fail."""

    def check_create_only(self) -> None:
        """Try out `create`, on which every commit rests, and raise StoreError if it cannot work. Nothing is left."""
        self.check_writable()


class ReadOnlyFolder(Folder):
    """A folder that refuses every write."""

    def _only_read(self) -> NoReturn:
        raise StoreError(f"Cannot write to {self.url()}. Use a path or s3://bucket/prefix.")

    def write(self, path: str, *chunks: Bytes, durable: bool = True) -> None:
        self._only_read()

    def create(self, path: str, data: bytes) -> bool:
        self._only_read()

    def delete(self, paths: Iterable[str]) -> None:
        self._only_read()

    def check_writable(self) -> None:
        self._only_read()


class ListedFolder(ReadOnlyFolder):
    """A folder whose `paths` are known beforehand."""

    def __init__(self, location: str, paths: Collection[str]) -> None:
        super().__init__(location)
        self._paths = paths

    def names(self, path: str = "") -> list[str]:
        return sorted({entry.path.removeprefix(f"{path}/").partition("/")[0] for entry in self.walk(path)})

    def walk(self, path: str = "") -> Iterator[FileEntry]:
        return filter(None, (self.stat(one) for one in self._paths if not path or one.startswith(f"{path}/")))
