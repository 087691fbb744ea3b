"""Cut a split from whole families of items, with its share of each stratum (as a rule, each class)."""

import numpy as np

from shardmill.records.grouping import followers, narrowed, run_starts, stable_order, where
from shardmill.records.hashes import mixed
from shardmill.records.stretches import computed, each_stretch, picked
from shardmill.schema.splits import TRAIN

_AT_ONCE = 1 << 16  # Temporary arrays then stay in the processor's cache.


def apportion(quotas: np.ndarray, total: int, spare: np.ndarray, seed: int) -> np.ndarray:
    """Whole numbers near the quotas, none above `spare`. The largest remainders are rounded up, to meet the total."""
    needs = np.minimum(np.floor(np.maximum(quotas, 0) + 1e-9).astype(np.int64), spare)
    tie_breaks = mixed(np.arange(len(needs)), seed)
    by_remainder = np.lexsort((tie_breaks, np.round(needs - quotas, 9)))
    can_grow = (needs < spare) & (needs < quotas)
    by_remainder = by_remainder[can_grow[by_remainder]]
    needs[by_remainder[: max(0, total - int(needs.sum()))]] += 1
    return needs


class OpenFamilies:
    """The families that have no split yet, by stratum and then in the seeded order. What is not cut stays in train.

    A family is open as a whole or not at all. Its *head* is its first member, and gives it its stratum.
    """

    def __init__(
        self, is_open: np.ndarray, families: np.ndarray, strata: np.ndarray, ranks: np.ndarray, strata_count: int
    ) -> None:
        follows = followers(families)
        heads, others = where(is_open & ~follows), where(is_open & follows)
        family_of_other = np.searchsorted(heads, families[others])
        large, more = np.unique(family_of_other, return_counts=True)
        sizes = np.ones(len(heads), narrowed(more + 1).dtype)
        sizes[large] = more + 1
        family_ranks = picked(ranks, heads)
        np.minimum.at(family_ranks, family_of_other, ranks[others])

        def keys(some: slice) -> np.ndarray:
            return strata[heads[some]].astype(np.uint64) << np.uint64(32) | family_ranks[some]

        order = stable_order(computed(len(heads), np.uint64, keys))
        self._heads, self._sizes, self._ranks = (picked(column, order) for column in (heads, sizes, family_ranks))
        self._strata = picked(strata, self._heads)
        self._chosen = np.full(len(heads), TRAIN, np.int8)
        self._families = families
        self.strata_count = strata_count

    def free_by_stratum(self) -> np.ndarray:
        """How many items of each stratum no split has taken."""
        free = self._sizes * (self._chosen == TRAIN)
        counts = each_stretch(len(free), lambda some: np.bincount(self._strata[some], free[some], self.strata_count))
        return sum(counts, np.zeros(self.strata_count)).astype(np.int64)

    def cut(self, split: int, needs: np.ndarray, total: int, must: bool) -> None:
        """Give a split `needs` items of each stratum, and `total` in all. If it `must`, it gets at least a family."""
        free = where(self._chosen == TRAIN)
        self._take(split, free, picked(self._strata, free), needs.copy())
        missing = total - int(self._sizes[self._chosen == split].sum())
        if missing <= 0:
            return

        # Large families left a gap. Fill it from any stratum, but leave each its last family.
        free = where(self._chosen == TRAIN)
        strata = self._strata[free]
        is_last = np.append(strata[1:] != strata[:-1], True)[: len(free)]
        free = free[~is_last]
        free = free[stable_order(self._ranks[free])]
        self._take(split, free, np.zeros(len(free), int), np.array([missing]))
        if must and len(free) and not (self._chosen == split).any():
            self._chosen[free[self._sizes[free].argmin()]] = split

    def splits(self) -> np.ndarray:
        """A split for every item. Only those of the items that were open mean anything."""
        by_head = np.zeros(len(self._families), np.int8)
        by_head[self._heads] = self._chosen
        return picked(by_head, self._families)

    def _take(self, split: int, among: np.ndarray, strata: np.ndarray, needs: np.ndarray) -> None:
        """Take each stratum's first families, passing over those that are too large for what it still needs."""
        for at in range(0, len(among), _AT_ONCE):
            some = slice(at, at + _AT_ONCE)
            if needs[strata[at] : int(strata[some][-1]) + 1].any():  # The strata are in order.
                self._take_some(split, among[some], strata[some], needs)

    def _take_some(self, split: int, among: np.ndarray, strata: np.ndarray, needs: np.ndarray) -> None:
        while True:
            small_enough = self._sizes[among] <= needs[strata]
            among, strata = among[small_enough], strata[small_enough]
            if not len(among):
                return
            sizes = self._sizes[among]
            ends = np.cumsum(sizes)
            running_total = ends - (ends - sizes)[run_starts(strata)]  # Within each stratum.
            taken = running_total <= needs[strata]
            self._chosen[among[taken]] = split
            needs -= np.bincount(strata[taken], sizes[taken], len(needs)).astype(np.int64)
            among, strata = among[~taken], strata[~taken]
