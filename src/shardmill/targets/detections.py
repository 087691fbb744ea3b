"""The objects that a detector finds in one photo. Corners are ymin, xmin, ymax and xmax, from 0 to 1."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

LEAST_PROBABILITY = 0.02
"""A box below this is not even scored."""
SURE = 0.3
"""`predict` and the reports give the boxes from this probability on."""
MOST_BOXES = 300
MOST_OVERLAP = 0.5
"""Two boxes of a class that overlap by more are one object."""
_MOST_CANDIDATES = 3000


@dataclass(frozen=True)
class Detections:
    """Boxes, the likeliest first, on a photo of this height and width. `sound` is false if the model gave NaN."""

    corners: np.ndarray
    classes: np.ndarray
    probabilities: np.ndarray
    height: int = 1
    width: int = 1
    sound: bool = True

    def among(self, rows: np.ndarray) -> Self:
        """Some of the boxes."""
        return replace(
            self, corners=self.corners[rows], classes=self.classes[rows], probabilities=self.probabilities[rows]
        )


def proposals(grid: np.ndarray) -> Detections:
    """The boxes of a model's grid, less each that a likelier one of its class overlaps."""
    cells = grid.reshape(-1, grid.shape[-1])
    places, classes = np.nonzero(cells[:, 4:] > LEAST_PROBABILITY)
    found = Detections(cells[places, :4], classes, cells[places, 4 + classes], sound=bool(np.isfinite(grid).all()))
    found = found.among(np.argsort(-found.probabilities, kind="stable")[:_MOST_CANDIDATES])
    waiting, kept = np.arange(len(found.classes)), list[int]()
    while len(waiting) and len(kept) < MOST_BOXES:
        best, rest = waiting[0], waiting[1:]
        kept.append(best)
        same = overlaps(found.corners[best : best + 1], found.corners[rest])[0] > MOST_OVERLAP
        waiting = rest[~(same & (found.classes[rest] == found.classes[best]))]
    return found.among(np.array(kept, np.int64))


def areas(corners: np.ndarray) -> np.ndarray:
    """Each box's area."""
    return np.asarray((corners[..., 2] - corners[..., 0]) * (corners[..., 3] - corners[..., 1]))


def overlaps(boxes: np.ndarray, others: np.ndarray, crowd: np.ndarray | bool = False) -> np.ndarray:
    """Intersection over union of each box with each other one. With a crowd, it is the share of the box inside it."""
    boxes, others = boxes[:, None].astype(np.float64), others[None].astype(np.float64)
    sides = (np.minimum(boxes[..., 2:], others[..., 2:]) - np.maximum(boxes[..., :2], others[..., :2])).clip(0)
    shared = sides[..., 0] * sides[..., 1]
    return np.asarray(shared / np.where(crowd, areas(boxes), areas(boxes) + areas(others) - shared).clip(1e-30))
