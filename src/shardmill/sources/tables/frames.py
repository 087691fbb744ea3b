"""What a table's format must do: yield frames."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa

from shardmill.records.arrays import whole
from shardmill.schema.names import usable_names
from shardmill.schema.settings import LimitSettings, SourceSettings
from shardmill.sources.base import Problem
from shardmill.sources.columns.arrow_types import simplified
from shardmill.sources.columns.chooser import Spellings
from shardmill.sources.columns.evidence import Evidence
from shardmill.sources.files.encodings import as_text, with_newlines
from shardmill.sources.parts import Part
from shardmill.storage.folder import Folder

FRAME_ROWS = 65536
_DOCUMENT = re.compile(r'\s*(<!doctype|<html|<\?xml|\[\s*[{[]|\{\s*")', re.IGNORECASE)


@dataclass(frozen=True)
class FileStart:
    """A file's name and first bytes, from which its format is told. `text` is None if they are binary."""

    path: str
    head: bytes
    text: str | None

    @classmethod
    def of(cls, path: str, head: bytes, encoding: str | None) -> Self:
        """Decode the head, with every line end as a newline."""
        text = as_text(head, encoding)
        return cls(path, head, text and with_newlines(text))

    @cached_property
    def lines(self) -> list[str]:
        """The first twenty lines that are not blank, trimmed."""
        return [line.strip() for line in (self.text or "").lstrip().split("\n", 20)[:20] if line.strip()]

    @property
    def is_document(self) -> bool:
        """Whether it opens as HTML, XML or JSON does."""
        return bool(self.text and _DOCUMENT.match(self.text))


class Frame(NamedTuple):
    """Some rows of a table, as columns by name. `positions` holds each row's number or line in its file."""

    columns: dict[str, pa.Array]
    positions: np.ndarray
    declared: Mapping[str, Evidence] = MappingProxyType({})
    """What the file says of a column, beyond what its cells show."""
    untransformed: "Frame | None" = None
    """The same rows as the file has them, if they have passed through the user's function."""
    numbers: Mapping[str, pa.Array] = MappingProxyType({})
    """Those of its columns of text that are already parsed, as the reader stores them."""
    origin: "Frame | None" = None
    """The frame, not yet typed, from whose rows the user's function has made these."""

    def as_written(self, name: str) -> pa.Array | None:
        """A column's cells as the file has them, unless the user's function has made or changed it."""
        cells = self.columns.get(name)
        if self.origin is None or self.untransformed is None:
            return cells
        if cells is None or name not in self.origin.columns or not cells.equals(self.untransformed.columns[name]):
            return None
        return self.origin.columns[name].take(np.searchsorted(self.origin.positions, self.positions))


@dataclass(frozen=True)
class TableFormat(ABC):
    """One way to keep a table in files. It is a frozen value, and is sent to the workers."""

    folder: Folder
    settings: SourceSettings
    limits: LimitSettings

    named: ClassVar[re.Pattern[str]]
    """The names that such files have. One that has the name and not the content is a reject."""
    untyped: ClassVar[bool] = False
    """Its cells are all text, and types must be inferred from their spelling."""
    text_dates: ClassVar[bool] = False
    """It has types, but spells dates as text."""
    fixed_columns: ClassVar[bool] = True
    """Every file must have the same columns."""
    sparse: ClassVar[bool] = False
    """A column that a file lacks is 0 there, and not null."""
    lists_label: ClassVar[bool] = False
    """Its label is a list, whether the rows have tags or one class each."""

    often_aside: ClassVar[bool] = False
    """Such files often lie beside a table of another format, as its notes or its copy. That table is then read."""
    reads_files: ClassVar[bool] = True
    """Its parts are files of the folder."""
    verbatim: ClassVar[frozenset[str]] = frozenset()
    """The columns that are text just as it is written, in which no word is a null."""
    spellings: ClassVar[Spellings] = ()

    @classmethod
    def recognises(cls, start: FileStart) -> bool:
        """Whether a file that starts so has this format."""
        return False

    @classmethod
    def usual_label(cls, head: str) -> str | None:
        """The column that the format itself makes the label, in a file that starts with this text."""
        return None

    def cut(self, file: Part) -> list[Part]:
        """The parts of a file that can be read on their own."""
        return [file]

    @abstractmethod
    def frames(self, part: Part) -> Iterator[Frame | Problem]:
        """The part's rows in order, and those that cannot be read."""

    def frames_together(self, parts: Sequence[Part]) -> list[Frame] | None:
        """A frame for each of some small parts that have one `detail`, or None if they must be read one by one."""
        return None

    def describe(self, part: Part) -> dict[str, str | int | bool]:
        """The settings that were detected for a file."""
        return {}

    def sheet(self, part: Part) -> str | None:
        """The name of the part's table, if such a file may hold several."""
        return None

    def unwritten(self, part: Part) -> list[str]:
        """The names of pandas' indexes that a file describes as a range, and has no column for."""
        return []


@dataclass(frozen=True)
class WrappedFormat(TableFormat):
    """A format that changes the frames of another, and is like it in all else."""

    inner: TableFormat

    @classmethod
    def around(cls, inner: TableFormat, **fields: Any) -> Self:
        """One that wraps `inner`, with the subclass's own fields."""
        return cls(inner.folder, inner.settings, inner.limits, inner, **fields)

    def __post_init__(self) -> None:
        of_cells = ("untyped", "text_dates", "sparse", "lists_label", "verbatim", "spellings")
        for trait in (*of_cells, "fixed_columns", "reads_files"):
            object.__setattr__(self, trait, getattr(self.inner, trait))

    def cut(self, file: Part) -> list[Part]:
        return self.inner.cut(file)

    def describe(self, part: Part) -> dict[str, str | int | bool]:
        return self.inner.describe(part)

    def sheet(self, part: Part) -> str | None:
        return self.inner.sheet(part)

    def unwritten(self, part: Part) -> list[str]:
        return self.inner.unwritten(part)


def columns_of(table: pa.Table) -> dict[str, pa.Array]:
    """A typed table's columns. A struct's fields become columns named `struct.field`."""
    while any(pa.types.is_struct(field.type) and field.type.num_fields for field in table.schema):
        table = table.flatten()
    columns = (whole(column) for column in table.columns)
    plain = (simplified(column) if pa.types.is_dictionary(column.type) else column for column in columns)
    return dict(zip(usable_names(table.column_names), plain, strict=True))
