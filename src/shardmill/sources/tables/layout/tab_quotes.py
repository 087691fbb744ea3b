"""Tell whether the quotes of a TSV enclose cells, as a spreadsheet's do, or are characters, as the format has it."""

from collections.abc import Iterable

import numpy as np

from shardmill.sources.files.text_chunks import quoted_cells, regular_quotes

_TAB, _NEWLINE, _QUOTE = b'\t\n"'


def quotes_are_characters(chunks: Iterable[bytes], width: int) -> bool:
    """The verdict of the first chunk of whole lines that gives one. `width` is the table's number of columns."""
    verdicts = (_verdict(chunk, width) for chunk in chunks if b'"' in chunk)
    return next((verdict for verdict in verdicts if verdict is not None), False)


def _verdict(data: bytes, width: int) -> bool | None:
    array = np.frombuffer(data, np.uint8)
    tabs, newlines = np.flatnonzero(array == _TAB), np.flatnonzero(array == _NEWLINE)
    regular = regular_quotes(data, "\t")
    if regular is not None and len(regular) % 2 == 0:
        starts, ends = regular[::2], regular[1::2]
        if len(starts) >= len(newlines):
            return False
    else:
        cells = np.array([cell.span() for cell in quoted_cells("\t").finditer(data)], int).reshape(-1, 2)
        starts, ends = cells[:, 0], cells[:, 1] - 1

    # A cell that truly holds a tab or a line end leaves its lines with another number of tabs than a row has.
    first, last = np.searchsorted(newlines, starts), np.searchsorted(newlines, ends)
    swallows = (first < last) | (np.searchsorted(tabs, starts) < np.searchsorted(tabs, ends))
    if swallows.any():
        is_row = np.bincount(np.searchsorted(newlines, tabs), minlength=len(newlines) + 1) == width - 1
        joins_rows = (is_row[first] & is_row[last])[swallows]
        return bool(joins_rows.mean() > 0.5)

    # A program that encloses cells encloses every one that holds a quote, or else all its text.
    if len(starts) >= len(newlines) / 2:
        return False
    quotes = np.flatnonzero(array == _QUOTE)
    enclosed = np.searchsorted(quotes, ends, side="right") - np.searchsorted(quotes, starts)
    bare, doubled = len(quotes) - int(enclosed.sum()), int((enclosed > 2).sum())
    return bare > 2 * doubled if bare and len(starts) else None
