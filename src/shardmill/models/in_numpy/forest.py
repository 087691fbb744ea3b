"""The sum of many trees' leaves. Rows are bits, so that one operation takes 64 of them through a split.

rows that reach a split   1 1 0 1 0 1        A row is at one split of each level, so the *turns* of a level are
rows above its threshold  0 1 1 1 0 0        the OR of its splits' rights. A row's turns, level after level, are
rows that go right        0 1 0 1 0 0        the digits of its *path*, by which its leaf is looked up.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

LAYERS = ("trees_given", "trees_feature", "trees_threshold", "trees_left", "trees_value", "trees_scores")
"""The names, each with a number, by which a walk is found again in a saved model."""

_FEW_ROWS, _ROWS_AT_ONCE, _TREES_AT_ONCE = 32, 8192, 16


class _Level(NamedTuple):
    """Some trees' splits at one depth, as `[trees, places]`. A place that a tree does not fill has the test 0."""

    parents: np.ndarray
    """Where each split's rows are, among the lefts and then the rights of the level above."""
    tests: np.ndarray


class _TreeGroup(NamedTuple):
    """Some trees of one score, and the value of each of their paths."""

    score: int
    levels: list[_Level]
    leaves: np.ndarray


class Forest:
    """Trees that run in NumPy.

    `nodes` are as `models.blend.trees` lays them out. The trees take turns among a row's `width` scores.
    """

    def __init__(self, nodes: np.ndarray, width: int) -> None:
        self._feature, self._left = nodes[:, 0].astype(np.intp), nodes[:, 2].astype(np.intp)
        self._threshold, self._value = nodes[:, 1].copy(), nodes[:, 3].astype(np.float64)
        self._is_split, self._width = self._left != np.arange(len(nodes)), width
        is_root = np.ones(len(nodes), bool)
        is_root[self._left[self._is_split]] = is_root[self._left[self._is_split] + 1] = False
        self._roots = np.flatnonzero(is_root)

    def __call__(self, given: np.ndarray) -> np.ndarray:
        """The scores of some rows, none of whose features is NaN."""
        if len(given) <= _FEW_ROWS:
            return self._step_by_step(given).astype(np.float32)
        pieces = (given[start : start + _ROWS_AT_ONCE] for start in range(0, len(given), _ROWS_AT_ONCE))
        return np.concatenate([self._as_bits(piece) for piece in pieces], dtype=np.float32)

    def _step_by_step(self, given: np.ndarray) -> np.ndarray:
        at, starts = np.tile(self._roots, (len(given), 1)), np.arange(len(given))[:, None] * given.shape[1]
        while self._is_split.take(at).any():
            at = self._left.take(at) + (given.take(self._feature.take(at) + starts) > self._threshold.take(at))
        return np.asarray(self._value.take(at).reshape(len(given), -1, self._width).sum(axis=1))

    def _as_bits(self, given: np.ndarray) -> np.ndarray:
        above = self._above(given)
        scores = np.zeros((self._width, above.shape[1] * 64))
        for score, levels, leaves in self._blocks:
            reached = np.full((1, above.shape[1]), ~np.uint64(0))
            paths = np.zeros((len(leaves), scores.shape[1]), np.min_scalar_type(leaves.shape[1] - 1))
            for parents, tests in levels:
                lefts, rights = both = np.empty((2, *tests.shape, above.shape[1]), np.uint64)
                reached.take(parents, axis=0, out=lefts, mode="clip")
                above.take(tests, axis=0, out=rights, mode="clip")
                rights &= lefts
                lefts ^= rights
                paths += paths
                paths |= np.unpackbits(np.bitwise_or.reduce(rights, axis=1).view(np.uint8), axis=1)
                reached = both.reshape(-1, above.shape[1])
            for values, path in zip(leaves, paths, strict=True):
                scores[score] += values.take(path, mode="clip")
        return scores[:, : len(given)].T

    def _above(self, given: np.ndarray) -> np.ndarray:
        """For each test, the rows that go right. None does at test 0."""
        thresholds, _ = self._tests
        columns = np.zeros((given.shape[1], -(-len(given) // 64) * 64), np.float32)
        columns[:, : len(given)] = given.T
        bits = [np.packbits(columns[feature] > some[:, None], axis=1) for feature, some in thresholds.items()]
        return np.concatenate([np.zeros((1, columns.shape[1] // 8), np.uint8), *bits]).view(np.uint64)

    @cached_property
    def _tests(self) -> tuple[dict[int, np.ndarray], np.ndarray]:
        """Each feature's distinct thresholds, and each node's number among all of those. A leaf has 0."""
        features, thresholds = self._feature[self._is_split], self._threshold[self._is_split]
        _, firsts, numbers = np.unique(
            features << 32 | thresholds.view(np.uint32), return_index=True, return_inverse=True
        )
        of_nodes = np.zeros(len(self._left), np.intp)
        of_nodes[self._is_split] = numbers + 1
        used, starts = np.unique(features[firsts], return_index=True)
        return dict(zip(used.tolist(), np.split(thresholds[firsts], starts)[1:], strict=True)), of_nodes

    @cached_property
    def _blocks(self) -> list[_TreeGroup]:
        by_score = [self._roots[score :: self._width] for score in range(self._width)]
        return [
            self._block(score, roots[start : start + _TREES_AT_ONCE])
            for score, roots in enumerate(by_score)
            for start in range(0, len(roots), _TREES_AT_ONCE)
        ]

    def _block(self, score: int, roots: np.ndarray) -> _TreeGroup:
        """Go down level by level, with a row of nodes for each tree. A row that has met its leaf only turns left."""
        levels, (_, tests) = [], self._tests
        nodes, paths = roots[:, None], np.zeros((len(roots), 1), np.intp)
        parents, is_real = np.zeros_like(paths), np.ones(paths.shape, bool)
        trees, ends = np.arange(len(roots))[:, None], nodes.copy()
        while (splits := is_real & self._is_split[nodes]).any():
            first = np.argsort(~splits, axis=1, kind="stable")[:, : splits.sum(axis=1).max()]
            nodes, paths, parents, is_real = (one[trees, first] for one in (nodes, paths, parents, splits))
            levels.append(_Level(parents, tests[nodes] * is_real))
            places, lefts = np.arange(nodes.size).reshape(nodes.shape), self._left[nodes]
            nodes, paths = np.hstack([lefts, lefts + is_real]), np.hstack([2 * paths, 2 * paths + 1])
            parents, is_real = np.hstack([places, places + places.size]), np.hstack([is_real, is_real])
            ends = ends.repeat(2, axis=1)
            ends[is_real.nonzero()[0], paths[is_real]] = nodes[is_real]
        return _TreeGroup(score, levels, self._value[ends])
