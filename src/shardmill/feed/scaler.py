"""Scale pixels with SIMD, and with as little Python as can be: what little there is holds the GIL.

The library copies arrays under the GIL, but works in place on Pillow's images. So a scaler has two stretches of
memory, for an image and for its result, and keeps the images of each shape that it has laid over them.

It has no wheel for Linux on Arm. There, Pillow applies the same filter, more slowly and with other rounding.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from shardmill.records.arrays import empty_bytes
from shardmill.records.png import image_on
from shardmill.records.shrinking import HAS_SIMD_SCALER

PixelShape = tuple[int, int, int]

_SHAPES_KEPT = 1024
_HAIR = 1e-9  # An area that ends at the edge may, by rounding, reach just beyond it, which the library refuses.


class _Scratch:
    """Memory for one image at a time."""

    def __init__(self, as_image: Callable[[np.ndarray], Any]) -> None:
        self._as_image = as_image
        self._memory = empty_bytes(0)
        self._views: dict[PixelShape, tuple[np.ndarray, Any]] = {}

    def shaped(self, shape: PixelShape) -> tuple[np.ndarray, Any]:
        """The memory as an array, and as the library's image."""
        if found := self._views.get(shape):
            return found
        size = shape[0] * shape[1] * shape[2]
        if size > len(self._memory):
            self._memory, self._views = empty_bytes(2 * size), {}
        if len(self._views) == _SHAPES_KEPT:
            self._views = {}
        pixels = self._memory[:size].reshape(shape)
        self._views[shape] = found = pixels, self._as_image(pixels)
        return found


class Scaler(ABC):
    """A scaler for images of one or four channels, each channel by itself. It is for one thread at a time.

    The filter is bilinear. It widens as it shrinks, so it does not alias.
    """

    def __init__(self, as_image: Callable[[np.ndarray], Any]) -> None:
        self._sources = _Scratch(as_image)

    def source(self, shape: PixelShape) -> np.ndarray:
        """Where the next image is to be put."""
        pixels, self._source = self._sources.shaped(shape)
        self._shape = shape
        return pixels

    @abstractmethod
    def scaled(self, top: float, left: float, bottom: float, right: float, rows: int, columns: int) -> np.ndarray:
        """An area of that image at a size. It is valid until the next call."""


class _SimdScaler(Scaler):
    def __init__(self) -> None:
        from cykooz_resizer import FilterType, ResizeAlg, ResizeOptions
        from cykooz_resizer.rust_lib import PilImageWrapper, RustResizer

        def as_image(pixels: np.ndarray) -> Any:
            return PilImageWrapper(image_on(pixels, "L" if pixels.shape[2] == 1 else "RGBA"))

        super().__init__(as_image)
        self._resizer, self._results = RustResizer(), _Scratch(as_image)
        self._options = ResizeOptions(ResizeAlg.convolution(FilterType.bilinear), use_alpha=False).rust_options

    def scaled(self, top: float, left: float, bottom: float, right: float, rows: int, columns: int) -> np.ndarray:
        height, width, depth = self._shape
        pixels, result = self._results.shaped((rows, columns, depth))
        across, down = min(right, width - _HAIR) - left, min(bottom, height - _HAIR) - top
        self._resizer.resize_pil(self._source, result, self._options.set_crop_box(left, top, across, down))
        return pixels


class _PillowScaler(Scaler):
    def __init__(self) -> None:
        # As RGBA, the colours would be weighted by the fourth channel.
        super().__init__(lambda pixels: image_on(pixels, "L" if pixels.shape[2] == 1 else "CMYK"))

    def scaled(self, top: float, left: float, bottom: float, right: float, rows: int, columns: int) -> np.ndarray:
        height, width, depth = self._shape
        area = (max(left, 0), max(top, 0), min(right, width), min(bottom, height))
        result = self._source.resize((columns, rows), Image.Resampling.BILINEAR, area)
        return np.asarray(result).reshape(rows, columns, depth)


def new_scaler() -> Scaler:
    """The fastest that this machine has."""
    return _SimdScaler() if HAS_SIMD_SCALER else _PillowScaler()
