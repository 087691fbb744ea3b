"""Which rows a member learns from, and which it is held to. A row's score comes from a model that has not seen it."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

FOLDS = 5
_MOST_CROSSED = 30_000
_LATER_BLOCKS, _LATER_SHARE = 3, 0.45


class Fold(NamedTuple):
    """Rows to learn from, and rows that tell when to stop and how much the result is worth. `held` may be empty."""

    learnt: np.ndarray
    held: np.ndarray


def dealt(count: int, strata: np.ndarray, groups: np.ndarray | None, seed: int) -> np.ndarray:
    """Each row's fold. A group stays together, and each stratum is spread evenly."""
    _, firsts, units = np.unique(np.arange(count) if groups is None else groups, return_index=True, return_inverse=True)
    folds = np.empty(len(firsts), int)
    folds[np.lexsort((np.random.default_rng(seed).random(len(firsts)), strata[firsts]))] = (
        np.arange(len(firsts)) % FOLDS
    )
    return folds[units]


def folds_for(
    folds: np.ndarray, strata: np.ndarray, times: np.ndarray | None, validation: int
) -> tuple[list[Fold], bool]:
    """The folds, and whether their models are the ones to keep. Else one more learns from all rows.

    A small table is cross-validated, and by time with each of its latest blocks held to all that came before. A large
    one is held to its `validation` rows, which follow the train rows.
    """
    rows, is_large = np.arange(len(folds)), len(folds) > _MOST_CROSSED
    if is_large and validation:
        return [Fold(rows, len(rows) + np.arange(validation))], True
    if times is not None:
        edges = np.quantile(times, 1 - _LATER_SHARE * np.arange(_LATER_BLOCKS, -1, -1) / _LATER_BLOCKS, method="lower")
        found = [Fold(rows[times <= start], rows[(times > start) & (times <= stop)]) for start, stop in pairwise(edges)]
    else:
        found = _each_held_in_turn(folds)
    found = [_with_every_stratum(fold, strata) for fold in found if len(fold.learnt) >= len(rows) / 3]
    found = [fold for fold in found if len(fold.held)][-1 if is_large else 0 :]
    if sum(len(fold.held) for fold in found) < len(rows) / 20:  # One group, or one time, has nearly all rows.
        found = [_with_every_stratum(fold, strata) for fold in _each_held_in_turn(dealt(len(rows), strata, None, 0))]
        return found[-1 if is_large else 0 :], True
    return found, times is None


def _each_held_in_turn(folds: np.ndarray) -> list[Fold]:
    return [Fold(np.flatnonzero(folds != at), np.flatnonzero(folds == at)) for at in range(FOLDS)]


def _with_every_stratum(fold: Fold, strata: np.ndarray) -> Fold:
    """The fold, made to learn from each stratum. A model must have seen each class, if only once."""
    names, firsts = np.unique(strata, return_index=True)
    lacking = firsts[~np.isin(names, strata[fold.learnt])]
    return Fold(np.union1d(fold.learnt, lacking), np.setdiff1d(fold.held, lacking))
