"""Bring an area of one stored image into its place in a batch. The decoders and the scaler release the GIL."""

import io
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import simplejpeg
from cykooz_resizer import CropBox, FilterType, ImageData, PixelType, ResizeAlg, ResizeOptions, Resizer
from PIL import Image

Reader = Callable[[Any, int, int, int, int], tuple[np.ndarray, int]]
"""From an image's bytes, height and width, the depth wanted and the factor by which it may be shrunk, to its pixels
and the factor by which they are."""

_PIXEL_TYPES = {1: PixelType.U8, 3: PixelType.U8x3, 4: PixelType.U8x4}
_BILINEAR = ResizeAlg.convolution(FilterType.bilinear)  # It widens as it shrinks, so it does not alias.


def photo(data: Any, height: int, width: int, depth: int, factor: int) -> tuple[np.ndarray, int]:
    """A JPEG or PNG. libjpeg spares most of its work when it shrinks by 2, 4 or 8."""
    if data[0] != 0xFF:
        image = Image.open(io.BytesIO(data), formats=["PNG"])
        mode = "L" if depth == 1 else "RGB"
        return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode))), 1
    colours = "GRAY" if depth == 1 else "RGB"
    if factor == 1:
        return simplejpeg.decode_jpeg(data, colours, strict=False), 1
    rows, columns = -(-height // factor), -(-width // factor)
    return simplejpeg.decode_jpeg(data, colours, min_height=rows, min_width=columns, strict=False), factor


def raw(data: Any, height: int, width: int, depth: int, factor: int) -> tuple[np.ndarray, int]:
    """Pixels as they were stored, of any depth."""
    pixels = np.frombuffer(data, np.uint8).reshape(height, width, -1)
    if depth == 1 and pixels.shape[2] > 1:
        pixels = np.rint(pixels[..., :3].mean(axis=2, keepdims=True)).astype(np.uint8)
    return pixels[..., :depth], 1


def shrink_factors(areas: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """By how much each image can be shrunk as it is decoded, and still have more pixels in its area than are wanted."""
    spare = ((areas[:, 2:] - areas[:, :2]) / sizes).min(axis=1)
    return 2 ** np.log2(spare.clip(1, 8)).astype(np.int64)


class _Scaler(threading.local):
    """Each thread keeps its own, and the scratch memory in it."""

    def __init__(self) -> None:
        self.resizer = Resizer()
        self.options = ResizeOptions(_BILINEAR, use_alpha=False)


_scaler = _Scaler()


def paint(out: np.ndarray, pixels: np.ndarray, area: Sequence[float]) -> None:
    """Scale an area of the pixels (top, left, bottom, right) into `out`. Grey becomes colour, and colour opaque."""
    rows, columns, channels = out.shape
    height, width, depth = pixels.shape
    top, left, bottom, right = area
    if (bottom - top, right - left) == (rows, columns) and top % 1 == left % 1 == 0:
        scaled = pixels[int(top) : int(bottom), int(left) : int(right)]
    else:
        # An area that ends at the edge may, by rounding, reach a hair beyond it, which the scaler refuses.
        _scaler.options.crop_box = CropBox(left, top, min(right, width - 1e-9) - left, min(bottom, height - 1e-9) - top)
        kind = _PIXEL_TYPES[depth]
        result = ImageData(columns, rows, kind)
        _scaler.resizer.resize(ImageData(width, height, kind, pixels.tobytes()), result, _scaler.options)
        scaled = np.ndarray((rows, columns, depth), np.uint8, result.get_buffer())
    if depth < channels == 4:
        out[..., :3], out[..., 3] = scaled, 255
    else:
        out[...] = scaled
