"""Near-duplicates and outliers, from each point's nearest neighbours."""

from typing import NamedTuple

import numpy as np
import xxhash
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from shardmill.audit.nearest import Neighbours, nearest
from shardmill.audit.vectors import PointSpace

_COMPARED = 3
_PAIRS_AT_ONCE = 50_000
FEWEST_FOR_OUTLIERS = 50


class Outliers(NamedTuple):
    """Remote rows, the farthest first. `scores` say how many times as far from their neighbours as usual they are."""

    rows: np.ndarray
    scores: np.ndarray


def search(space: PointSpace, identities: np.ndarray) -> tuple[np.ndarray, Outliers | None]:
    """A group for each record, which its near-duplicates share, and the outliers, unless there are too few records.

    Equal points are searched as one, or a record's many copies would be all the neighbours that it has.
    """
    hashes = np.fromiter(map(xxhash.xxh3_64_intdigest, space.points), np.uint64, len(space.points))
    same = groups_of(len(hashes), np.vstack([equal_pairs(hashes), equal_pairs(identities)]))
    firsts = np.unique(same, return_index=True)[1]
    points = space.points[firsts]
    found = nearest(points)
    pairs = _near_pairs(points, found, space.radius)
    if space.confirm and len(pairs):
        pairs = pairs[space.confirm(firsts[pairs])]
    groups = groups_of(len(firsts), pairs)[same]
    if len(firsts) < FEWEST_FOR_OUTLIERS:
        return groups, None
    scores = _remoteness(found if space.apart is None else nearest(space.apart[firsts]), space)[same]
    rows = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)]
    return groups, Outliers(rows, scores[rows])


def equal_pairs(hashes: np.ndarray) -> np.ndarray:
    """Each row with the first that has its hash."""
    _, firsts, which = np.unique(hashes, return_index=True, return_inverse=True)
    return np.stack([firsts[which], np.arange(len(hashes))], axis=1)


def groups_of(count: int, pairs: np.ndarray) -> np.ndarray:
    """A number for each of so many rows, from 0, which all share that pairs connect."""
    graph = sparse.coo_matrix((np.ones(len(pairs), bool), (pairs[:, 0], pairs[:, 1])), (count, count))
    return np.asarray(connected_components(graph, directed=False)[1])


def _near_pairs(points: np.ndarray, found: Neighbours, radius: float) -> np.ndarray:
    """The pairs within `radius`. They are measured again, since the search's small distances are imprecise."""
    rows, distances = found.rows[:, :_COMPARED], found.distances[:, :_COMPARED]
    ours, at = np.nonzero((rows >= 0) & (distances <= radius + 0.05))
    pairs = np.unique(np.sort(np.stack([ours, rows[ours, at]], axis=1), axis=1), axis=0)
    batches = np.split(pairs, range(_PAIRS_AT_ONCE, len(pairs), _PAIRS_AT_ONCE))
    apart = np.concatenate([np.linalg.norm(points[some[:, 0]] - points[some[:, 1]], axis=1) for some in batches])
    return np.asarray(pairs[apart <= radius])


def _remoteness(found: Neighbours, space: PointSpace) -> np.ndarray:
    """A score for each point that lies far beyond the spread of the others, and 0 for the rest.

    It takes the median distance, so that a few strangers do not hide each other.
    """
    distances = np.ma.median(np.ma.masked_array(found.distances, found.rows < 0), axis=1)
    distances = distances.filled(distances.max())
    usual, high = np.quantile(distances, [0.5, 0.9])
    fence = max(high + space.fence * (high - usual), space.ordinary, 1.1 * usual)
    return np.where(distances > fence, distances / max(usual, 1e-6), 0)
