"""Tell whether two pictures are one: resized, recompressed, brightened, or cropped by up to a fifth on any side.

Crops of one are compared with the whole of the other by their edges, since any two photos of a flower are bright
in the middle and dark around it. A coarse look finds the crop, and a fine one decides: two dandelions have the same
outline, but not the same seeds.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np

THUMBNAIL_SIDE = 64
_COARSE, _FINE = 12, 28
_CUTS, _NUDGES = (0, 4, 8, 12, 16, 20), (-2, -1, 0, 1, 2)
_WORTH_A_FINE_LOOK = 0.75

Crops = tuple[tuple[int, int], ...]
"""Ways to crop one axis: the percent that go at its start and at its end."""

_ALL_CUTS: Crops = tuple(itertools.product(_CUTS, _CUTS))
_UNCUT: Crops = ((0, 0),)


class _Match(NamedTuple):
    score: float
    rows: tuple[int, int]
    columns: tuple[int, int]


def likeness(one: np.ndarray, other: np.ndarray) -> float:
    """How alike two grey thumbnails are: near 1 if one is a crop of the other, and else well below."""
    return max(_as_crop(one, other), _as_crop(other, one))


def _as_crop(whole: np.ndarray, part: np.ndarray) -> float:
    coarse = _best_crop(whole, part, _ALL_CUTS, _ALL_CUTS, _COARSE)
    if coarse.score < _WORTH_A_FINE_LOOK:
        return 0.0
    return _best_crop(whole, part, _around(*coarse.rows), _around(*coarse.columns), _FINE).score


def _around(start: int, end: int) -> Crops:
    starts, ends = ([cut + by for by in _NUDGES if cut + by >= 0] for cut in (start, end))
    return tuple(itertools.product(starts, ends))


def _best_crop(whole: np.ndarray, part: np.ndarray, rows: Crops, columns: Crops, side: int) -> _Match:
    scores = _edges(whole, rows, columns, side) @ _edges(part, _UNCUT, _UNCUT, side)[0]
    row, column = divmod(int(scores.argmax()), len(columns))
    return _Match(float(scores.max()), rows[row], columns[column])


def _edges(thumbnail: np.ndarray, rows: Crops, columns: Crops, side: int) -> np.ndarray:
    """A unit row for each crop: how its brightness changes downwards and sideways."""
    (smooth_down, slope_down), (smooth_across, slope_across) = _filters(rows, side), _filters(columns, side)
    slopes = np.stack([slope_down @ thumbnail @ smooth_across.T, smooth_down @ thumbnail @ slope_across.T])
    by_crop = slopes.reshape(2, len(rows), side - 1, len(columns), side - 1).transpose(1, 3, 0, 2, 4)
    edges = by_crop.reshape(len(rows) * len(columns), -1)
    return np.asarray(edges / np.maximum(np.sqrt(np.einsum("ij,ij->i", edges, edges)), 1)[:, None])


@functools.cache
def _filters(cuts: Crops, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Matrices that crop an axis in each way, scale it to `side`, and then add and subtract neighbouring pixels."""
    starts, ends = THUMBNAIL_SIDE * np.array(cuts).T[..., None, None] / 100
    steps = (THUMBNAIL_SIDE - starts - ends) / side
    centres = starts + steps * (np.arange(side)[:, None] + 0.5)
    weights = np.maximum(0, 1 - np.abs(np.arange(THUMBNAIL_SIDE) + 0.5 - centres) / steps)
    weights = (weights / weights.sum(axis=2, keepdims=True)).astype(np.float32)
    sums, differences = weights[:, 1:] + weights[:, :-1], np.diff(weights, axis=1)
    return sums.reshape(-1, THUMBNAIL_SIDE), differences.reshape(-1, THUMBNAIL_SIDE)
