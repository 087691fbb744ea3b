"""Outlines and run lengths as *runs*: rows of a start and a stop among an image's pixels, laid end to end.

Each function raises ValueError for what cannot be right.
"""

from collections.abc import Sequence

import msgspec
import numpy as np

MOST_RUNS = 2_000_000
"""In one image."""
TOO_MANY = f"there are over {MOST_RUNS:,} runs of pixels"
_FARTHEST = 1e9


def runs_in_outline(outline: Sequence[float], width: int, height: int) -> np.ndarray:
    """The pixels whose centres lie inside a polygon, down each column in turn.

    A line down the middle of a column goes in and out at every second edge that it crosses.
    """
    if len(outline) % 2 or not (np.abs(outline) < _FARTHEST).all():
        raise ValueError("an outline needs numbers for x and y of each point")
    x, y = np.reshape(outline, (-1, 2)).T
    next_x, next_y = np.roll(x, -1), np.roll(y, -1)
    first, stop = (np.floor(pick(x, next_x) + 0.5).clip(0, width).astype(np.int64) for pick in (np.minimum, np.maximum))
    counts = stop - first
    if counts.sum() > 2 * MOST_RUNS:
        raise ValueError(TOO_MANY)
    edge = np.repeat(np.arange(len(x)), counts)
    columns = first[edge] + np.arange(len(edge)) - (np.cumsum(counts) - counts)[edge]
    crossings = y[edge] + (columns + 0.5 - x[edge]) * (next_y - y)[edge] / (next_x - x)[edge]
    return np.sort(columns * height + np.ceil(crossings - 0.5).clip(0, height).astype(np.int64)).reshape(-1, 2)


def runs_in_counts(counts: Sequence[int] | str, pixels: int) -> np.ndarray:
    """COCO's run lengths: pixels outside and inside by turns, as numbers or packed into a text."""
    lengths = _unpacked(counts) if isinstance(counts, str) else counts
    if min(lengths, default=0) < 0 or sum(lengths) != pixels:
        raise ValueError(f"the run lengths do not add up to the image's {pixels:,} pixels")
    return np.cumsum(lengths)[: len(lengths) // 2 * 2].reshape(-1, 2)


def _unpacked(text: str) -> list[int]:
    """The run lengths in COCO's compressed text.

    From "0" on, a letter has five bits of a signed number, the lowest first, and a sixth if more follow.
    From the fourth on, a number is the difference from the last but one.
    """
    lengths, number, bits = list[int](), 0, 0
    for code in (ord(letter) - ord("0") for letter in text):
        if not 0 <= code < 64 or bits > 60:
            raise ValueError("the counts are not packed as COCO's are")
        number, bits = number | (code & 31) << bits, bits + 5
        if code < 32:
            signed = number - (1 << bits) * (code >= 16)
            lengths.append(signed + (lengths[-2] if len(lengths) > 2 else 0))
            number = bits = 0
    return lengths


def runs_in_pairs(text: str, pixels: int) -> np.ndarray:
    """Pairs of a first pixel, counted from 1, and a length, as competitions have them: "1 3 10 5"."""
    words = text.split()
    if len(words) % 2 or not all(word.isdecimal() and len(word) < 16 for word in words):
        raise ValueError("run lengths are pairs of whole numbers, a start and a length")
    runs = (np.array(list(map(int, words)), np.int64).reshape(-1, 2) - (1, 0)).cumsum(axis=1)
    if (np.diff(runs.ravel(), prepend=0) < 0).any():
        raise ValueError("each run must start after the one before it has ended, at a pixel counted from 1")
    if runs.max(initial=0) > pixels:
        raise ValueError(f"a run ends at pixel {runs.max():,}, and the image has {pixels:,}")
    return np.asarray(runs)


class RunLengths(msgspec.Struct):
    """A mask in COCO's run-length encoding. `size` is height and width."""

    size: tuple[int, int]
    counts: list[int] | str


def segmentation_in(text: str) -> list[list[float]] | RunLengths:
    """An object's polygons, or its run lengths. Raises ValueError."""
    try:
        found: list[list[float]] | RunLengths = msgspec.json.decode(text, type=list[list[float]] | RunLengths)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"its segmentation is not as COCO has it: {error}") from None
    return found
