"""What every entry of a recipe is read into, before the join: rows, each with its file and its line."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pyarrow as pa

from shardmill.schema.recipe import Entry
from shardmill.sources.base import Problem
from shardmill.sources.files.selection import Matched
from shardmill.sources.parts import Parts

FileKind = Literal["image", "audio", "text", "mask", "file"]
FORMAT_OF_KIND = {"image": "images", "mask": "images", "text": "texts", "audio": "audio", "file": "files"}
"""What `source.format` calls a source of such files."""
FILE_KINDS = ("image", "audio", "text", "mask", "file")
LINE = "line"
"""The column that numbers an entry's rows. It serves joins, and is not stored."""


@dataclass(frozen=True)
class RowFiles:
    """A file for each row, which its record holds under `name`. They lie in the source, in tars or behind links."""

    name: str
    kind: FileKind
    files: Parts
    place: Literal["source", "tars", "links"] = "source"


@dataclass(frozen=True)
class Annotations:
    """The boxes or regions of each row's image. `details` gives those of some rows, as their reader takes them.

    `if_absent` says what an image with no row is: one with no object, one that was not meant, or a reject.
    """

    details: Callable[[np.ndarray], list[str]]
    if_absent: Literal["empty", "unlisted", "reject"]
    classes: tuple[str, ...] = ()
    filled: np.ndarray | None = None
    """Which rows have any box, where a blank row may stand for boxes that are withheld."""
    cells: tuple[str, ...] = ()
    """What a table's column of classes holds: names, or ids for a file of classes to name."""


@dataclass
class EntryRows:
    """One entry's rows. Row `n` comes from `files[origin[n]]`, at `lines[n]` unless it is the whole file."""

    entry: Entry
    files: Parts
    origin: np.ndarray
    splits: np.ndarray
    """The split that each row's path or sheet gives it."""
    lines: np.ndarray | None = None
    columns: dict[str, pa.Array] = field(default_factory=dict)
    from_paths: set[str] = field(default_factory=set)
    """The columns that a pattern has cut from the paths."""
    typed: set[str] = field(default_factory=set)
    """The columns that bring their types. Those of the others are in the spelling of their cells."""
    classes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The class names that the files declare for columns of numbers."""
    held: RowFiles | None = None
    annotations: Annotations | None = None
    keys: pa.Array | None = None
    """For a format that says itself which file each row is about. Unset, a whole file is about its namesake."""
    problems: list[Problem] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    lacking: dict[str, str] = field(default_factory=dict)
    """As in `Survey`."""
    dropped: int = 0
    notes: list[str] = field(default_factory=list)
    links: dict[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def for_each_file(cls, matched: Matched) -> "EntryRows":
        """A row for each of the files, with the columns of its path."""
        origin = np.arange(len(matched.files), dtype=np.int32)
        columns = dict(matched.columns)
        return cls(matched.entry, matched.files, origin, matched.splits, columns=columns, from_paths=set(columns))

    @classmethod
    def within_files(
        cls, matched: Matched, origin: np.ndarray, lines: np.ndarray | None, splits: np.ndarray | None = None
    ) -> "EntryRows":
        """Rows that lie in the files, and take the columns of their paths. A row's own split goes before its path's."""
        of_paths = matched.splits[origin]
        columns = {name: cells.take(origin) for name, cells in matched.columns.items()}
        splits = of_paths if splits is None else np.where(splits < 0, of_paths, splits).astype(np.int8)
        return cls(matched.entry, matched.files, origin.astype(np.int32), splits, lines, columns, set(columns))

    def __len__(self) -> int:
        return len(self.origin)

    def add_columns(self, columns: dict[str, pa.Array], typed: bool) -> None:
        """Add the cells that the files hold. They take the place of a path's column of the same name."""
        self.columns = columns | {name: cells for name, cells in self.columns.items() if name not in columns}
        self.from_paths -= set(columns)
        self.typed |= set(columns) if typed else set()

    def keep(self, rows: np.ndarray) -> None:
        """Leave out all the other rows of a table."""
        self.origin, self.splits = self.origin[rows], self.splits[rows]
        self.lines = None if self.lines is None else self.lines[rows]
        self.columns = {name: cells.take(rows) for name, cells in self.columns.items()}

    def ordinals(self) -> np.ndarray:
        """Each row's number in its file, from 1. A blank line of text counts, but a table's header does not."""
        assert self.lines is not None
        if self.entry.reader == "lines":
            return self.lines - int(self.entry.settings.get("skip_lines") or 0)
        at = np.arange(len(self))
        starts = (np.diff(self.origin, prepend=-1) != 0) | (np.diff(self.lines, prepend=0) < 0)
        return np.asarray(at + 1 - np.maximum.accumulate(np.where(starts, at, 0)))

    def places(self, rows: np.ndarray) -> list[str]:
        """Where some rows stand, as `file` or `file:line`."""
        names: list[str] = self.files.take(self.origin[rows]).names().to_pylist()
        if self.lines is None:
            return names
        return [f"{name}:{line}" for name, line in zip(names, self.lines[rows].tolist(), strict=True)]
