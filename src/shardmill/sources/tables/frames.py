"""What a table's format must do: yield frames."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.records.arrays import whole
from shardmill.schema.names import usable_names
from shardmill.schema.settings import LimitSettings, SourceSettings
from shardmill.sources.base import Problem
from shardmill.sources.parts import Part
from shardmill.storage.folder import Folder


class Frame(NamedTuple):
    columns: dict[str, pa.Array]
    positions: np.ndarray


@dataclass(frozen=True)
class TableFormat(ABC):
    folder: Folder
    settings: SourceSettings
    limits: LimitSettings

    untyped: ClassVar[bool] = False
    """Its cells are all text, and types must be inferred from their spelling."""
    text_dates: ClassVar[bool] = False
    """It has types, but spells dates as text."""
    fixed_columns: ClassVar[bool] = True
    """Every file must have the same columns."""

    def cut(self, file: Part) -> list[Part]:
        return [file]

    @abstractmethod
    def frames(self, part: Part) -> Iterator[Frame | Problem]: ...

    def describe(self, part: Part) -> dict[str, Any]:
        """The settings that were detected for a file."""
        return {}


def columns_of(table: pa.Table) -> dict[str, pa.Array]:
    """A typed table's columns. A struct's fields become columns named `struct.field`."""
    while any(pa.types.is_struct(field.type) and field.type.num_fields for field in table.schema):
        table = table.flatten()
    columns = (whole(column) for column in table.columns)
    plain = (pc.dictionary_decode(column) if pa.types.is_dictionary(column.type) else column for column in columns)
    return dict(zip(usable_names(table.column_names), plain, strict=True))
