"""Raw images that lie in a plain file on a disk. Any of them can be read again, so none needs a copy in the cache."""

import math
import mmap
from collections.abc import Callable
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
        with explained("read", self.file), open(self.file, "rb") as file:
            try:
                mapped = mmap.mmap(file.fileno(), self.start + (count - 1) * self.stride + size, prot=mmap.PROT_READ)
            except ValueError as error:
                raise DamageError(f"{self.file} has become shorter.") from error
        every = np.ndarray((count, size), np.uint8, mapped, self.start, (self.stride, 1))

        def images(rows: np.ndarray) -> np.ndarray:
            some = every[rows].reshape(-1, *self.shape)
            return some.transpose(0, 2, 3, 1) if self.channels_first else some

        return images
