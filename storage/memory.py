"""Files that are only in memory, such as those of a request, as a folder that the readers can read."""

import io
from collections.abc import Mapping, Sequence
from typing import BinaryIO, Self

from shardmill.errors import DamageError, MissingError
from shardmill.storage.folder import FileEntry, Folder, ListedFolder, Range


class MemoryFolder(ListedFolder):
    """Some files by name. No other path leads anywhere, unless a folder stands `behind` them."""

    remote = False

    def __init__(self, files: Mapping[str, bytes], behind: Folder | None = None) -> None:
        super().__init__(behind.location if behind else "memory:", files)
        self._files, self._behind = files, behind

    def url(self, path: str = "") -> str:
        return path if path in self._files else super().url(path)

    def at(self, location: str) -> Self:
        return type(self)({})

    def read(self, path: str) -> bytes:
        with self.open(path) as stream:
            return stream.read()

    def read_into(self, ranges: Sequence[Range], out: memoryview) -> None:
        start = 0
        for path, offset, size in ranges:
            with self.open(path) as stream:
                stream.seek(offset)
                if len(data := stream.read(size)) < size:
                    raise DamageError(f"{self.url(path)} is cut short.")
            out[start : start + size] = data
            start += size

    def open(self, path: str) -> BinaryIO:
        if path in self._files:
            return io.BytesIO(self._files[path])
        if self._behind is None:
            raise MissingError(f"{path} is not among the files that were given.")
        return self._behind.open(path)

    def stat(self, path: str) -> FileEntry | None:
        if path in self._files:
            return FileEntry(path, len(self._files[path]), 0, "")
        return self._behind.stat(path) if self._behind else None
