"""Rows that were joined in the planner, as a table that the workers read like any other."""

import base64
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardmill.records.checksums import checksum
from shardmill.sources.columns.chooser import Spellings
from shardmill.sources.parts import Part
from shardmill.sources.tables.frames import FRAME_ROWS, Frame, TableFormat, columns_of

_POSITION = "\0position"


@dataclass(frozen=True)
class JoinedTable(TableFormat):
    """Each part carries its rows in its `detail`, so it is read again exactly when they change."""

    is_untyped: bool
    kept_as_written: tuple[str, ...]
    tables: Spellings

    reads_files = False
    fixed_columns = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "untyped", self.is_untyped)
        object.__setattr__(self, "text_dates", True)
        object.__setattr__(self, "verbatim", frozenset(self.kept_as_written))
        object.__setattr__(self, "spellings", self.tables)

    def frames(self, part: Part) -> Iterator[Frame]:
        table = pa.ipc.open_stream(base64.b64decode(part.detail)).read_all()
        yield Frame(columns_of(table.drop_columns(_POSITION)), table[_POSITION].to_numpy())


def parts_holding(file: Part, columns: Mapping[str, pa.Array], rows: np.ndarray, lines: np.ndarray) -> Iterator[Part]:
    """The parts for some `rows` of the columns, each of which stands at its one of `lines`."""
    for at in range(0, len(rows), FRAME_ROWS):
        some = slice(at, at + FRAME_ROWS)
        table = pa.table(
            {name: cells.take(rows[some]) for name, cells in columns.items()} | {_POSITION: lines[rows[some]]}
        )
        out = pa.BufferOutputStream()
        with pa.ipc.new_stream(out, table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
            writer.write_table(table)
        data = out.getvalue()
        yield file._replace(stop=table.nbytes, detail=base64.b64encode(data).decode(), digest=checksum(data))
