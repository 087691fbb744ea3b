"""A table as a model's input. Whatever its format, its columns get the model's names, and its text is read as cells."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from shardmill.errors import TooLargeError
from shardmill.schema.names import plain
from shardmill.sources.base import Problem
from shardmill.sources.columns.arrow_types import TEXT, is_text
from shardmill.sources.parts import Part
from shardmill.sources.surveyor import Surveyor
from shardmill.sources.tables.frames import Frame, TableFormat, WrappedFormat
from shardmill.sources.tables.layout.header import trimmed


def for_model(format: TableFormat, surveyor: Surveyor) -> TableFormat:
    """The format for a model's input, or else itself. Rows to score on get the names, and are typed as at an ingest."""
    reading = surveyor.earlier_reading
    names = tuple(one.name for one in (reading.transform or reading).columns)
    if surveyor.needs_labels:
        roles = filter(None, [surveyor.label, reading.split])
        return NamedAsLearnt.around(format, names=(*names, *roles)) if surveyor.for_model and names else format
    if not reading.columns or format.verbatim:
        return format
    return ForModel.around(format, names=names, most_rows=surveyor.most_rows, padded=surveyor.padded)


@dataclass(frozen=True)
class NamedAsLearnt(WrappedFormat):
    """A format whose columns get the model's `names`, where they have those in another letter case."""

    names: tuple[str, ...]

    def frames(self, part: Part) -> Iterator[Frame | Problem]:
        for frame in self.inner.frames(part):
            if isinstance(frame, Frame):
                lacking = {plain(name).casefold(): name for name in self.names if name not in frame.columns}
                names = {
                    name: name if name in self.names else lacking.pop(name.casefold(), name) for name in frame.columns
                }
                columns = {names[name]: cells for name, cells in frame.columns.items()}
                declared = {names.get(name, name): found for name, found in frame.declared.items()}
                frame = frame._replace(columns=columns, declared=declared)
            yield frame


@dataclass(frozen=True)
class ForModel(NamedAsLearnt):
    """A format whose columns are made ready for a model.

    Text is trimmed, and may spell a number or a null, also in a format that has types.
    """

    most_rows: int | None = None
    padded: frozenset[str] = frozenset()
    """The columns that keep their spaces."""

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "untyped", True)

    def frames(self, part: Part) -> Iterator[Frame | Problem]:
        count = 0
        for frame in super().frames(part):
            count += len(frame.positions) if isinstance(frame, Frame) else 1
            if self.most_rows and count > self.most_rows:
                raise TooLargeError(f"{part.name} has more than {self.most_rows:,} rows. Send fewer.")
            if isinstance(frame, Frame):
                columns = {name: self._cells(name, cells) for name, cells in frame.columns.items()}
                if self.sparse:
                    zeros = pa.repeat(0.0, len(frame.positions))
                    columns |= {name: zeros for name in self.names if name not in columns}
                frame = frame._replace(columns=columns)
            yield frame

    def _cells(self, name: str, cells: pa.Array) -> pa.Array:
        if not is_text(cells.type):
            return cells
        texts = cells.cast(TEXT).fill_null("")
        return texts if name in self.padded else trimmed(texts)
