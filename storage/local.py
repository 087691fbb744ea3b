"""A folder on a disk. Writes go to a temporary name, are synced, and are then renamed."""

import contextlib
import errno
import os
import re
import stat
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import BinaryIO

from shardmill.errors import DamageError, MissingError, StoreError
from shardmill.storage.folder import Bytes, FileEntry, Folder, Range, stamp_of, temporary_name

TEMPORARY = re.compile(r"\.shardmill-[0-9a-f]{16}\.tmp")

_NO_LINKS = {errno.EPERM, errno.EACCES, errno.ENOTSUP, errno.ENOSYS, errno.EMLINK, errno.EXDEV, errno.EINVAL}
_REMEDIES = {
    errno.ENOSPC: "Free some space and run the same command again; finished work is kept.",
    errno.EDQUOT: "Free some space and run the same command again; finished work is kept.",
    errno.EACCES: "Check its permissions, or choose another location.",
    errno.EPERM: "Check its permissions, or choose another location.",
    errno.EROFS: "Choose a location that can be written to.",
}


@contextlib.contextmanager
def explained(action: str, path: str) -> Iterator[None]:
    """Turn an OSError into an error that names the file and the remedy."""
    try:
        yield
    except OSError as error:
        if action == "read" and isinstance(error, FileNotFoundError | NotADirectoryError):
            raise MissingError(f"{path} is missing.") from error
        remedy = _REMEDIES.get(error.errno or 0, "")
        raise StoreError(f"Cannot {action} {path}: {error.strerror or error}. {remedy}".strip()) from error


def on_disk(path: str) -> str:
    """A path as this process can open it. Where the locale knows only ASCII, names are taken to be UTF-8."""
    if path.isascii() or sys.getfilesystemencoding() != "ascii":
        return path
    return os.fsdecode(path.encode(errors="surrogateescape"))


class LocalFolder(Folder):
    """A `Folder` on a disk."""

    remote = False

    def url(self, path: str = "") -> str:
        return on_disk(super().url(path))

    def read(self, path: str) -> bytes:
        with explained("read", self.url(path)), self.open(path) as file:
            return file.read()

    def read_into(self, ranges: Sequence[Range], out: memoryview) -> None:
        at = 0
        for path, run in groupby(ranges, key=lambda wanted: wanted.path):
            with explained("read", self.url(path)), open(self.url(path), "rb", buffering=0) as file:
                for _, offset, size in run:
                    end = at + size
                    while at < end:
                        got = os.preadv(file.fileno(), [out[at:end]], offset)
                        if not got:
                            raise DamageError(f"{self.url(path)} is cut short: it has no byte {offset:,}.")
                        at, offset = at + got, offset + got

    def open(self, path: str) -> BinaryIO:
        with explained("read", self.url(path)):
            return open(self.url(path), "rb")

    def write(self, path: str, *chunks: Bytes, durable: bool = True) -> None:
        with self._staged(self.url(path), chunks, durable) as temporary:
            os.replace(temporary, self.url(path))

    def copy_in(self, path: str, file: Path) -> None:
        with file.open("rb") as source:
            chunks = iter(lambda: source.read(1 << 20), b"")
            with self._staged(self.url(path), chunks, durable=True) as temporary:
                os.replace(temporary, self.url(path))

    def stream_then_name(self, directory: str, chunks: Iterable[Bytes], path: Callable[[], str]) -> None:
        with self._staged(self.url(f"{directory}/"), chunks, durable=False) as temporary:
            if os.path.exists(target := self.url(path())):
                _sync(temporary)
            os.replace(temporary, target)

    def sync(self, paths: Iterable[str]) -> None:
        files = [self.url(path) for path in paths]
        for target in (*files, *set(map(os.path.dirname, files))):
            with explained("write", target):
                _sync(target)

    def create(self, path: str, data: bytes) -> bool:
        with self._staged(self.url(path), [data], durable=True) as temporary:
            try:
                os.link(temporary, self.url(path))  # Unlike a rename, a link never replaces.
            except FileExistsError:
                return False
        return True

    @contextlib.contextmanager
    def _staged(self, target: str, chunks: Iterable[Bytes], durable: bool) -> Iterator[str]:
        directory = os.path.dirname(target)
        temporary = os.path.join(directory, temporary_name())
        with explained("write", target):
            _make_directory(directory, durable)
            try:
                with open(temporary, "xb") as file:
                    file.writelines(chunks)
                    if durable:
                        file.flush()
                        os.fsync(file.fileno())
                yield temporary
            finally:
                with contextlib.suppress(OSError):
                    os.unlink(temporary)
            if durable:
                _sync(directory)

    def stat(self, path: str) -> FileEntry | None:
        try:
            with explained("read", self.url(path)):
                status = os.stat(self.url(path))
        except MissingError:
            return None
        return None if stat.S_ISDIR(status.st_mode) else _entry(path, status)

    def names(self, path: str = "") -> list[str]:
        try:
            with explained("read", self.url(path)):
                return sorted(os.listdir(self.url(path)))
        except MissingError:
            return []

    def walk(self, path: str = "") -> Iterator[FileEntry]:
        return self._walk(path, ())

    def _walk(self, path: str, above: tuple[str, ...]) -> Iterator[FileEntry]:
        files, folders, real = self.contents(path, above)
        yield from self.entries(files)
        for name in folders:
            yield from self._walk(name, (*above, real))

    def contents(self, path: str, above: tuple[str, ...]) -> tuple[list[str], list[str], str]:
        """One step of a walk: the paths of a folder's files and folders, and its real path, as are those `above` it."""
        real, files, folders = os.path.join(os.path.realpath(self.url(path)), ""), list[str](), list[str]()
        if not any(ancestor.startswith(real) for ancestor in above):  # Else it links back to what is being walked.
            with contextlib.suppress(MissingError), explained("read", self.url(path)):
                for found in os.scandir(self.url(path)):
                    is_folder = os.path.isdir(found) if found.is_symlink() else found.is_dir()
                    (folders if is_folder else files).append(f"{path}/{found.name}" if path else found.name)
        return files, folders, real

    def entries(self, paths: Iterable[str]) -> Iterator[FileEntry]:
        """The entries of the paths that are plain files, or links to nothing."""
        top = os.path.join(self.url(), "")
        for path in paths:
            try:
                status = os.stat(top + path)
            except OSError:
                if os.path.islink(top + path):  # Listed, so that whoever reads it reports it.
                    yield FileEntry(path, 0, 0.0, "")
                continue
            if stat.S_ISREG(status.st_mode):
                yield _entry(path, status)

    def delete(self, paths: Iterable[str]) -> None:
        for path in paths:
            with explained("delete", self.url(path)), contextlib.suppress(FileNotFoundError):
                os.unlink(self.url(path))

    def _nearest_existing(self) -> str:
        existing = self.location
        while not os.path.lexists(existing):
            existing = os.path.dirname(existing)
        return existing

    def check_create_only(self) -> None:
        self.check_writable()
        probe, link = (os.path.join(self._nearest_existing(), temporary_name()) for _ in range(2))
        with explained("write to", self.location):
            Path(probe).touch()
            try:
                os.link(probe, link)
            except OSError as error:
                if error.errno not in _NO_LINKS:
                    raise
                raise StoreError(
                    f"{self.location} is on a mount that has no hard links, which a store needs to commit a version. "
                    "Keep the store on another disk, or give a mounted bucket as s3://bucket/prefix."
                ) from error
            finally:
                os.unlink(probe)
            os.unlink(link)

    def check_writable(self) -> None:
        existing = self._nearest_existing()
        if not os.path.isdir(existing):
            cause = f"{existing} is not a folder"
        elif not os.access(existing, os.W_OK | os.X_OK):
            cause = f"{existing} is read-only"
        else:
            return
        raise StoreError(f"Cannot write to {self.location}: {cause}. Fix that, or choose another location.")


def _entry(path: str, status: os.stat_result) -> FileEntry:
    # ctime catches the edits and copies that keep the size and put the old mtime back.
    stamp = stamp_of(status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return FileEntry(path, status.st_size, status.st_mtime, stamp)


def _make_directory(directory: str, durable: bool) -> None:
    if os.path.isdir(directory):
        return
    _make_directory(os.path.dirname(directory), durable)
    os.makedirs(directory, exist_ok=True)
    if durable:
        _sync(os.path.dirname(directory))


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
