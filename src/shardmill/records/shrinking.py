"""Shrink an image for storing, to the same pixels on every kind of machine.

cykooz-resizer does it with SIMD, but has no wheel for Linux on Arm. Its arithmetic is in whole numbers, so NumPy gets
the very same result there, more slowly.
"""

import importlib.util

import numpy as np
from PIL import Image

HAS_SIMD_SCALER = importlib.util.find_spec("cykooz_resizer") is not None
_REACH = 2  # Of the Catmull-Rom filter, in pixels of the result.
_WEIGHT_LIMIT, _MOST_BITS = 2**15, 21


def bicubic(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    """A grey or RGB image at a width and height that are at most its own, by the bicubic filter."""
    return (_with_simd if HAS_SIMD_SCALER else _with_numpy)(image, size)


def _with_simd(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    from cykooz_resizer import FilterType, ResizeAlg, ResizeOptions, Resizer

    options = ResizeOptions(ResizeAlg.convolution(FilterType.catmull_rom))
    for step in ((size[0], image.height), size):  # In Pillow's order, which `from_bytes` follows too.
        source, image = image, Image.new(image.mode, step)
        Resizer().resize_pil(source, image, options)
    return image


def _with_numpy(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    for count in size:  # Turned, its columns are rows; turned again, it is upright.
        turned = np.asarray(image.transpose(Image.Transpose.TRANSPOSE))
        image = Image.fromarray(_fewer_rows(turned, count))
    return image


def _fewer_rows(pixels: np.ndarray, count: int) -> np.ndarray:
    rows, weights, bits = _taps(len(pixels), count)
    flat = pixels.reshape(len(pixels), -1)
    sums = np.full((count, flat.shape[1]), 1 << (bits - 1), np.int32)
    for row, weight in zip(rows.T, weights.T, strict=True):
        sums += flat[row] * weight[:, None]
    return (sums >> bits).clip(0, 255).astype(np.uint8).reshape(count, *pixels.shape[1:])


def _taps(length: int, count: int) -> tuple[np.ndarray, np.ndarray, int]:
    """For each new row, the old rows that it is made of and their weights, which have so many bits after the point."""
    scale = length / count
    centres = (np.arange(count)[:, None] + 0.5) * scale
    rows = np.floor(centres - _REACH * scale).clip(0).astype(np.int64) + np.arange(int(2 * _REACH * scale) + 2)
    away = np.abs((rows - (centres - 0.5)) * (1 / scale))
    near, far = (1.5 * away - 2.5) * away * away + 1, (((away - 5) * away + 8) * away - 4) * -0.5
    weights = np.where(away < 1, near, far) * ((away < _REACH) & (rows < length))
    weights /= weights.cumsum(axis=1)[:, -1:]  # Unlike `sum`, it adds in one order everywhere.
    bits = max(bits for bits in range(_MOST_BITS + 1) if weights.max() * 2**bits + 0.5 < _WEIGHT_LIMIT)
    whole = np.trunc(weights * 2**bits + np.copysign(0.5, weights))
    return rows.clip(max=length - 1), whole.astype(np.int32), bits
