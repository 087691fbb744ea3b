"""Find the records of a CSV that are several rows, which two stray quotes have joined. Such a file is legal.

"so I said,good        ─┐
never again,bad         ├─ one record, whose text holds two labels
a screen of 27",good   ─┘
"""

import numpy as np

_FEWEST_LINES = 3
_IN_PROSE = np.frombuffer(b" \r\n", np.uint8)


def joined_rows(data: bytes, starts: np.ndarray, delimiter: str, width: int) -> dict[int, int]:
    """Those records' places, each with its size in bytes. `starts` has each record's line, from 0.

    Each line of such a record has a row's delimiters. A comma of prose, which a space or a line end follows, is none.
    """
    if width < 2 or not len(starts) or b'"' not in data or data.count(b"\n") <= len(starts):
        return {}
    array = np.frombuffer(data + b"\n" * (not data.endswith(b"\n")), np.uint8)
    ends, marks = np.flatnonzero(array == ord("\n")), np.flatnonzero(array == ord(delimiter))
    marks = marks[~np.isin(array[marks + 1], _IN_PROSE)]
    is_row = np.bincount(np.searchsorted(ends, marks), minlength=len(ends)) == width - 1
    lines = np.diff(starts, append=len(ends))
    found = np.flatnonzero((lines >= _FEWEST_LINES) & np.logical_and.reduceat(is_row, starts))
    sizes = np.add.reduceat(np.diff(ends, prepend=-1), starts)
    return {at: int(sizes[at]) for at in found.tolist()}
