"""Give each item a split: the source's own, else its earlier one, else its copies' or group's, else by size.

Items that must stay together (copies, groups, and chains of those) form a *family*.
"""

from dataclasses import dataclass

import numpy as np

from shardmill.errors import ConfigError
from shardmill.records.grouping import narrowed, run_starts, stable_order, where
from shardmill.records.hashes import mixed
from shardmill.schema.settings import SplitSettings
from shardmill.schema.splits import SPLITS

OPEN, TRAIN = -1, 0
_AT_ONCE = 1 << 18  # Bounds the memory of temporary arrays.


@dataclass(frozen=True)
class Candidates:
    """`own` and `earlier` are OPEN where there is none. `ranks` is the seeded order, the same for copies."""

    own: np.ndarray
    earlier: np.ndarray
    strata: np.ndarray
    content_ids: np.ndarray
    groups: np.ndarray
    ranks: np.ndarray


def assign_splits(
    items: Candidates, settings: SplitSettings, earlier_shares: dict[str, float]
) -> tuple[np.ndarray, dict[str, float]]:
    """Each item's split, and the share that each cut split has from now on."""
    brought = [split for split in (1, 2) if (items.own == split).any()]
    overruled = (items.own == TRAIN) & np.isin(items.earlier, brought)
    splits = np.where(items.own > TRAIN, items.own, np.where(overruled, TRAIN, items.earlier)).astype(np.int8)
    families = _families(items.content_ids, items.groups)
    _follow_families(splits, families, items.own, brought)

    pool = items.own <= TRAIN
    sizes = {split: getattr(settings, SPLITS[split]) for split in (1, 2) if split not in brought}
    total = int(pool.sum())
    shares = {
        SPLITS[split]: earlier_shares.get(SPLITS[split], size / max(total, 1) if isinstance(size, int) else size)
        for split, size in sizes.items()
    }
    if total and sum(shares.values()) >= 1:
        asked = " and ".join(f"split.{SPLITS[split]}={size}" for split, size in sizes.items() if size)
        raise ConfigError(
            f"{asked} would leave nothing to train on: there are {total:,} records to divide. Ask for fewer."
        )

    open_families = _OpenFamilies(splits == OPEN, families, items)
    pooled = np.bincount(items.strata[pool], minlength=open_families.strata_count)
    trained = np.bincount(items.strata[splits == TRAIN], minlength=len(pooled)) > 0
    for split in sizes:
        have = np.bincount(items.strata[pool & (splits == split)], minlength=len(pooled))
        spare = np.maximum(open_families.free_by_stratum() - ~trained, 0)  # Each class keeps a record to train on.
        wanted = int(shares[SPLITS[split]] * total + 0.5) - int(have.sum())
        needs = _apportion(shares[SPLITS[split]] * pooled - have, wanted, spare, settings.seed + split)
        open_families.cut(split, needs, max(wanted, int(needs.sum())), must=not have.any())
    return np.where(splits == OPEN, open_families.splits(), splits), shares


def _families(content_ids: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Each item's family, named by its first member."""
    grouped = np.flatnonzero(groups)
    if not len(grouped):
        return content_ids
    order = grouped[stable_order(groups[grouped])]
    left, right = content_ids[order], content_ids[order[run_starts(groups[order])]]
    roots = np.arange(len(content_ids))
    while (apart := roots[left] != roots[right]).any():
        left, right = left[apart], right[apart]
        np.minimum.at(roots, np.maximum(roots[left], roots[right]), np.minimum(roots[left], roots[right]))
        while (roots != roots[roots]).any():
            roots = roots[roots]
    return roots[content_ids]


def _follow_families(splits: np.ndarray, families: np.ndarray, own: np.ndarray, brought: list[int]) -> None:
    decided = np.flatnonzero(splits != OPEN)
    homes = np.full(len(splits), len(SPLITS), np.int8)
    np.minimum.at(homes, families[decided], splits[decided])
    homes = homes[families]
    homes[(own == TRAIN) & np.isin(homes, brought)] = TRAIN  # A leak that the source has is reported, not hidden.
    following = (splits == OPEN) & (homes < len(SPLITS))
    splits[following] = homes[following]


def _apportion(quotas: np.ndarray, total: int, spare: np.ndarray, seed: int) -> np.ndarray:
    """Whole numbers near the quotas: the largest remainders are rounded up until the total is met."""
    needs = np.minimum(np.floor(np.maximum(quotas, 0) + 1e-9).astype(np.int64), spare)
    order = np.lexsort((mixed(np.arange(len(needs)), seed), np.round(needs - quotas, 9)))
    order = order[(needs < spare)[order] & (needs < quotas)[order]]
    needs[order[: max(0, total - int(needs.sum()))]] += 1
    return needs


class _OpenFamilies:
    """The families that have no split yet, by class and then in the seeded order."""

    def __init__(self, open_items: np.ndarray, families: np.ndarray, items: Candidates) -> None:
        # A family is open as a whole or not at all, and most have one member.
        firsts = families == np.arange(len(families), dtype=families.dtype)
        heads, others = where(open_items & firsts), where(open_items & ~firsts)
        homes, ranks = np.searchsorted(heads, families[others]), items.ranks[heads]
        np.minimum.at(ranks, homes, items.ranks[others])
        sizes = narrowed(np.bincount(homes, minlength=len(heads)) + 1)
        order = stable_order(items.strata[heads].astype(np.uint64) << np.uint64(32) | ranks)
        self._heads, self._sizes, self._ranks = heads[order], sizes[order], ranks[order]
        self._strata, self.strata_count = items.strata[self._heads], int(items.strata.max(initial=0)) + 1
        self._chosen = np.zeros(len(heads), np.int8)
        self._families = families

    def free_by_stratum(self) -> np.ndarray:
        free = self._sizes * (self._chosen == TRAIN)
        return np.bincount(self._strata, free, self.strata_count).astype(np.int64)

    def _take(self, split: int, among: np.ndarray, strata: np.ndarray, needs: np.ndarray) -> None:
        """Take each stratum's first families, passing over those that are too large for what it still needs."""
        for at in range(0, len(among), _AT_ONCE):
            self._take_some(split, among[at : at + _AT_ONCE], strata[at : at + _AT_ONCE], needs)

    def _take_some(self, split: int, among: np.ndarray, strata: np.ndarray, needs: np.ndarray) -> None:
        while len(among := among[(fit := self._sizes[among] <= needs[strata])]):
            strata, sizes = strata[fit], self._sizes[among]
            ends = np.cumsum(sizes)
            taken = ends - (ends - sizes)[run_starts(strata)] <= needs[strata]
            self._chosen[among[taken]] = split
            needs -= np.bincount(strata[taken], sizes[taken], len(needs)).astype(np.int64)
            among, strata = among[~taken], strata[~taken]

    def cut(self, split: int, needs: np.ndarray, total: int, must: bool) -> None:
        free = where(self._chosen == TRAIN)
        self._take(split, free, self._strata[free], needs.copy())
        missing = total - int(self._sizes[self._chosen == split].sum())
        if missing <= 0:
            return
        # Large families left a gap. Fill it from any class, but leave each class its last family.
        free = where(self._chosen == TRAIN)
        last = np.append(self._strata[free][1:] != self._strata[free][:-1], True)[: len(free)]
        free = free[~last]
        free = free[stable_order(self._ranks[free])]
        self._take(split, free, np.zeros(len(free), int), np.array([missing]))
        if must and len(free) and not (self._chosen == split).any():
            self._chosen[free[self._sizes[free].argmin()]] = split

    def splits(self) -> np.ndarray:
        by_head = np.zeros(len(self._families), np.int8)
        by_head[self._heads] = self._chosen
        return by_head[self._families]
