"""A list of classes for each item, such as its tags or its boxes' classes, in flat arrays.

items     [cat, dog]  []  [cat]
offsets   0           2   2      3
ids       0    1          0
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from shardmill.records.arrays import offsets_of


@dataclass(frozen=True)
class ClassLists:
    """The lists of many items, end to end. `amounts` says how much each entry counts, if not as one."""

    offsets: np.ndarray
    ids: np.ndarray
    amounts: np.ndarray | None = None

    @classmethod
    def joined(cls, pieces: Sequence["ClassLists"]) -> "ClassLists":
        """The items of several, in order."""
        offsets = offsets_of(np.concatenate([np.diff(piece.offsets) for piece in pieces]))
        amounts = [piece.amounts for piece in pieces if piece.amounts is not None]
        return cls(
            offsets, np.concatenate([piece.ids for piece in pieces]), np.concatenate(amounts) if amounts else None
        )

    def of(self, item: int) -> list[int]:
        """One item's list."""
        return list(self.ids[self.offsets[item] : self.offsets[item + 1]].tolist())

    def take(self, rows: np.ndarray) -> "ClassLists":
        """The lists of some items."""
        starts = self.offsets[:-1][rows]
        lengths = self.offsets[1:][rows] - starts
        offsets = offsets_of(lengths)
        entries = np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], lengths)
        return ClassLists(offsets, self.ids[entries], None if self.amounts is None else self.amounts[entries])

    def renumbered(self, ids: np.ndarray) -> "ClassLists":
        """The same lists, where what was `n` is `ids[n]`."""
        return replace(self, ids=ids[self.ids])

    def totals(self, classes: int) -> tuple[int, ...]:
        """How much there is of each class."""
        return tuple(np.bincount(self.ids, self.amounts, classes).astype(np.int64).tolist())

    def rarest(self, classes: int) -> np.ndarray:
        """For each item, the rank by rarity of its rarest class, or `classes` if it has none."""
        by_rarity = np.argsort(np.bincount(self.ids, minlength=classes), kind="stable")
        ranks = np.argsort(by_rarity).astype(np.int32)
        rarest = np.full(len(self.offsets) - 1, classes, np.int32)
        items = np.repeat(np.arange(len(rarest)), np.diff(self.offsets))
        np.minimum.at(rarest, items, ranks[self.ids])
        return rarest

    def as_column(self) -> pa.Array:
        """The ids, as an Arrow column of lists."""
        return pa.LargeListArray.from_arrays(self.offsets, self.ids.astype(np.int32))
