"""Masks of black and white whose edges a brush, a resize or a JPEG has made grey.

soft edge    0 0 9 120 240 255 255      each grey lies on a slope
third class  0 0 128 128 128 255        some greys are a flat area
"""

import numpy as np
from PIL import Image

_HALF = 128
_LEAST_WHITE = 192  # Blurring dims a thin object.
_LEAST_GREYS = 3
_NEAR, _MOST_GREY = 24, 0.35  # A photo has no flat areas either, but most of it is far from black and from white.
_FLAT = ((8, 247, 0), (64, 191, 12))
"""Ranges of greys, each with how much neighbours may differ in a flat area. A JPEG leaves none quite flat."""
_MOST_FLAT = 0.15


def has_soft_edges(mask: Image.Image, lossy: bool = False) -> bool:
    """Whether a grey mask is black and white but for its edges. If it is not `lossy`, a grey or two are classes."""
    counts = np.array(mask.histogram())
    if not counts[_LEAST_WHITE:].any() or counts[_NEAR:-_NEAR].sum() > _MOST_GREY * counts.sum():
        return False
    if not lossy and (np.count_nonzero(counts[1:255]) < _LEAST_GREYS or not counts[_HALF:255].any()):
        return False
    values = np.asarray(mask)
    spread = _around(values, np.maximum) - _around(values, np.minimum)
    for least, most, slack in _FLAT:
        among = spread[(values >= least) & (values <= most)]
        if np.count_nonzero(among <= slack) > _MOST_FLAT * len(among):
            return False
    return True


def hardened(mask: Image.Image) -> Image.Image:
    """Each pixel as black or white, whichever is nearer."""
    return mask.point([0] * _HALF + [255] * _HALF)


def _around(values: np.ndarray, pick: np.ufunc) -> np.ndarray:
    """The greatest or the least of each pixel's 3 by 3."""
    padded = np.pad(values, 1, "edge")
    rows = pick(pick(padded[:-2], padded[1:-1]), padded[2:])
    return np.asarray(pick(pick(rows[:, :-2], rows[:, 1:-1]), rows[:, 2:]))
