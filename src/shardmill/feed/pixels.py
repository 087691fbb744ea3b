"""Bring an area of a stored image into its place in a batch. Whatever touches its pixels releases the GIL."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from simplejpeg import decode_jpeg

from shardmill.feed.scaler import Scaler, new_scaler
from shardmill.records.arrays import BINARY, each, whole
from shardmill.records.png import png_pixels

_JPEG_COLOURS = {1: "GRAY", 3: "RGB", 4: "RGBA"}
_NARROW = 8  # A narrower JPEG's record may understate its height, so no buffer is sized by that.
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class ImageAreas(NamedTuple):
    """Some images to paint, each with its bytes, its height and width, the area wanted, and whether mirrored.

    An area is a top, left, bottom and right in the stored pixels.
    """

    files: pa.ChunkedArray
    stored: np.ndarray
    areas: np.ndarray
    flips: np.ndarray

    def of(self, rows: slice) -> "ImageAreas":
        """Those of some of the images."""
        return ImageAreas(self.files[rows], self.stored[rows], self.areas[rows], self.flips[rows])


class Painter:
    """What fills canvases with JPEGs and PNGs, or with raw pixels if `encoded` is false. Threads may share it."""

    def __init__(self, encoded: bool) -> None:
        self._encoded = encoded
        self._unpack: Callable[[Any, int, int, int], np.ndarray] = _photo if encoded else _raw
        self._idle: list[Scaler] = []

    def paint(self, canvases: Iterable[np.ndarray], cuts: ImageAreas) -> None:
        """Fill each canvas with its cut."""
        try:
            scaler = self._idle.pop()
        except IndexError:
            scaler = new_scaler()
        files = each(whole(cuts.files).cast(BINARY))
        wanted = zip(canvases, files, cuts.stored.tolist(), cuts.areas.tolist(), cuts.flips.tolist(), strict=True)
        for canvas, data, (height, width), (top, left, bottom, right), flip in wanted:
            rows, columns, depth = canvas.shape
            if bottom - top == rows and right - left == columns and top % 1 == left % 1 == 0:
                pixels = self._unpack(data, height, width, depth)[int(top) : int(bottom), int(left) : int(right)]
            elif self._encoded and data[0] == 0xFF and width >= _NARROW:
                # libjpeg spares much of its work when it shrinks by 2, 4 or 8. It rounds the size up, so only the
                # part that is image is scaled, which keeps the pixels under their labels.
                spare = min((bottom - top) / rows, (right - left) / columns)
                by = 8 if spare >= 8 else 4 if spare >= 4 else 2 if spare >= 2 else 1
                shape = (-(-height // by), -(-width // by), 1 if depth == 1 else 4)
                least = shape[:2] if by > 1 else (0, 0)
                decode_jpeg(data, _JPEG_COLOURS[shape[2]], False, False, *least, 1, scaler.source(shape), False)
                pixels = scaler.scaled(top / by, left / by, bottom / by, right / by, rows, columns)
            else:
                pixels = self._unpack(data, height, width, depth)[:height]
                _copy(scaler.source((height, width, 1 if pixels.shape[2] == 1 else 4)), pixels)
                pixels = scaler.scaled(top, left, bottom, right, rows, columns)
            _copy(canvas, pixels, flip)
        self._idle.append(scaler)


def _photo(data: Any, height: int, width: int, depth: int) -> np.ndarray:
    """A JPEG or PNG. It is grey if the depth is 1, and may otherwise have any."""
    if data[0] == 0xFF:
        return np.asarray(decode_jpeg(data, _JPEG_COLOURS[depth], strict=False))
    pixels = png_pixels(data)
    if depth == 1 and pixels.shape[2] > 1:
        return np.rint((pixels[..., :3] * _LUMA).sum(axis=2, keepdims=True)).astype(np.uint8)
    return pixels


def _raw(data: Any, height: int, width: int, depth: int) -> np.ndarray:
    """Raw pixels, likewise."""
    pixels = np.frombuffer(data, np.uint8).reshape(height, width, -1)
    if depth == 1 and pixels.shape[2] > 1:
        return np.rint(pixels[..., :3].mean(axis=2, keepdims=True)).astype(np.uint8)
    return pixels


def _copy(out: np.ndarray, pixels: np.ndarray, flip: bool = False) -> None:
    """Copy pixels into `out`. Grey becomes colour, and colour opaque."""
    wanted, depth = out.shape[2], pixels.shape[2]
    if depth == wanted and not flip:
        out[...] = pixels
        return
    if depth < wanted == 4:
        out[..., 3] = 255
        out, wanted = out[..., :3], 3
    # A channel at a time: assigning would make a pixel's bytes the inner loop, which is five times as slow.
    np.positive(pixels[:, :: -1 if flip else 1, :wanted].transpose(2, 0, 1), out.transpose(2, 0, 1), order="C")
