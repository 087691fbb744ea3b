"""The source interface.

A recipe's entries are read into a *survey*, which cuts the source into parts. Its *reader* turns parts into batches of
items; it is a frozen value, and is sent to the workers.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.errors import StaleError
from shardmill.schema.features import Layout
from shardmill.schema.notice import Notice
from shardmill.schema.reading import Reading
from shardmill.schema.recipe import Recipe
from shardmill.sources.parts import Part, Parts, printable
from shardmill.sources.slabs import RawImageFile
from shardmill.storage.folder import Folder


class Problem(NamedTuple):
    """An input that gives no record: a reject, or with no reason a skipped file.

    `lost` is the bytes of a file that could not be read as items. With `dropped`, it stands for that many rows
    that the user's own rule left out, and is neither. A bad `annotation`, such as a box, is left out alone: its
    item is stored.
    """

    source: str
    reason: str | None
    lost: int = 0
    dropped: int = 0
    annotation: bool = False


@dataclass(frozen=True)
class Batch:
    """Items, as columns. `part` indexes the parts that were asked for, and position 0 is a whole file."""

    part: np.ndarray
    positions: np.ndarray
    bodies: pa.Array
    labels: pa.Array | None = None
    """A name or a number for each item. For an `AnnotatedTarget`, a list of class names: one for each tag or box."""
    keys: pa.Array | None = None
    groups: pa.Array | None = None
    contents: np.ndarray | None = None
    """A hash of all that decides each body, if that is not the body itself. A known one is not converted again."""
    inputs: np.ndarray | None = None
    """What an item shares with its copies, or 0 if that is its content: the first half of a hash of a file without the
    columns beside it, of a recording's samples, or of a row without pandas' index and with plain line ends."""
    splits: np.ndarray | None = None
    """Each item's own split, where its row gives one, and else NO_SPLIT. It overrules the part's."""
    times: np.ndarray | None = None
    """Each item's `split.time`, as float64. An item without one is a reject."""
    former_bodies: tuple[pa.Array, ...] = ()
    """The bodies under each of `Surveyor.former_schemas` that differs from today's, less the columns that are gone."""
    annotations: pa.Array | None = None
    """Each item's `Layout.annotation`, as `encode_features` gives it. It is no part of the item's content."""
    amounts: pa.Array | None = None
    """For each class in an item's list, how much of it there is, such as a mask's pixels. Else each counts as one."""


Known = Callable[[np.ndarray], np.ndarray]
"""Which of these contents the dataset already has a body for."""


@dataclass(frozen=True)
class Reader(ABC):
    """Reads a source's parts on a worker. Its repr is part of each part's fingerprint."""

    folder: Folder

    @abstractmethod
    def read(self, parts: Sequence[Part], known: Known) -> Iterator[Batch | tuple[int, Problem]]:
        """The parts' items in order, and their problems, each with the index of its part."""

    def slab(self, part: Part) -> RawImageFile | None:
        """Where the raw images of a part's file can be read again by their positions, if they can."""
        return None

    def check_unchanged(self, path: str, stamp: str) -> None:
        """Raise StaleError if a file is no longer as it was listed."""
        entry = self.folder.stat(path)
        if (entry.stamp if entry else "") != stamp:
            raise StaleError(f"{printable(self.folder.url(path))} changed while it was being read.")


@dataclass(frozen=True)
class ManyItemReader(Reader):
    """A reader of files that hold many items."""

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
                        yield Batch(which, **rows._asdict())
            finally:  # An error too may come from a file that was changing.
                self.check_unchanged(part.path, part.stamp)


class Rows(NamedTuple):
    """Items of one part. The fields are those of a `Batch`."""

    positions: np.ndarray
    bodies: pa.Array
    labels: pa.Array | None = None
    keys: pa.Array | None = None
    groups: pa.Array | None = None
    inputs: np.ndarray | None = None
    splits: np.ndarray | None = None
    times: np.ndarray | None = None
    former_bodies: tuple[pa.Array, ...] = ()

    def take(self, indices: np.ndarray) -> "Rows":
        """The rows at these indices."""
        columns = self._asdict()
        former = tuple(bodies.take(indices) for bodies in columns.pop("former_bodies"))
        taken = {name: column.take(indices) for name, column in columns.items() if column is not None}
        return Rows(**taken, former_bodies=former)


@dataclass(frozen=True)
class Survey:
    """What a format found. A layout's task may yet change to regression, if `numeric_task_open`."""

    reader: Reader
    parts: Parts
    layout: Layout
    classes: tuple[str, ...] = ()
    """Class names that the source declares, for labels 0, 1, 2 and so on."""
    numeric_task_open: bool = False
    reading: Reading = field(default_factory=Reading)
    problems: tuple[Problem, ...] = ()
    skipped: tuple[str, ...] = ()
    """The names of the listing's files that are not read as data."""
    dropped: int = 0
    waiting: int = 0
    notes: tuple[str, ...] = ()
    warnings: tuple[Notice, ...] = ()
    misfits: tuple[str, ...] = ()
    """Those of the notes that say why a column of numbers is read as text."""
    lacking: Mapping[str, str] = field(default_factory=dict)
    """For each column that only some files of a table have, one of the others."""
    detected: dict[str, Any] = field(default_factory=dict)
    """Settings that were detected, by their key in [source], for `shardmill init`."""
    format: str = ""
    """The name that `source.format` has for such a source."""
    label_in_paths: str | None = None
    """The label's name, if the paths give it and no column is read for it."""
    change: str | None = None
    """How the recipe differs from the last version's, if it does, or was guessed again."""
    recipe: Recipe | None = None
    """The recipe that was obeyed, with its label settled."""
    links: Mapping[str, str] = field(default_factory=dict, repr=False)
    """For parts that must be downloaded before they are read: each one's URL, secrets and all, by its stamp."""
