"""Find the records of a CSV that are several rows, which two stray quotes have joined. Such a file is legal.

"so I said,good        ─┐
never again,bad         ├─ one record, whose text holds two labels
a screen of 27",good   ─┘
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.sources.columns.numbers import looks_like_number

_FEWEST_LINES, _MOST_SPANNING, _SAMPLE = 3, 0.25, 20
_IN_PROSE = np.frombuffer(b" \r\n", np.uint8)


def joined_rows(data: bytes, starts: np.ndarray, delimiter: str, columns: Sequence[pa.Array]) -> dict[int, int]:
    """Those records' places, each with its size in bytes. `starts` has each record's line, from 0.

    Each line of such a record has a row's delimiters. A comma of prose, which a space or a line end follows, is none.
    Where many records span lines, they are meant to.
    """
    if len(columns) < 2 or not len(columns[0]) or b'"' not in data or data.count(b"\n") <= len(starts):
        return {}
    array = np.frombuffer(data + b"\n" * (not data.endswith(b"\n")), np.uint8)
    ends = np.flatnonzero(array == ord("\n"))
    lines = np.diff(starts, append=len(ends))
    if np.mean(lines > 1) > _MOST_SPANNING:
        return {}
    marks = np.flatnonzero(array == ord(delimiter))
    marks = marks[~np.isin(array[marks + 1], _IN_PROSE)]
    is_row = np.bincount(np.searchsorted(ends, marks), minlength=len(ends)) == len(columns) - 1
    sizes, found = np.add.reduceat(np.diff(ends, prepend=-1), starts), {}
    for at in np.flatnonzero((lines >= _FEWEST_LINES) & np.logical_and.reduceat(is_row, starts)).tolist():
        inner = data[ends[starts[at]] + 1 : ends[starts[at] + lines[at] - 2]].decode(errors="replace").split("\n")
        rows = [line.strip().split(delimiter) for line in inner[:_SAMPLE]]
        if any(_belong([row[side] for row in rows], columns[side]) for side in (0, -1)):
            found[at] = int(sizes[at])
    return found


def _belong(cells: list[str], column: pa.Array) -> bool:
    """Whether some cells are like a column's: values that it has, or numbers among numbers."""
    are_numbers = all(map(looks_like_number, [*cells, *filter(None, column[:_SAMPLE].to_pylist())]))
    return are_numbers or pc.is_in(pa.array(cells, column.type), column).true_count > len(cells) / 2
