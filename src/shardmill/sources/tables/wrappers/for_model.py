"""A table as a model's input. Whatever its format, its columns get the model's names, and its text is read as cells."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from shardmill.errors import TooLargeError
from shardmill.schema.names import plain
from shardmill.sources.base import Problem
from shardmill.sources.columns.arrow_types import TEXT, is_text
from shardmill.sources.parts import Part
from shardmill.sources.tables.frames import Frame, WrappedFormat
from shardmill.sources.tables.layout.header import trimmed


@dataclass(frozen=True)
class ForModel(WrappedFormat):
    """A format whose columns are made ready for a model.

    Text is trimmed, and may spell a number or a null, also in a format that has types. `names` are the model's.
    """

    names: tuple[str, ...]
    most_rows: int | None = None
    padded: frozenset[str] = frozenset()
    """The columns that keep their spaces."""

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "untyped", True)

    def frames(self, part: Part) -> Iterator[Frame | Problem]:
        count = 0
        for frame in self.inner.frames(part):
            count += len(frame.positions) if isinstance(frame, Frame) else 1
            if self.most_rows and count > self.most_rows:
                raise TooLargeError(f"{part.name} has more than {self.most_rows:,} rows. Send fewer.")
            if isinstance(frame, Frame):
                lacking = {plain(name).casefold(): name for name in self.names if name not in frame.columns}
                names = {
                    name: name if name in self.names else lacking.pop(name.casefold(), name) for name in frame.columns
                }
                columns = {names[name]: self._cells(names[name], cells) for name, cells in frame.columns.items()}
                if self.sparse:
                    columns |= {name: pa.repeat(0.0, len(frame.positions)) for name in lacking.values()}
                declared = {names.get(name, name): found for name, found in frame.declared.items()}
                frame = frame._replace(columns=columns, declared=declared)
            yield frame

    def _cells(self, name: str, cells: pa.Array) -> pa.Array:
        if not is_text(cells.type):
            return cells
        texts = cells.cast(TEXT).fill_null("")
        return texts if name in self.padded else trimmed(texts)
