"""The boxes of a file that speaks of many images, kept compressed while the planner holds them."""

import base64
import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.records.arrays import offsets_of
from shardmill.sources.files.selection import Matched
from shardmill.sources.read.rows import EntryRows

_BLOCK_IMAGES = 1024


class Packable(Protocol):
    """What a file says of one image: its boxes, or the regions of its mask."""

    @property
    def is_filled(self) -> bool: ...

    def as_detail(self) -> str: ...


class PackedBoxes(NamedTuple):
    """A file's images in the order of their keys, which are parted by NULs. Each other text has a letter for each."""

    keys: str = ""
    splits: str = ""
    filled: str = ""
    blocks: tuple[str, ...] = ()

    @classmethod
    def of(cls, images: Iterable[tuple[str, int, Packable]]) -> "PackedBoxes":
        """Pack each image's key, split and boxes."""
        rows = [(key.replace("\0", " "), split, one.is_filled, one.as_detail()) for key, split, one in images]
        rows.sort(key=lambda row: row[0])
        texts = (
            "\n".join(row[3] for row in rows[at : at + _BLOCK_IMAGES]) for at in range(0, len(rows), _BLOCK_IMAGES)
        )
        return cls(
            "\0".join(row[0] for row in rows),
            "".join(str(row[1] + 1) for row in rows),
            "".join(str(int(row[2])) for row in rows),
            tuple(base64.b64encode(zlib.compress(text.encode(), 1)).decode() for text in texts),
        )


class BoxDetails:
    """Unpacks the details of some rows. Neighbours share a block, so it is quick for the records' order."""

    def __init__(self, packed: Sequence[PackedBoxes]) -> None:
        self._blocks = [one.blocks for one in packed]
        self._starts = offsets_of(np.array([len(one.splits) for one in packed]))

    def __call__(self, rows: np.ndarray) -> list[str]:
        files = self._starts.searchsorted(rows, "right") - 1
        blocks, places = np.divmod(rows - self._starts[files], _BLOCK_IMAGES)
        details, held, lines = [""] * len(rows), None, [""]
        for at in np.argsort(rows).tolist():
            if held != (files[at], blocks[at]):
                held = files[at], blocks[at]
                lines = zlib.decompress(base64.b64decode(self._blocks[held[0]][held[1]])).decode().split("\n")
            details[at] = lines[places[at]]
        return details


def rows_of(matched: Matched, packed: Sequence[PackedBoxes]) -> tuple[EntryRows, np.ndarray]:
    """A row for each image of each of the matched files, and which rows have a box."""

    def digits(texts: Iterable[str]) -> np.ndarray:
        return np.frombuffer("".join(texts).encode(), np.int8) - ord("0")

    origin = np.repeat(np.arange(len(packed), dtype=np.int32), [len(one.splits) for one in packed])
    rows = EntryRows.within_files(matched, origin, None, digits(one.splits for one in packed) - 1)
    rows.keys = pc.split_pattern(pa.array([one.keys for one in packed if one.splits], pa.string()), "\0").flatten()
    return rows, digits(one.filled for one in packed) > 0
