"""Decode photos that need no scaling on threads, straight into the arrays that are handed on.

That gives the pixels that TensorFlow does, without its cost for each record. The decoders release the GIL.
"""

import io
from collections.abc import Generator, Iterator
from functools import partial
from typing import Any

import numpy as np
import simplejpeg
from PIL import Image

from shardmill.config.resolve import usable_cores
from shardmill.feed.threads import in_order
from shardmill.records.arrays import empty_bytes

Files = tuple[Any, np.ndarray]
"""Encoded images, in an Arrow array or a list, and their labels."""
Batch = tuple[np.ndarray, np.ndarray]


def centres(files: list[bytes], shape: tuple[int, int, int]) -> np.ndarray:
    """The middle of each JPEG or PNG."""
    height, width, depth = shape
    out = empty_bytes(len(files) * height * width * depth).reshape(-1, *shape)
    for image, data in zip(out, files, strict=True):
        if data.startswith(b"\xff\xd8"):
            pixels = simplejpeg.decode_jpeg(data, "RGB" if depth == 3 else "GRAY", strict=False)
        else:
            pixels = np.atleast_3d(np.asarray(Image.open(io.BytesIO(data), formats=["PNG"])))
        top, left = (pixels.shape[0] - height) // 2, (pixels.shape[1] - width) // 2
        image[:] = pixels[top : top + height, left : left + width]
    return out


def _batches(windows: Iterator[Files], size: int) -> Iterator[Files]:
    """Only a batch's files are copied out of their window."""
    files: list[bytes] = []
    labels: list[np.ndarray] = []
    for window, its_labels in windows:
        at = 0
        while at < len(window):
            stop = at + size - len(files)
            files += window[at:stop].to_pylist()
            labels.append(its_labels[at:stop])
            if len(files) == size:
                yield files, np.concatenate(labels)
                files, labels = [], []
            at = stop
    if files:
        yield files, np.concatenate(labels)


def decoded_batches(windows: Iterator[Files], size: int, shape: tuple[int, int, int]) -> Generator[Batch, None, None]:
    """From windows of files and labels to batches of pixels and labels. Each core works on one batch."""

    def decode(files: list[bytes], labels: np.ndarray) -> Batch:
        return centres(files, shape), labels

    return in_order((partial(decode, *batch) for batch in _batches(windows, size)), usable_cores())
