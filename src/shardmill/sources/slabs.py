"""Raw images that lie in a plain file on a disk. Any of them can be read again, so none needs a copy in the cache."""

import math
import mmap
import os
from collections.abc import Callable
from functools import lru_cache
from typing import BinaryIO

import numpy as np

from shardmill.errors import DamageError
from shardmill.schema.stored import Stored
from shardmill.storage.folder import Folder
from shardmill.storage.local import explained


class RawImageFile(Stored):
    """Where the images are in `file`: the first at byte `start`, and each next one `stride` bytes on.

    `shape` is an image's as it lies there, with the channels first or last.
    """

    file: str
    start: int
    stride: int
    shape: tuple[int, ...]
    channels_first: bool = False

    @classmethod
    def at(
        cls,
        stream: BinaryIO,
        folder: Folder,
        path: str,
        shape: tuple[int, ...],
        gap: int = 0,
        channels_first: bool = False,
    ) -> "RawImageFile | None":
        """The slab that starts where the stream stands, unless its file is remote or compressed."""
        file = folder.url(path)
        if folder.remote or not stream.seekable() or not file.isprintable():  # A receipt holds only Unicode.
            return None
        stride = math.prod(shape) + gap
        return cls(file=file, start=stream.tell() + gap, stride=stride, shape=shape, channels_first=channels_first)

    def reader(self, count: int) -> Callable[[np.ndarray], np.ndarray]:
        """A function that copies out some of the first `count` images, by number, with their channels last."""
        size = math.prod(self.shape)
        with explained("read", self.file):
            status = os.stat(self.file)
            try:
                mapped = _mapped(self.file, (status.st_ino, status.st_size, status.st_ctime_ns))
                every = np.ndarray(count, f"V{size}", mapped, self.start, self.stride)
            except (TypeError, ValueError) as error:
                raise DamageError(f"{self.file} has become shorter.") from error

        def images(rows: np.ndarray) -> np.ndarray:
            some = every[rows].view(np.uint8).reshape(-1, *self.shape)
            return some.transpose(0, 2, 3, 1) if self.channels_first else some

        return images


@lru_cache(maxsize=1)
def _mapped(path: str, state: tuple[int, ...]) -> mmap.mmap:
    """The file in that state. Every shard touches all of its pages, so a worker keeps the map from one to the next."""
    with open(path, "rb") as file:
        return mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
