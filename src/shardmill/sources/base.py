"""The source interface.

A *part* is a piece of a source that can be read on its own: a file, or a range of a large one. It is
cheap to list, and equal parts hold equal items, so a part that was scanned once need not be read again.
A *reader* turns parts into batches of items. It is a frozen value, and is sent to the workers.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from shardmill.config.model import Config
from shardmill.errors import StaleError
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Layout

T = TypeVar("T")

NO_SPLIT = -1
PART_BYTES = 16 << 20


class Part(NamedTuple):
    """`start` and `stop` bound it in its file, and `first` numbers its first item. `detail` is the format's own."""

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

    @property
    def name(self) -> str:
        return printable(self.path)

    @property
    def weight(self) -> int:
        """About how many bytes it has."""
        return self.stop - self.start or self.size


def printable(path: str) -> str:
    """A path as valid Unicode: bytes that are not UTF-8 become escapes."""
    return path if path.isascii() else path.encode(errors="surrogateescape").decode(errors="backslashreplace")


class Parts:
    """Parts held as Arrow columns, since a source may have millions."""

    _TEXT, _NUMBER = pa.large_string(), pa.int64()
    _SCHEMA = pa.schema(
        zip(
            Part._fields,
            [pa.large_binary(), _NUMBER, _TEXT, _TEXT, pa.int8(), _TEXT, *[_NUMBER] * 3, _TEXT],
            strict=True,
        )
    )

    def __init__(self, table: pa.Table) -> None:
        self.table = table

    @classmethod
    def of(cls, parts: Iterable[Part]) -> "Parts":
        batches, remaining = [], iter(parts)
        while some := list(islice(remaining, 4096)):
            paths, *others = zip(*some, strict=True)
            encoded = [path.encode(errors="surrogateescape") for path in paths]
            batches.append(pa.record_batch([encoded, *others], schema=cls._SCHEMA))
        return cls(pa.Table.from_batches(batches, cls._SCHEMA).combine_chunks())

    def __len__(self) -> int:
        return len(self.table)

    def __iter__(self) -> Iterator[Part]:
        for batch in self.table.to_batches(4096):
            paths, *others = (column.to_pylist() for column in batch.columns)
            yield from map(Part, (path.decode(errors="surrogateescape") for path in paths), *others)

    def take(self, indices: np.ndarray) -> "Parts":
        return Parts(self.table.take(indices))

    def weights(self) -> np.ndarray:
        """Each part's `weight`."""
        start, stop, size = (self.table[name].to_numpy() for name in ("start", "stop", "size"))
        return np.where(stop > 0, stop - start, size)

    def names(self) -> pa.Array:
        try:
            return self.table["path"].combine_chunks().cast(pa.large_string())
        except pa.ArrowInvalid:
            return pa.array((part.name for part in self), pa.large_string())


class Problem(NamedTuple):
    """A reject, or with no reason a skipped file. `lost` is the bytes of a file that could not be read as items."""

    source: str
    reason: str | None
    lost: int = 0


@dataclass(frozen=True)
class Batch:
    """Items, as columns. `part` indexes the parts that were asked for, and position 0 is a whole file."""

    part: np.ndarray
    positions: np.ndarray
    bodies: pa.Array
    labels: pa.Array | None = None
    keys: pa.Array | None = None
    groups: pa.Array | None = None
    contents: np.ndarray | None = None
    """What makes two items the same, if not their bodies."""
    former_bodies: pa.Array | None = None
    """The bodies under the last version's schema, by which rows are recognised after the schema changed."""


Known = Callable[[np.ndarray], np.ndarray]
"""Which of these contents the dataset already has a body for."""


@dataclass(frozen=True)
class Reader(ABC):
    folder: Folder

    @abstractmethod
    def read(self, parts: Sequence[Part], known: Known) -> Iterator[Batch | tuple[int, Problem]]:
        """The parts' items in order, and their problems, each with the index of its part."""

    def check_unchanged(self, path: str, stamp: str) -> None:
        entry = self.folder.stat(path)
        if (entry.stamp if entry else "") != stamp:
            raise StaleError(f"{printable(self.folder.url(path))} changed while it was being read.")


@dataclass(frozen=True)
class RowReader(Reader):
    """For files that hold many items."""

    @abstractmethod
    def rows(self, part: Part) -> Iterator["Rows | Problem"]: ...

    def read(self, parts: Sequence[Part], known: Known) -> Iterator[Batch | tuple[int, Problem]]:
        for at, part in enumerate(parts):
            try:
                for rows in self.rows(part):
                    if isinstance(rows, Problem):
                        yield at, rows
                    elif len(rows.bodies):
                        which = np.full(len(rows.bodies), at)
                        yield Batch(which, *rows[:5], former_bodies=rows.former_bodies)
            finally:  # An error too may come from a file that was changing.
                self.check_part(part)

    def check_part(self, part: Part) -> None:
        self.check_unchanged(part.path, part.stamp)


class Rows(NamedTuple):
    positions: np.ndarray
    bodies: pa.Array
    labels: pa.Array | None = None
    keys: pa.Array | None = None
    groups: pa.Array | None = None
    former_bodies: pa.Array | None = None


@dataclass(frozen=True)
class Survey:
    """What a format found. A layout's task may yet change to regression, if `numeric_task_open`."""

    reader: Reader
    parts: Parts
    layout: Layout
    classes: tuple[str, ...] = ()
    """Class names that the source declares, for labels 0, 1, 2 and so on."""
    numeric_task_open: bool = False
    reading: dict[str, Any] = field(default_factory=dict)
    problems: tuple[Problem, ...] = ()
    skipped: int = 0
    dropped: int = 0
    waiting: int = 0
    notes: tuple[str, ...] = ()
    misfits: tuple[str, ...] = ()
    """Those of the notes that say why a column of numbers is read as text."""
    detected: dict[str, Any] = field(default_factory=dict)
    """Settings that were detected, by their key in [source], for `shardmill init`."""


class Surveyor(Protocol):
    """What a format may use while it surveys."""

    @property
    def config(self) -> Config: ...

    @property
    def earlier_reading(self) -> dict[str, Any]: ...

    @property
    def needs_labels(self) -> bool:
        """False when the items are read to be predicted."""

    def examine(self, title: str, look: Callable[[Part], T], kind: Any, parts: Sequence[Part]) -> list[T | Problem]:
        """Call `look` on each part on the workers, or recall its answer. A DataError becomes a Problem."""
