"""A seekable stream over a remote file, which fetches each range as it is read."""

import io
from typing import Any, BinaryIO

from shardmill.errors import MissingError
from shardmill.storage.folder import FileEntry, Folder, Range


def open_ranged(folder: Folder, path: str) -> BinaryIO:
    """`Folder.open`, made of `stat` and `read_into`."""
    entry = folder.stat(path)
    if entry is None:
        raise MissingError(f"{folder.url(path)} is missing.")
    return io.BufferedReader(_RangedStream(folder, entry), buffer_size=4 << 20)


class _RangedStream(io.RawIOBase):
    def __init__(self, folder: Folder, entry: FileEntry) -> None:
        self._folder, self._entry, self._at = folder, entry, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._entry.size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        size = max(0, min(len(buffer), self._entry.size - self._at))
        self._folder.read_into([Range(self._entry.path, self._at, size)], memoryview(buffer))
        self._at += size
        return size

    def readall(self) -> bytes:
        return self.read(max(0, self._entry.size - self._at)) or b""
