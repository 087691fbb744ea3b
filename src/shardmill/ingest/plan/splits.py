"""Give each item a split. The first of these that has an answer decides:

1. the source's own split;
2. the split that its content has had;
3. that of its *family*: what must stay together, which is copies, rows with one id, a file in two formats, groups,
   and chains of those;
4. the one that its group has had;
5. the sizes that are asked for, class by class, in the seeded order.

`split.time` takes the place of 3 to 5, and may also move an item from 2 toward train, but never back:

    ── time ──────────────────────────────────────────────→
    version 1    train            | validation | test
    version 2    train                      | validation | test
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from shardmill.errors import ConfigError, DataError
from shardmill.ingest.plan.stratify import OpenFamilies, apportion
from shardmill.records.grouping import followers, run_starts, stable_order, where
from shardmill.records.stretches import counted, picked
from shardmill.schema.notice import Notice, WarningCode
from shardmill.schema.settings import SplitSettings
from shardmill.schema.splits import NO_SPLIT, SPLITS, TEST, TRAIN, UNLABELLED, VALIDATION

_NOWHERE = UNLABELLED + 1  # Above every split, so that any of them is the lesser.


@dataclass(frozen=True)
class Candidates:
    """The items to split. A split is NO_SPLIT where there is none, and `keys`, `groups` and `times` may be empty."""

    own: np.ndarray
    earlier: np.ndarray
    strata: np.ndarray
    copy_ids: np.ndarray
    keys: np.ndarray
    groups: np.ndarray
    group_splits: np.ndarray | None
    times: np.ndarray
    ranks: np.ndarray
    """The seeded order."""
    settled: np.ndarray = field(default_factory=lambda: np.zeros((len(SPLITS), 0), np.int64))
    """For each split and stratum, how many further items it has, which are tied to none of these."""


def assign_splits(
    items: Candidates, settings: SplitSettings, earlier_shares: dict[str, float]
) -> tuple[np.ndarray, dict[str, float]]:
    """Each item's split, and the share that each split that is cut has from now on."""
    brought = [split for split in (VALIDATION, TEST) if (items.own == split).any()]
    pool = items.own <= TRAIN  # What the splits that the source does not bring are cut from.
    total = np.count_nonzero(pool) + np.delete(items.settled, brought, axis=0).sum()
    shares = _shares(settings, brought, int(total), earlier_shares)
    named_shares = {SPLITS[split]: share for split, share in shares.items()}

    earlier = items.earlier
    if TEST in brought:  # What leaves it is cut anew. Else a source that reshuffles its files would drain validation.
        earlier = np.where((earlier == TEST) & (items.own == TRAIN), np.int8(NO_SPLIT), earlier)
    splits = np.where(pool, _allowed(earlier, items.own, brought), items.own).astype(np.int8)
    if settings.time:
        if not len(items.times):
            raise ConfigError(f"split.time: the source has no column {settings.time}. It needs a table.")
        splits[pool] = _by_time(items.times[pool], splits[pool], shares, settings.time)
        return np.where(pool, np.minimum(splits, _homes(splits, items.copy_ids)), splits), named_shares

    families = _families(items.copy_ids, items.keys, pool)  # A split that the source brings may count its ids anew.
    families = _families(families, items.groups, items.own != UNLABELLED)
    _follow(splits, _allowed(_homes(splits, families), items.own, brought))
    if items.group_splits is not None:
        remembered = np.where(items.own == UNLABELLED, NO_SPLIT, items.group_splits)
        _follow(splits, _allowed(_homes(remembered, families), items.own, brought))
    _cut_by_size(splits, families, items, pool, shares, settings.seed)
    return splits, named_shares


def check_emptied(splits: np.ndarray, shares: dict[str, float], settled: np.ndarray) -> Iterator[Notice]:
    """Warn of a split that is due records and has none."""
    counts = [np.count_nonzero(splits == split) + settled[split].sum() for split in range(len(SPLITS))]
    for name, share in shares.items():
        if not counts[SPLITS.index(name)] and share * counts[TRAIN] >= 1:
            yield Notice(
                code=WarningCode.EMPTY_SPLIT,
                message=f"The {name} split is empty: records keep their splits, and copies and groups stay together, "
                "so only new ones can fill it. A new split.seed divides all records afresh.",
            )


def check_order(splits: np.ndarray, times: np.ndarray, column: str | None) -> Iterator[Notice]:
    """Warn of train records whose time has been edited to lie among the test records'."""
    if column and len(tested := times[splits == TEST]):
        if late := np.count_nonzero(times[splits == TRAIN] > tested.min()):
            yield Notice(
                code=WarningCode.LATE_TRAIN,
                message=f"{late:,} train records have a later {column} than some test records, so the scores are not "
                "of the future. Records never leave train, so split by a time that is not edited.",
            )


def _shares(settings: SplitSettings, brought: list[int], total: int, earlier: dict[str, float]) -> dict[int, float]:
    """The share of each split that must be cut. A count is exact at first, and a share from then on."""
    sizes = {split: getattr(settings, SPLITS[split]) for split in (VALIDATION, TEST) if split not in brought}
    shares = {}
    for split, size in sizes.items():
        asked = size / max(total, 1) if isinstance(size, int) else size
        shares[split] = earlier.get(SPLITS[split], asked)
    if total and sum(shares.values()) >= 1:
        asked = " and ".join(f"split.{SPLITS[split]}={size}" for split, size in sizes.items() if size)
        raise ConfigError(
            f"{asked} would leave nothing to train on: there are {total:,} records to divide. Ask for fewer."
        )
    return shares


def _allowed(splits: np.ndarray, own: np.ndarray, brought: list[int]) -> np.ndarray:
    """What the source calls train never joins a split that the source brings. Such a leak is reported, not hidden."""
    for split in brought:
        splits = np.where((own == TRAIN) & (splits == split), np.int8(TRAIN), splits)
    return splits


def _families(copy_ids: np.ndarray, groups: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Each item's family, named by its first member. The `groups` count only `among` some items."""
    grouped = where((groups > 0) & among) if len(groups) else groups
    if not len(grouped):
        return copy_ids
    # Link each item's content with that of its group's first member, then merge until no link is left open.
    by_group = picked(grouped, stable_order(picked(groups, grouped)))
    firsts = run_starts(picked(groups, by_group))
    later = where(followers(firsts))
    if not len(later):
        return copy_ids
    left, right = copy_ids[by_group[later]], copy_ids[by_group[firsts[later]]]
    roots = np.arange(len(copy_ids))
    while (apart := roots[left] != roots[right]).any():
        left, right = left[apart], right[apart]
        np.minimum.at(roots, np.maximum(roots[left], roots[right]), np.minimum(roots[left], roots[right]))
        while (roots != roots[roots]).any():
            roots = roots[roots]
    return roots[copy_ids]


def _homes(splits: np.ndarray, families: np.ndarray) -> np.ndarray:
    """For each item, the split nearest to train that any of its family has."""
    homes = np.where(splits == NO_SPLIT, _NOWHERE, splits).astype(np.int8, copy=False)
    others = where(followers(families))
    np.minimum.at(homes, families[others], homes[others])
    homes[others] = homes[families[others]]
    return homes


def _follow(splits: np.ndarray, homes: np.ndarray) -> None:
    following = (splits == NO_SPLIT) & (homes != _NOWHERE)
    splits[following] = homes[following]


def _cut_by_size(
    splits: np.ndarray, families: np.ndarray, items: Candidates, pool: np.ndarray, shares: dict[int, float], seed: int
) -> None:
    """Give the items that are still open a split, so that each split comes as near to its share as they allow."""
    is_open = splits == NO_SPLIT
    count = max(int(items.strata.max(initial=0)) + 1, items.settled.shape[1])
    open_families = OpenFamilies(is_open, families, items.strata, items.ranks, count)
    settled = np.pad(items.settled, ((0, 0), (0, count - items.settled.shape[1])))

    def by_stratum(among: np.ndarray) -> np.ndarray:
        return counted(items.strata, among, count)

    pooled = by_stratum(pool) + settled[[TRAIN, *shares]].sum(axis=0)
    untrained = by_stratum(splits == TRAIN) + settled[TRAIN] == 0
    for split, share in shares.items():
        have = by_stratum(pool & (splits == split)) + settled[split]
        spare = np.maximum(open_families.free_by_stratum() - untrained, 0)  # Each class keeps a record to train on.
        wanted = int(share * int(pooled.sum()) + 0.5) - int(have.sum())
        needs = apportion(share * pooled - have, wanted, spare, seed + split)
        open_families.cut(split, needs, max(wanted, int(needs.sum())), must=not have.any())
    splits[is_open] = open_families.splits()[is_open]


def _by_time(times: np.ndarray, earlier: np.ndarray, shares: dict[int, float], column: str) -> np.ndarray:
    """The latest items are test, and those before them validation. Items of one moment stay together."""
    moments, counts = np.unique(times, return_counts=True)
    from_moment_on = np.cumsum(counts[::-1])[::-1]
    wanted = [split for split in (TEST, VALIDATION) if shares.get(split)]
    if len(times) and len(moments) <= len(wanted):
        setting = "split.validation=0" if len(moments) > 1 else "split.time=none"
        raise DataError(
            f"split.time: {column} has {len(moments)} different values, too few for {len(wanted) + 1} splits. "
            f"Choose a finer column, or set {setting}."
        )

    splits, end, share_so_far = np.full(len(times), TRAIN, np.int8), len(moments), 0.0
    for done, split in enumerate(wanted if len(times) else []):
        share_so_far += shares[split]
        first = len(wanted) - done  # Each split before this one keeps a moment.
        misses = np.abs(from_moment_on[first:end] - share_so_far * len(times))
        end = first + int(misses.argmin())
        splits[(splits == TRAIN) & (times >= moments[end])] = split
    return np.where(earlier == NO_SPLIT, splits, np.minimum(splits, earlier))
