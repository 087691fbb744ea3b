"""A mark names one item by its content, so that it finds that item wherever it has moved, or else none.

The file, row and split serve only to tell copies of one content apart. As text, a mark is one word with check digits,
which a spreadsheet has no reason to change.
"""

import base64
import struct
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import xxhash

from shardmill.records.grouping import looked_up, pair
from shardmill.records.hashes import mixed

_PACKED = struct.Struct("<QIIIIBI")
_LOW = 2**32 - 1
_PLACES = (
    ("content", "file", "position", "split"),
    ("content", "file", "split"),
    ("content", "split"),
    ("content",),
    ("file", "position"),
    ("file", "split"),
    (),
)
"""What tells copies apart, the surest first."""


class Mark(NamedTuple):
    """`identity` is the lasting name of a content, and `copies` how many items had it. The next three are hashes."""

    identity: int
    content: int
    label: int
    file: int
    position: int
    split: int
    copies: int

    @property
    def text(self) -> str:
        """The mark as a CSV has it."""
        data = _PACKED.pack(*self)
        return "r" + base64.b32encode(data + xxhash.xxh32_digest(data)[:2]).decode().rstrip("=").lower()

    @classmethod
    def parsed(cls, text: str) -> Self | None:
        """The inverse of `text`, or None if that is no mark."""
        try:
            mark = cls(*_PACKED.unpack_from(base64.b32decode(text[1:] + "======", casefold=True)))
        except (ValueError, struct.error):
            return None
        return mark if mark.text == text.lower() else None


def label_hash(label: str | None, column: str | None) -> int:
    """With its column's name, so that a 1 in one column is never taken for a 1 in another."""
    return xxhash.xxh32_intdigest(f"{(column or '').casefold()}\0{label or ''}".encode(errors="replace"))


def mark_of(identity: int, content: int, label: int, file: str, position: int, split: int, copies: int) -> Mark:
    """The mark of an item. `label` is its `label_hash`."""
    file_hash = xxhash.xxh32_intdigest(file.encode(errors="replace"))
    return Mark(int(identity), int(content) & _LOW, label, file_hash, int(position) & _LOW, int(split), int(copies))


def find(wanted: Sequence[Mark], among: Sequence[Mark], any_label: Sequence[bool]) -> np.ndarray:
    """For each wanted mark, the index of its item among some, or -1. No item is found twice.

    An item must have the mark's label, unless `any_label` says otherwise. Where there are fewer copies than there
    were, the marked one may be the one that went, so only a file that is still in its place is found.
    """
    found = np.full(len(wanted), -1)
    if not wanted or not among:
        return found
    ours, theirs = _columns(wanted), _columns(among)
    all_there = looked_up(*np.unique(theirs["identity"], return_counts=True), ours["identity"], 0) >= ours["copies"]
    whole_file = ours["position"] == 0
    rounds: list[tuple[tuple[str, ...], np.ndarray]] = [(("label", *_PLACES[0]), all_there | whole_file)]
    rounds += [(("label", *names), all_there) for names in _PLACES[1:]]
    rounds += [(names, all_there & np.array(any_label)) for names in _PLACES]
    free = np.ones(len(among), bool)
    for names, allowed in rounds:
        seeking, offered = np.flatnonzero(allowed & (found < 0)), np.flatnonzero(free)
        if len(seeking) and len(offered):
            left, right = pair(_hashed(theirs, names)[offered], _hashed(ours, names)[seeking])
            found[seeking[right]], free[offered[left]] = offered[left], False
    return found


def _columns(marks: Sequence[Mark]) -> dict[str, np.ndarray]:
    return dict(zip(Mark._fields, np.array(marks, np.uint64).T, strict=True))


def _hashed(columns: dict[str, np.ndarray], names: tuple[str, ...]) -> np.ndarray:
    hashes = mixed(columns["identity"])
    for name in names:
        hashes = mixed(hashes ^ columns[name])
    return hashes
