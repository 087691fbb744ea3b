"""Each point's nearest neighbours.

Few points are each compared with all. Many are first sorted into cells by k-means, and each is compared only with
the points of its own cell and of the next few, so a neighbour can be missed.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from sklearn.cluster import KMeans

from shardmill.audit.judges import fit
from shardmill.audit.records import sampled
from shardmill.config.resolve import usable_cores

_NEIGHBOURS = 10
_EXACT_UP_TO, _CELLS_SEARCHED = 20_000, 8
_ROWS_IN_A_JOB, _ROWS_IN_A_PRODUCT = 2048, 256

_Job = tuple[np.ndarray, np.ndarray]
"""The rows of some points, and of those to compare them with."""


class Neighbours(NamedTuple):
    """Each point's nearest others: their `rows` and their `distances`, nearest first. -1 is none."""

    rows: np.ndarray
    distances: np.ndarray


def nearest(points: np.ndarray) -> Neighbours:
    """The ten nearest neighbours of each of some float32 points."""
    every, found = np.arange(len(points)), _NearestSoFar(points, points, _NEIGHBOURS + 1)
    if len(points) <= _EXACT_UP_TO:
        found.compare([(every, every)])
    else:
        count = 2 * math.isqrt(len(points))
        means = KMeans(count, init="random", n_init=1, max_iter=10, random_state=0)
        fit(means, points[sampled(every, 50 * count)], None)
        cells = _NearestSoFar(points, means.cluster_centers_, _CELLS_SEARCHED)
        cells.compare([(every, np.arange(count))])
        members = _by_cell(cells.rows[:, 0], count)
        for next_nearest in cells.rows.T:
            found.compare(list(zip(_by_cell(next_nearest, count), members, strict=True)))
    others = np.argsort(found.rows == every[:, None], axis=1, kind="stable")[:, :_NEIGHBOURS]
    rows, squares = (np.take_along_axis(each, others, axis=1) for each in (found.rows, found.squares))
    return Neighbours(rows, np.sqrt(np.maximum(squares, 0)))


def _by_cell(cells: np.ndarray, count: int) -> list[np.ndarray]:
    return np.split(np.argsort(cells, kind="stable"), np.bincount(cells, minlength=count).cumsum()[:-1])


class _NearestSoFar:
    """The nearest `rows` of `among` that each point has met so far, with the `squares` of their distances."""

    def __init__(self, points: np.ndarray, among: np.ndarray, count: int) -> None:
        self._points, self._among, self._count = points, among, count
        self.rows = np.full((len(points), count), -1)
        self.squares = np.full(self.rows.shape, np.inf, np.float32)

    def compare(self, jobs: list[_Job]) -> None:
        """Run jobs side by side. No point may be in two of them."""
        cut = [(some, theirs) for ours, theirs in jobs if len(theirs) for some in _pieces(ours, _ROWS_IN_A_JOB)]
        with ThreadPoolExecutor(usable_cores()) as threads:
            list(threads.map(self._compare, cut))

    def _compare(self, job: _Job) -> None:
        ours, theirs = job
        others = self._among[theirs]
        middle = others.mean(axis=0)  # |x - y|² is |x|² - 2xy + |y|², which is precise only near the origin.
        others -= middle
        halves, count = np.einsum("ij,ij->i", others, others) / 2, min(self._count, len(theirs))
        for some in _pieces(ours, _ROWS_IN_A_PRODUCT):
            opposite = middle - self._points[some]
            scores = opposite @ others.T
            scores += halves
            best = np.argpartition(scores, count - 1, axis=1)[:, :count]
            squares = 2 * np.take_along_axis(scores, best, axis=1) + np.einsum("ij,ij->i", opposite, opposite)[:, None]
            rows, squares = np.hstack([self.rows[some], theirs[best]]), np.hstack([self.squares[some], squares])
            kept = np.argsort(squares, axis=1, kind="stable")[:, : self._count]
            self.rows[some], self.squares[some] = (np.take_along_axis(each, kept, axis=1) for each in (rows, squares))


def _pieces(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
