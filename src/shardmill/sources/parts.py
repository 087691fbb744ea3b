"""A *part* is a piece of a source that can be read on its own: a file, or a range of a large one.

It is cheap to list, and equal parts hold equal items, so a part that was scanned once need not be read again.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, repeat
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.records.arrays import whole
from shardmill.schema.splits import NO_SPLIT

D = TypeVar("D")

PART_BYTES = 16 << 20


class Part(NamedTuple):
    """A file, or a range of one, with what its path or a table says of it.

    `start` and `stop` bound it in its file, and `first` numbers its first item. `detail` is the format's own.
    `digest` is a hash of the range's bytes, if they were read to find its bounds.
    """

    path: str
    size: int
    stamp: str
    label: str | None = None
    split: int = NO_SPLIT
    group: str | None = None
    start: int = 0
    stop: int = 0
    first: int = 1
    detail: str = ""
    digest: str = ""

    @property
    def name(self) -> str:
        """Its path, fit to be shown and stored."""
        return printable(self.path)

    @property
    def weight(self) -> int:
        """About how many bytes it has."""
        return self.stop - self.start or self.size

    @property
    def lasting(self) -> "Part":
        """What decides its items. A range with a digest stays the same part while the rest of its file changes."""
        return self._replace(size=0, stamp="") if self.digest else self

    def with_detail(self, detail: NamedTuple) -> "Part":
        """This part, carrying a named tuple of plain values to its reader."""
        return self._replace(detail=json.dumps(detail._asdict()))

    def detail_as(self, kind: type[D]) -> D:
        """The value that `with_detail` was given."""
        return kind(**json.loads(self.detail))


def printable(path: str) -> str:
    """A path as valid Unicode: bytes that are not UTF-8 become escapes."""
    return path if path.isascii() else path.encode(errors="surrogateescape").decode(errors="backslashreplace")


def some_of(names: Sequence[str], most: int = 3) -> str:
    """The first few names, and how many more there are, for a message."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


_TYPES = (
    dict.fromkeys(("stamp", "label", "group", "detail", "digest"), pa.large_string())
    | dict.fromkeys(("size", "start", "stop", "first"), pa.int64())
    | {"path": pa.large_binary(), "split": pa.int8()}
)


class Parts:
    """Parts held as Arrow columns, since a source may have millions. A field that none of them sets has no column."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table

    @classmethod
    def of(cls, parts: Iterable[Part]) -> "Parts":
        """The parts, in the order given."""
        return cls(cls._columns_of(parts, Part._fields).combine_chunks())

    @classmethod
    def by_path(cls, parts: Iterable[Part]) -> "Parts":
        """The parts, sorted by path."""
        ordered = cls(cls._columns_of(parts, Part._fields).sort_by("path"))
        pa.default_memory_pool().release_unused()
        return ordered

    @classmethod
    def _columns_of(cls, parts: Iterable[Part], fields: Sequence[str]) -> pa.Table:
        required = [name for name in fields if name not in Part._field_defaults]
        tables, remaining = [pa.schema((name, _TYPES[name]) for name in required).empty_table()], iter(parts)
        while some := list(islice(remaining, 4096)):
            columns: dict[str, Sequence[Any]] = dict(zip(Part._fields, zip(*some, strict=True), strict=True))
            if "path" in fields:
                columns["path"] = [path.encode(errors="surrogateescape") for path in columns["path"]]
            used = [n for n in fields if n in required or columns[n].count(Part._field_defaults[n]) < len(some)]
            # A table with no column has no rows either, so one that costs nothing keeps their count.
            arrays = {name: pa.array(columns[name], _TYPES[name]) for name in used} | {"": pa.nulls(len(some))}
            tables.append(pa.table(arrays))
        return pa.concat_tables(tables, promote_options="default")

    def column(self, name: str) -> pa.ChunkedArray:
        """One field of every part."""
        default = pa.scalar(Part._field_defaults.get(name), _TYPES[name])
        if name not in self._table.column_names:
            return pa.chunked_array([pa.repeat(default, len(self))])
        column = self._table[name]
        return column.fill_null(default) if column.null_count and default.is_valid else column

    def updated(self, parts: Iterable[Part], *fields: str) -> "Parts":
        """These parts, with some fields taken from as many others. The rest of the columns are shared."""
        new = self._columns_of(parts, fields).combine_chunks()
        kept = {name: self._table[name] for name in self._table.column_names if name not in fields}
        return Parts(pa.table(kept | {name: new[name] for name in new.column_names}))

    def __len__(self) -> int:
        return len(self._table)

    def __iter__(self) -> Iterator[Part]:
        present = self._table.column_names
        for at in range(0, len(self), 4096):
            some = Parts(self._table.slice(at, 4096))
            paths, *others = (
                some.column(name).to_pylist() if name in present else repeat(Part._field_defaults[name])
                for name in Part._fields
            )
            decoded = [path.decode(errors="surrogateescape") for path in paths]
            yield from map(Part._make, zip(decoded, *others, strict=False))

    def take(self, indices: np.ndarray) -> "Parts":
        """The parts at these positions. Neighbours are not copied until they are sent to a worker."""
        if len(indices) and (np.diff(indices) == 1).all():
            return Parts(self._table.slice(int(indices[0]), len(indices)))
        return Parts(self._table.take(indices))

    def matching(self, pattern: re.Pattern[str]) -> np.ndarray:
        """Whether each part's name holds a match, in any letter case. Arrow searches, so the pattern must be RE2's."""
        found = pc.match_substring_regex(self.names(), pattern.pattern, ignore_case=True)
        return np.asarray(found.to_numpy(zero_copy_only=False))

    def where(self, mask: np.ndarray) -> "Parts":
        """The parts for which `mask` is true."""
        return self if mask.all() else self.take(np.flatnonzero(mask))

    def __reduce__(self) -> tuple[type["Parts"], tuple[pa.Table]]:
        return Parts, (self._table.take(np.arange(len(self))),)  # A slice would be sent with all that it is cut from.

    def weights(self) -> np.ndarray:
        """Each part's `weight`."""
        sizes = self.column("size").to_numpy()
        if "stop" not in self._table.column_names:
            return sizes
        start, stop = self.column("start").to_numpy(), self.column("stop").to_numpy()
        return np.where(stop > 0, stop - start, sizes)

    def names(self) -> pa.Array:
        """Each part's `name`."""
        try:
            return whole(self.column("path")).cast(pa.large_string())
        except pa.ArrowInvalid:
            return pa.array((part.name for part in self), pa.large_string())


def batched(weights: Sequence[int] | np.ndarray) -> list[range]:
    """Runs of neighbouring parts, each worth one job. A small source still keeps several workers busy."""
    most, runs, start, size = min(512, max(16, len(weights) // 8)), [], 0, 0
    for at, weight in enumerate(weights, start=1):
        size += weight
        if size >= PART_BYTES * 0.45 or at - start >= most or at == len(weights):
            runs.append(range(start, at))
            start, size = at, 0
    return runs
