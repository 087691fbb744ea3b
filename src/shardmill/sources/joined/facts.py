"""What one table says of some files."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from shardmill.records.arrays import whole
from shardmill.schema.splits import NO_SPLIT
from shardmill.sources.base import Problem
from shardmill.sources.columns.arrow_types import simplified
from shardmill.sources.parts import Part


@dataclass(frozen=True)
class Facts:
    """A table's rows, each matched with its file: `columns` has a cell for each of `files`."""

    name: str
    files: list[Part]
    columns: dict[str, pa.Array]
    origins: tuple[Part, ...] = ()
    """The source's files that were read for it."""
    key: str | None = None
    """The column that names the files."""
    other_keys: tuple[str, ...] = ()
    """The columns that name further images, as in a table of pairs."""
    split: int = NO_SPLIT
    untyped: bool = False
    """Its cells are all text, and their types are in their spelling."""
    headed: bool = True
    """Its columns have names of their own."""
    path_list: bool = False
    """It is text that gives each file's path from the table's own folder. The first release read no other kind."""
    problems: tuple[Problem, ...] = ()
    """The rows that name no file, or cannot be read."""
    classes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The class names that the table declares for its columns of numbers."""
    dropped: int = 0
    waiting: int = 0

    @property
    def others(self) -> list[str]:
        """The columns besides the key."""
        return [name for name in self.columns if name != self.key]

    def texts(self, column: str) -> list[str]:
        """A column's cells as text, with a null as the empty one."""
        return as_texts(self.columns[column])


def as_texts(cells: pa.Array) -> list[str]:
    """Cells as text. A null, and whatever is no plain value, is the empty text."""
    if isinstance(cells, pa.ExtensionArray):
        cells = simplified(cells)
    if pa.types.is_nested(cells.type) or "binary" in str(cells.type):
        return [""] * len(cells)
    return list(cells.cast(pa.large_string()).fill_null("").to_pylist())


def stacked(pieces: Sequence[pa.Array]) -> pa.Array:
    """Pieces of a column, end to end. If no one type holds them all, they become text."""
    if not pieces:
        return pa.nulls(0)
    try:
        tables = [pa.table({"cells": piece}) for piece in pieces]
        return whole(pa.concat_tables(tables, promote_options="permissive")["cells"])
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        cells = [cell for piece in pieces for cell in piece.to_pylist()]
        texts = [cell if cell is None or isinstance(cell, str) else json.dumps(cell, default=str) for cell in cells]
        return pa.array(texts, pa.large_string())
