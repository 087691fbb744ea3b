"""A *part* is a piece of a source that can be read on its own: a file, or a range of a large one.

It is cheap to list, and equal parts hold equal items, so a part that was scanned once need not be read again.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice, repeat
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.records.arrays import BINARY, whole
from shardmill.records.hashes import contents_of, mixed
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

    @classmethod
    def referred_to(cls, reference: str) -> "Part":
        """The file that `Parts.references` gave this text for."""
        return cls(*json.loads(reference))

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


Field: TypeAlias = np.ndarray | pa.Array | Callable[[np.ndarray], pa.Array]
"""A value for each part, or a function that makes those of some parts when they are asked for."""


class Parts:
    """Parts held as Arrow columns, since a source may have millions. A field that none of them sets has no column.

    Taking some of them, or giving them new fields, copies nothing until they are read or sent to a worker.
    """

    def __init__(self, fields: Mapping[str, Field], rows: np.ndarray | range) -> None:
        self._fields, self._rows = fields, rows

    @classmethod
    def of(cls, parts: Iterable[Part]) -> "Parts":
        """The parts, in the order given."""
        table = table_of(parts)
        return cls({name: whole(table[name]) for name in table.column_names}, range(len(table)))

    @classmethod
    def by_path(cls, parts: Iterable[Part]) -> "Parts":
        """The parts, sorted by path."""
        return cls.merged([table_of(parts)])

    @classmethod
    def merged(cls, tables: list[pa.Table]) -> "Parts":
        """The parts of some results of `table_of`, sorted by path. The list is emptied, to free each copied column."""
        table, fields = pa.concat_tables(tables, promote_options="default"), {}
        tables.clear()
        order = pc.sort_indices(table["path"])
        for name in table.column_names:
            column, table = whole(table[name]), table.drop_columns(name)
            pa.default_memory_pool().release_unused()
            fields[name] = column.take(order)
            del column
        pa.default_memory_pool().release_unused()
        return cls(fields, range(len(order)))

    @classmethod
    def joined(cls, pieces: Sequence["Parts"]) -> "Parts":
        """Several runs of parts, end to end."""
        names = {name for piece in pieces for name in piece._fields}
        columns = {name: pa.concat_arrays([piece.column(name) for piece in pieces]) for name in names}
        return cls(columns, range(sum(map(len, pieces))))

    def column(self, name: str) -> pa.Array:
        """One field of every part."""
        default = pa.scalar(Part._field_defaults.get(name), _TYPES[name])
        if name not in self._fields:
            return pa.repeat(default, len(self))
        column = _taken(self._fields[name], self._rows).cast(_TYPES[name])
        return column.fill_null(default) if column.null_count and default.is_valid else column

    def with_fields(self, **fields: Field) -> "Parts":
        """These parts, with some fields replaced."""
        if isinstance(rows := self._rows, range) and not rows.start:
            return Parts({**self._fields, **fields}, rows)
        return Parts({name: partial(self._column_at, name) for name in self._fields} | fields, range(len(self)))

    def _column_at(self, name: str, indices: np.ndarray) -> pa.Array:
        return self.take(indices).column(name)

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Part]:
        for some in map(self.take, stretches(len(self), 4096)):
            paths, *others = (
                some.column(name).to_pylist() if name in self._fields else repeat(Part._field_defaults[name])
                for name in Part._fields
            )
            decoded = [path.decode(errors="surrogateescape") for path in paths]
            yield from map(Part._make, zip(decoded, *others, strict=False))

    def take(self, indices: np.ndarray) -> "Parts":
        """The parts at these positions."""
        if len(indices) and indices[-1] - indices[0] == len(indices) - 1 and (np.diff(indices) == 1).all():
            return Parts(self._fields, self._rows[int(indices[0]) : int(indices[-1]) + 1])
        rows = self._rows
        return Parts(self._fields, indices.astype(np.int32) + rows.start if isinstance(rows, range) else rows[indices])

    def matching(self, pattern: re.Pattern[str]) -> np.ndarray:
        """Whether each part's name holds a match, in any letter case. Arrow searches, so the pattern must be RE2's."""
        found = pc.match_substring_regex(self.names(), pattern.pattern, ignore_case=True)
        return np.asarray(found.to_numpy(zero_copy_only=False))

    def where(self, mask: np.ndarray) -> "Parts":
        """The parts for which `mask` is true."""
        return self if mask.all() else self.take(np.flatnonzero(mask))

    def __reduce__(self) -> tuple[type["Parts"], tuple[dict[str, pa.Array], range]]:
        own = np.arange(len(self))  # A slice would be sent with all that it is cut from.
        return Parts, ({name: self.column(name).take(own) for name in self._fields}, range(len(self)))

    def weights(self) -> np.ndarray:
        """Each part's `weight`."""
        sizes = self.column("size").to_numpy()
        if "stop" not in self._fields:
            return sizes
        start, stop = self.column("start").to_numpy(), self.column("stop").to_numpy()
        return np.where(stop > 0, stop - start, sizes)

    def fingerprints(self, seed: int) -> np.ndarray:
        """A hash of all that decides each part's items, as `Part.lasting` has it."""
        found, ranged = [np.empty(0, np.uint64)], "digest" in self._fields
        for some in map(self.take, stretches(len(self))):
            hashes = np.full(len(some), seed, np.uint64)
            fleeting = ranged and pc.not_equal(some.column("digest"), "").to_numpy(zero_copy_only=False)
            for at, name in enumerate(Part._fields):
                if name in self._fields:  # A field counts where it is set, whatever other parts have.
                    column = some.column(name)
                    is_set = column.is_valid()
                    if (default := Part._field_defaults.get(name)) is not None:
                        is_set = pc.not_equal(column, default)
                    counts = is_set.to_numpy(zero_copy_only=False) & ~np.asarray(name in ("size", "stamp") and fleeting)
                    hashes = np.where(counts, mixed(hashes ^ _hashed(column), at), hashes)
            found.append(hashes)
        return np.concatenate(found)

    def references(self) -> list[str]:
        """Each file as a text by which a worker finds it, and sees whether it has changed."""
        return [json.dumps(part[:3]) for part in self]

    def names(self) -> pa.Array:
        """Each part's `name`."""
        paths = self.column("path")
        try:
            return paths.cast(pa.large_string())
        except pa.ArrowInvalid:
            return pa.array((path.decode(errors="backslashreplace") for path in paths.to_pylist()), pa.large_string())


def _hashed(column: pa.Array) -> np.ndarray:
    if pa.types.is_integer(column.type):
        return np.asarray(column.to_numpy().astype(np.uint64))
    coded = column.cast(BINARY).fill_null(b"").dictionary_encode()
    return np.asarray(contents_of(coded.dictionary)[:, 0][coded.indices.to_numpy()])


def _taken(field: Field, rows: np.ndarray | range) -> pa.Array:
    if callable(field):
        return field(np.arange(rows.start, rows.stop) if isinstance(rows, range) else rows)
    taken = field[rows.start : rows.stop] if isinstance(rows, range) else field.take(rows)
    return pa.array(taken) if isinstance(taken, np.ndarray) else taken


def table_of(parts: Iterable[Part]) -> pa.Table:
    """A column for each field that any of the parts sets."""
    required = [name for name in Part._fields if name not in Part._field_defaults]
    tables, remaining = [pa.schema((name, _TYPES[name]) for name in required).empty_table()], iter(parts)
    while some := list(islice(remaining, 4096)):
        columns: dict[str, Sequence[Any]] = dict(zip(Part._fields, zip(*some, strict=True), strict=True))
        columns["path"] = [path.encode(errors="surrogateescape") for path in columns["path"]]
        used = [n for n in Part._fields if n in required or columns[n].count(Part._field_defaults[n]) < len(some)]
        tables.append(pa.table({name: pa.array(columns[name], _TYPES[name]) for name in used}))
    return pa.concat_tables(tables, promote_options="default")


def stretches(count: int, most: int = 1 << 14) -> Iterator[np.ndarray]:
    """The positions up to `count`, some at a time, so that what is made for each never fills the memory."""
    return (np.arange(start, min(start + most, count)) for start in range(0, count, most))


def batched(weights: Sequence[int] | np.ndarray) -> list[range]:
    """Runs of neighbouring parts, each worth one job. A small source still keeps several workers busy."""
    most, runs, start, size = min(512, max(16, len(weights) // 8)), [], 0, 0
    for at, weight in enumerate(np.asarray(weights).tolist(), start=1):
        size += weight
        if size >= PART_BYTES * 0.45 or at - start >= most or at == len(weights):
            runs.append(range(start, at))
            start, size = at, 0
    return runs
