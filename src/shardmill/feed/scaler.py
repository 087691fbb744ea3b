"""Scale pixels with SIMD, and with as little Python as can be: what little there is holds the GIL.

The library copies arrays under the GIL, but works in place on Pillow's images. So a scaler has two stretches of
memory, for an image and for its result, and keeps the images of each shape that it has laid over them.
"""

from typing import Any

import numpy as np
from cykooz_resizer import FilterType, ResizeAlg, ResizeOptions
from cykooz_resizer.rust_lib import PilImageWrapper, RustResizer

from shardmill.records.arrays import empty_bytes
from shardmill.records.png import image_on

Shape = tuple[int, int, int]

_BILINEAR = ResizeAlg.convolution(FilterType.bilinear)  # It widens as it shrinks, so it does not alias.
_MODES = {1: "L", 4: "RGBA"}
_SHAPES_KEPT = 1024
_HAIR = 1e-9  # An area that ends at the edge may, by rounding, reach just beyond it, which the library refuses.


class _Scratch:
    """Memory for one image at a time."""

    def __init__(self) -> None:
        self._memory = empty_bytes(0)
        self._views: dict[Shape, tuple[np.ndarray, Any]] = {}

    def shaped(self, shape: Shape) -> tuple[np.ndarray, Any]:
        """It as an array, and as the library's image."""
        if found := self._views.get(shape):
            return found
        size = shape[0] * shape[1] * shape[2]
        if size > len(self._memory):
            self._memory, self._views = empty_bytes(2 * size), {}
        if len(self._views) == _SHAPES_KEPT:
            self._views = {}
        pixels = self._memory[:size].reshape(shape)
        self._views[shape] = found = pixels, PilImageWrapper(image_on(pixels, _MODES[shape[2]]))
        return found


class Scaler:
    """Scales images of one or four channels, each channel by itself. It is for one thread at a time."""

    def __init__(self) -> None:
        self._resizer, self._options = RustResizer(), ResizeOptions(_BILINEAR, use_alpha=False).rust_options
        self._sources, self._results = _Scratch(), _Scratch()

    def source(self, shape: Shape) -> np.ndarray:
        """Where the next image is to be put."""
        pixels, self._source = self._sources.shaped(shape)
        self._shape = shape
        return pixels

    def scaled(self, top: float, left: float, bottom: float, right: float, rows: int, columns: int) -> np.ndarray:
        """An area of that image at a size. It is valid until the next call."""
        height, width, depth = self._shape
        pixels, result = self._results.shaped((rows, columns, depth))
        across, down = min(right, width - _HAIR) - left, min(bottom, height - _HAIR) - top
        self._resizer.resize_pil(self._source, result, self._options.set_crop_box(left, top, across, down))
        return pixels
