"""Records as numbers, which is all that the judges and the search for neighbours see of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class PointSpace:
    """float32 points, a row for each record. Two that are within `radius` may be copies.

    `confirm` says which of some such pairs, `[pairs, 2]`, are. A point is no outlier if its neighbours are nearer than
    `ordinary`, or if that distance is within `fence` steps of the 90th percentile, each as long as from the median to
    there. Where `apart` is given, outliers are sought among those points in place of these.
    """

    points: np.ndarray
    radius: float
    ordinary: float = 0
    fence: float = 2
    confirm: Callable[[np.ndarray], np.ndarray] | None = None
    apart: np.ndarray | None = None


@dataclass(frozen=True)
class Vectors:
    """Records as numbers. A model learns labels from `inputs`: an array or a sparse matrix, a row for each record.

    `origin` says in words what they are. Trees learn them if they are `tabular`, and else a linear model does. The
    `space` is made only when it is asked for.
    """

    inputs: Any
    origin: str
    space: Callable[[], PointSpace]
    tabular: bool = False


def unit_rows(points: np.ndarray) -> np.ndarray:
    """The rows, scaled to a length of 1. Two with the cosine c are then sqrt(2 - 2c) apart."""
    lengths = np.sqrt(np.einsum("ij,ij->i", points, points))[:, None]
    return np.asarray(points / np.maximum(lengths, 1e-12), np.float32)


def radius_of(cosine: float) -> float:
    """How far apart two unit rows with this cosine are."""
    return float(np.sqrt(2 - 2 * cosine))
