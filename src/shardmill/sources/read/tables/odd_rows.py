"""Rows that people add to a sheet and that are no data: units or more names under the header, and sums at the foot."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.sources.columns.evidence import ALWAYS_NULL, MAYBE_NULL
from shardmill.sources.columns.numbers import looks_like_number

_TOTAL = re.compile(
    r"((grand )?totals?|sum|summe|gesamt|totale|totaal|totalt|somme|suma|итого|合计|合計):?", re.IGNORECASE
)
_NOTHING = {"", *ALWAYS_NULL, *MAYBE_NULL}
_BELOW = 10
_WIDEST = 50


def odd_rows_of(columns: list[pa.Array], lines: np.ndarray, header_end: int, file: str) -> Iterator[str]:
    """A warning for each such row of a frame of text. They are only guesses, so the rows stay."""
    if len(lines) < 3 or len(columns) < 2:
        return
    if lines[0] == header_end + 1 and _starts_with_words(columns[:_WIDEST]):
        yield (
            f"{file}:{lines[0]} has words where the rows below have numbers, so those columns are text. If it holds "
            f"the columns' names, set source.skip_lines={header_end}. If it holds units, delete it."
        )
    last = columns[0][-1].as_py()
    if _TOTAL.fullmatch(last) and pc.equal(columns[0], last).true_count == 1:
        yield f"{file}:{lines[-1]} starts with {last!r}, and is read as a row. If it holds sums, delete it."


def _starts_with_words(columns: list[pa.Array]) -> bool:
    has_word = False
    for column in columns:
        first, *below = column[: _BELOW + 1].to_pylist()
        if all(map(looks_like_number, below)):
            if looks_like_number(first):
                return False
            has_word |= first not in _NOTHING
    return has_word
