"""Say which item is which, between two versions. Ingest, `diff` and verdicts all go by this one matcher.

Content comes before path: a file that was renamed is still itself, even if another has taken its old name. A path
or an id pairs only what no content has paired, which is then an edit.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from shardmill.records.grouping import pair, sole_matches, where
from shardmill.records.hashes import mixed
from shardmill.records.stretches import computed, differing
from shardmill.schema.splits import UNLABELLED
from shardmill.storage.manifest import Changes
from shardmill.targets.base import Target


@dataclass(frozen=True)
class Clues:
    """What the items of one side are recognised by. See `Records` for `content`, `identity` and `key`.

    `label` is as `comparable_labels` gives it, and `split` is as far as it is known.
    """

    content: np.ndarray
    identity: np.ndarray
    key: np.ndarray
    label: np.ndarray
    split: np.ndarray

    def hashed(self, rows: np.ndarray, names: tuple[str, ...]) -> np.ndarray:
        """For each of these rows, one hash of the named clues."""
        hashes = np.zeros(len(rows), np.uint64)
        for name in names:
            values = getattr(self, name)[rows]
            bits = values.astype(np.float64).view(np.uint64) if name == "label" else values.astype(np.uint64)
            hashes = mixed(hashes ^ bits)
        return hashes


@dataclass(frozen=True)
class Matching:
    """How two sets of items match. For each new item: the old one that it is, or -1, and what has happened to it."""

    old_count: int
    matched: np.ndarray
    changed: np.ndarray
    relabelled: np.ndarray
    renamed: np.ndarray

    def moved(self, old_splits: np.ndarray, new_splits: np.ndarray) -> np.ndarray:
        """Which items have another path or split, and the same label."""
        return (self.renamed | differing(old_splits, self.matched, new_splits)) & ~self.relabelled

    def removed(self) -> np.ndarray:
        """The old items that no new one is."""
        return np.flatnonzero(~_taken(self.matched, self.old_count))

    def changes(self, old_splits: np.ndarray, new_splits: np.ndarray) -> Changes:
        """How many items each thing has happened to."""
        if not self.old_count:
            return Changes(added=len(self.matched))
        paired = int((self.matched >= 0).sum())
        return Changes(
            added=len(self.matched) - paired,
            removed=self.old_count - paired,
            changed=int(self.changed.sum()),
            relabelled=int(self.relabelled.sum()),
            moved=int(self.moved(old_splits, new_splits).sum()),
        )


def comparable_labels(target: Target, other: Target, values: np.ndarray, splits: np.ndarray) -> np.ndarray:
    """Labels that can be compared with those of the other side: a class is known by its name, whatever its id."""
    ids = {name: at for at, name in enumerate(sorted({*target.classes, *other.classes}))}
    dtype = np.result_type(np.float32, target.renumbered(values[:0], ids))
    labels = computed(len(values), dtype, lambda some: target.renumbered(values[some], ids))
    labels[(splits == UNLABELLED) | (target.task is None)] = np.inf
    return labels


def nothing_matched(count: int) -> Matching:
    """The matching of a first version's items."""
    no = np.broadcast_to(False, count)
    return Matching(0, np.broadcast_to(np.int8(-1), count), changed=no, relabelled=no, renamed=no)


def match(old: Clues, new: Clues, same_schema: bool) -> Matching:
    """Pair the items of two sides. Unless they have the `same_schema`, another content alone is no edit."""
    matched = sole_matches(old.content, new.content)  # As a rule nearly all, and they need no other clue.
    open_rows, free_rows = where(matched < 0), where(~_taken(matched, len(old.content)))
    old_free = np.ones(len(free_rows), bool)
    for names in _clue_sets(old, new) if len(open_rows) and len(free_rows) else ():
        offered, new_rows = np.flatnonzero(old_free), open_rows[matched[open_rows] < 0]
        if names == ("key",):
            offered, new_rows = offered[old.key[free_rows[offered]] > 0], new_rows[new.key[new_rows] > 0]
        if len(offered) and len(new_rows):
            left, right = pair(old.hashed(free_rows[offered], names), new.hashed(new_rows, names))
            matched[new_rows[right]] = free_rows[offered[left]]
            old_free[offered[left]] = False

    changed = np.zeros(len(matched), bool)
    changed[open_rows] = differing(old.content, matched[open_rows], new.content[open_rows])
    if not same_schema:
        changed[open_rows] &= differing(old.identity, matched[open_rows], new.identity[open_rows])
    renamed = differing(old.key, matched, new.key) if old.key.any() or new.key.any() else np.zeros(len(matched), bool)
    return Matching(len(old.content), matched, changed, differing(old.label, matched, new.label), renamed)


def _taken(matched: np.ndarray, old_count: int) -> np.ndarray:
    """Which old items a new one is matched with."""
    taken = np.zeros(old_count + 1, bool)  # The last place is that of -1.
    taken[matched] = True
    return taken[:-1]


def _clue_sets(old: Clues, new: Clues) -> Iterator[tuple[str, ...]]:
    """The sets of clues to match records by, the surest first.

    Among copies of one content, the path, the label and the split tell which is which.
    """
    keyed = bool(old.key.any() and new.key.any())
    has_identities = any((side.identity != side.content).any() for side in (old, new))
    for what in ("content", "identity") if has_identities else ("content",):
        if keyed:
            yield from [(what, "key", "label", "split"), (what, "key")]
        yield from [(what, "label", "split"), (what, "label"), (what, "split"), (what,)]
    if keyed:
        yield ("key",)
