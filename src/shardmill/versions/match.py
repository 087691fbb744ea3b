"""Say which item is which, between two versions. Ingest, `diff` and verdicts all go by this one matcher.

Content comes before path: a file that was renamed is still itself, even if another has taken its old name. A path
or an id pairs only what no content has paired, which is then an edit.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from shardmill.records.grouping import pair
from shardmill.records.hashes import mixed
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
            hashes = mixed(hashes ^ (values.view(np.uint64) if name == "label" else values.astype(np.uint64)))
        return hashes


@dataclass(frozen=True)
class Matching:
    """For each new item: the old one that it is, or -1, and what has happened to it."""

    old_count: int
    matched: np.ndarray
    changed: np.ndarray
    relabelled: np.ndarray
    renamed: np.ndarray

    def moved(self, old_splits: np.ndarray, new_splits: np.ndarray) -> np.ndarray:
        """Which items have another path or split, and the same label."""
        resplit = (self.matched >= 0) & (old_splits[self.matched] != new_splits) if self.old_count else False
        return (self.renamed | resplit) & ~self.relabelled

    def removed(self) -> np.ndarray:
        """The old items that no new one is."""
        gone = np.ones(self.old_count, bool)
        gone[self.matched[self.matched >= 0]] = False
        return np.flatnonzero(gone)

    def changes(self, old_splits: np.ndarray, new_splits: np.ndarray) -> Changes:
        """How many items each thing has happened to."""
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
    labels = np.array(target.renumbered(values, ids), np.float64)
    labels[(splits == UNLABELLED) | (target.task is None)] = np.inf
    return labels


def nothing_matched(count: int) -> Matching:
    """The matching of a first version's items."""
    no = np.broadcast_to(False, count)
    return Matching(0, np.broadcast_to(np.int8(-1), count), changed=no, relabelled=no, renamed=no)


def match(old: Clues, new: Clues, same_schema: bool) -> Matching:
    """Pair the items of two sides. Unless they have the `same_schema`, another content alone is no edit."""
    matched = np.full(len(new.content), -1, np.min_scalar_type(-len(old.content) - 1))
    old_free = np.ones(len(old.content), bool)
    for names in _clue_sets(old, new):
        old_rows, new_rows = np.flatnonzero(old_free), np.flatnonzero(matched < 0)
        if names == ("key",):
            old_rows, new_rows = old_rows[old.key[old_rows] > 0], new_rows[new.key[new_rows] > 0]
        if len(old_rows) and len(new_rows):
            left, right = pair(old.hashed(old_rows, names), new.hashed(new_rows, names))
            matched[new_rows[right]] = old_rows[left]
            old_free[old_rows[left]] = False

    def differ(clue: str) -> np.ndarray:
        return (matched >= 0) & (getattr(old, clue)[matched] != getattr(new, clue))

    changed = differ("content") if same_schema else differ("content") & differ("identity")
    return Matching(len(old.content), matched, changed, relabelled=differ("label"), renamed=differ("key"))


def _clue_sets(old: Clues, new: Clues) -> Iterator[tuple[str, ...]]:
    """The surest go first. Among copies of one content, the path, the label and the split tell which is which."""
    keyed = bool(old.key.any() and new.key.any())
    has_identities = any((side.identity != side.content).any() for side in (old, new))
    for what in ("content", "identity") if has_identities else ("content",):
        if keyed:
            yield from [(what, "key", "label", "split"), (what, "key")]
        yield from [(what, "label", "split"), (what, "label"), (what, "split"), (what,)]
    if keyed:
        yield ("key",)
