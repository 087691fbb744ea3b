"""Which part of each image goes where in its batch.

An image *covers* its canvas, and loses what is beyond it. One with boxes or masks is *padded*, and loses nothing:

    +--+------+--+      +--------+---+
    |  | kept |  |      | photo  | 0 |      Unless it is augmented, a padded photo keeps its proportions,
    +--+------+--+      +--------+---+      and lies at the top left.

Sizes are rows of height and width, and areas rows of top, left, bottom and right.
"""

import numpy as np

from shardmill.feed.augment import Draws
from shardmill.targets.spatial import Placement, mirrored

_LEAST_AREA = 0.35  # Of an image, for a resized crop.
_STRETCH = 4 / 3  # The most that a resized crop changes an image's proportions.
_ZOOM = 1.5  # The most that a padded photo grows or shrinks.


def padded_sizes(stored: np.ndarray, height: int, width: int) -> np.ndarray:
    """The size at which each photo lies on a canvas. A box on the canvas times `stored / size` is on the photo."""
    scales = ((height, width) / stored).min(axis=1, keepdims=True)
    return np.asarray(np.rint(stored * scales).clip(1, (height, width)), np.int64)


def covering_areas(stored: np.ndarray, height: int, width: int, draws: Draws) -> np.ndarray:
    """The pixels of each image that fill a canvas: the largest area in its middle, or a resized crop."""
    if "resized_crop" not in draws.kinds:
        scales = (stored / (height, width)).min(axis=1, keepdims=True)
        sizes = np.maximum(1, np.rint(scales * (height, width)))
        corners = (stored - sizes) // 2
    else:
        pixels = stored.prod(axis=1, keepdims=True) * draws.between("area", _LEAST_AREA, 1)
        sizes = np.sqrt(pixels / (height * width)) * (height, width) * _stretches(draws)
        sizes = np.minimum(stored, sizes * np.minimum(1, (stored / sizes).min(axis=1, keepdims=True)))
        corners = (stored - sizes) * draws.between("corner", 0, 1, 2)
    return np.hstack([corners, corners + sizes])


def padded_placement(stored: np.ndarray, height: int, width: int, draws: Draws, labelled: np.ndarray) -> Placement:
    """Where each photo lies. A resized crop zooms and moves it only so far that its `labelled` area stays in view."""
    canvas, flipped = np.array([height, width]), draws.flips()
    sizes = padded_sizes(stored, height, width)
    corners = np.zeros_like(sizes)
    if "resized_crop" in draws.kinds:
        labelled = mirrored(labelled, flipped)
        zoomed = sizes * _ZOOM ** draws.between("zoom", -1, 1) * _stretches(draws)
        # A pixel is kept spare, as the area's ends fall between pixels. A whole photo that fits needs none.
        spans = np.maximum(labelled[:, 2:] - labelled[:, :2], 1e-6)
        room = (np.maximum((canvas - 1) / spans, canvas) / zoomed).min(axis=1, keepdims=True)
        sizes = np.maximum(1, zoomed * np.minimum(1, room) + 1e-9).astype(np.int64)
        lowest = np.maximum(np.minimum(0, canvas - sizes), np.ceil(-labelled[:, :2] * sizes))
        highest = np.minimum(np.maximum(0, canvas - sizes), np.floor(canvas - labelled[:, 2:] * sizes))
        corners = np.floor(lowest + (highest + 1 - lowest) * draws.between("corner", 0, 1, 2)).astype(np.int64)
    corners = (corners + draws.shifts(height, width)).clip(1 - sizes, canvas - 1)  # A sliver stays on its canvas.
    return Placement(height, width, sizes, corners, flipped)


def _stretches(draws: Draws) -> np.ndarray:
    """Factors for a height and a width that keep the area."""
    return np.asarray(_STRETCH ** (draws.between("stretch", -0.5, 0.5) * (1, -1)))
