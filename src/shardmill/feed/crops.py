"""Decode photos that need no scaling on threads, straight into the arrays that are handed on.

That gives the pixels that TensorFlow does, without its cost for each record. The decoders release the GIL.
"""

import io
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future
from functools import partial

import numpy as np
import simplejpeg
from PIL import Image

from shardmill.config.resolve import usable_cores
from shardmill.feed.threads import Readers
from shardmill.records.arrays import empty_bytes

Batch = tuple[np.ndarray, np.ndarray]


def centres(files: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray:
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


def _batches(windows: Iterator[Batch], size: int) -> Iterator[Batch]:
    rest: Batch | None = None
    for window in windows:
        files, labels = map(np.concatenate, zip(rest, window, strict=True)) if rest else window
        whole = len(files) - len(files) % size
        yield from ((files[at : at + size], labels[at : at + size]) for at in range(0, whole, size))
        rest = files[whole:], labels[whole:]
    if rest and len(rest[0]):
        yield rest


def decoded_batches(windows: Iterator[Batch], size: int, shape: tuple[int, int, int]) -> Generator[Batch, None, None]:
    """From windows of files and labels to batches of pixels and labels. Each core works on one batch."""
    cores = usable_cores()
    decoders = Readers(cores)
    queue: deque[tuple[Future[np.ndarray], np.ndarray]] = deque()
    try:
        for number, (files, labels) in enumerate(_batches(windows, size)):
            queue.append((decoders.submit(partial(centres, files, shape)), labels))
            if number == 0 or len(queue) > cores:  # The first batch does not wait for the next window.
                pixels, labels = queue.popleft()
                yield pixels.result(), labels
        for pixels, labels in queue:
            yield pixels.result(), labels
    finally:
        decoders.close()
