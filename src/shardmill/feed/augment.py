"""Random changes to uint8 images, in place.

Each image's changes follow from its key alone, which the feed makes from the seed, the epoch and the record's place.
Each step works on several images at once and releases the GIL. `geometry` has the changes that need scaling.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from shardmill.records.arrays import empty_bytes
from shardmill.records.hashes import mixed

_SHIFT = 1 / 20  # Of the side, each way.
_LEAST_SHIFTED_SIDE = 12
_COLOUR = 0.2
_CACHED_VALUES = 1 << 20  # Colours are changed in floats, for as many images as stay in the processor's cache.


class Draws(NamedTuple):
    """The random numbers of a batch's images. `kinds` are the names that `train.augment` takes."""

    kinds: Collection[str]
    keys: np.ndarray

    def between(self, name: str, low: float, high: float, count: int = 1) -> np.ndarray:
        """A row of `count` numbers for each image. Those of another name are independent of them."""
        states = self.keys[:, None] + np.arange(count, dtype=np.uint64)
        shares = (mixed(states, int.from_bytes(name.encode(), "little")) >> np.uint64(11)) / 2.0**53
        return np.asarray(low + (high - low) * shares)

    def flips(self) -> np.ndarray:
        """Which images are mirrored."""
        return self.between("flip", 0, 1)[:, 0] < 0.5 if "flip" in self.kinds else np.zeros(len(self.keys), bool)

    def shifts(self, height: int, width: int) -> np.ndarray:
        """How far each image moves down and to the right."""
        if "crop" not in self.kinds:
            return np.zeros((len(self.keys), 2), np.int64)
        reach = np.array([max(1, round(side * _SHIFT)) * (side >= _LEAST_SHIFTED_SIDE) for side in (height, width)])
        return np.asarray((self.between("shift", 0, 1, 2) * (2 * reach + 1)).astype(np.int64) - reach)

    def colours(self) -> np.ndarray | None:
        """Each image's factors of brightness, contrast and saturation."""
        return self.between("colour", 1 - _COLOUR, 1 + _COLOUR, 3) if "colour" in self.kinds else None


def shift(images: np.ndarray, shifts: np.ndarray) -> None:
    """Move each image by its row of `shifts`. The edge that it leaves is repeated."""
    if not (reach := int(np.abs(shifts).max())):
        return
    count, height, width, depth = images.shape
    shape = (count, height + 2 * reach, width + 2 * reach, depth)
    padded = empty_bytes(math.prod(shape)).reshape(shape)
    middle = padded[:, reach:-reach]
    middle[:, :, reach:-reach] = images
    middle[:, :, :reach] = images[:, :, :1].repeat(reach, axis=2)
    middle[:, :, -reach:] = images[:, :, -1:].repeat(reach, axis=2)
    padded[:, :reach], padded[:, -reach:] = middle[:, :1], middle[:, -1:]
    views = sliding_window_view(padded, (height, width, depth), axis=(1, 2, 3))
    images[...] = views[np.arange(count), reach - shifts[:, 0], reach - shifts[:, 1], 0]


def flip(images: np.ndarray, which: np.ndarray) -> None:
    """Mirror some of the images."""
    if which.any():
        chosen = images[which]
        flipped = np.empty_like(chosen)
        # A channel at a time: assigning would make a pixel's bytes the inner loop, which is five times as slow.
        np.positive(chosen[:, :, ::-1].transpose(3, 0, 1, 2), flipped.transpose(3, 0, 1, 2), order="C")
        images[which] = flipped


def recolour(images: np.ndarray, factors: np.ndarray, covered: np.ndarray | None = None) -> None:
    """Change saturation, contrast and brightness, by each image's row of `Draws.colours`. Opacity stays.

    `covered` has the top, left, bottom and right of each padded photo. The padding is black, and stays so.
    """
    count, height, width, depth = images.shape
    depth, step = min(depth, 3), min(count, max(1, _CACHED_VALUES // images[0].size))
    pixels = np.full(count, height * width) if covered is None else (covered[:, 2:] - covered[:, :2]).prod(axis=1)
    # ((grey + (pixel - grey) * saturation - mean) * contrast + mean) * brightness, multiplied out.
    brightness, contrast, saturation = factors.T[..., None, None]
    of_pixel = (saturation * contrast * brightness).astype(np.float32)
    of_sum = ((1 - saturation) * contrast * brightness / depth).astype(np.float32)
    of_total = (1 - contrast) * brightness / (depth * pixels[:, None, None])
    memory = empty_bytes(4 * (depth + 1) * step * height * width).view(np.float32).reshape(-1, step, height, width)
    for at in range(0, count, step):
        rows = slice(at, at + step)
        channels = images[rows, ..., :depth].transpose(3, 0, 1, 2)
        planes, sums = memory[:depth, : channels.shape[1]], memory[depth, : channels.shape[1]]
        planes[...] = channels
        np.add.reduce(planes, out=sums)
        totals = np.add.reduce(np.add.reduce(sums, 2, keepdims=True), 1, np.float64, keepdims=True)
        offsets = (totals * of_total[rows] + 0.5).astype(np.float32)  # The half is for rounding.
        sums *= of_sum[rows]
        if covered is None:
            sums += offsets
        else:
            for image, (top, left, bottom, right), offset in zip(sums, covered[rows].tolist(), offsets, strict=True):
                image[top:bottom, left:right] += offset
        planes *= of_pixel[rows]
        planes += sums
        planes.clip(0, 255, out=planes)
        np.positive(planes.astype(np.uint8), channels, order="C")  # A copy, with a row as its inner loop.
