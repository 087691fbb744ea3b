"""Rows that people add to a sheet and that are no data: units under the header, and totals wherever they stand."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.records.arrays import sizes_of
from shardmill.sources.columns import numbers
from shardmill.sources.columns.evidence import ALWAYS_NULL, MAYBE_NULL

UNITS = "holds units, above rows of numbers (if it holds the names of the columns, set source.skip_lines)"
TOTALS = "holds totals of the other rows"

_WORDS = (
    *("total", "totals", "grand total", "subtotal", "sub-total", "sum", "average", "mean"),
    *("summe", "gesamt", "totale", "totaal", "totalt", "somme", "suma", "итого", "合计", "合計"),
)
_SPELLINGS = pa.array(
    [case(word) + end for word in _WORDS for case in (str, str.title, str.upper, str.capitalize) for end in ("", ":")],
    pa.large_string(),
)
_NOTHING = {"", *ALWAYS_NULL, *MAYBE_NULL}
_BELOW, _WIDEST, _LEADING = 30, 50, 3
_FEWEST_ROWS, _MOST_BLANKS = 3, 3
_DATED = re.compile(r"\d[\d\s:/.TZ+-]*")


def candidates_in(columns: list[pa.Array]) -> np.ndarray:
    """The rows that a first look takes for totals: one of the first cells says so, or the very first is blank."""
    worded = [pc.is_in(column, _SPELLINGS).to_numpy(zero_copy_only=False) for column in columns[:_LEADING]]
    return np.asarray(np.logical_or.reduce(worded) | (sizes_of(columns[0]) == 0))


def odd_rows_of(columns: list[pa.Array], under_header: bool, candidates: np.ndarray) -> dict[int, str]:
    """Why each such row of a frame of text is no data. The frame's first row may be `under_header`."""
    if len(columns) < 2 or len(columns[0]) < _FEWEST_ROWS:
        return {}
    odd = {0: UNITS} if under_header and _starts_with_units(columns[:_WIDEST]) else {}
    if candidates.any() and candidates.mean() <= 1 / 3:
        odd = dict.fromkeys(_totals(columns[:_WIDEST], np.flatnonzero(candidates)), TOTALS) | odd
    return odd


def _starts_with_units(columns: list[pa.Array]) -> bool:
    """No cell of the first row is like those below it, and one has a word above numbers."""
    if any(numbers.looks_like_number(column[0].as_py()) for column in columns):
        return False
    has_word = False
    for column in columns:
        first, *below = column[: _BELOW + 1].to_pylist()
        filled = [cell for cell in below if cell not in _NOTHING]
        if first in _NOTHING or not filled:
            continue
        if first in filled:
            return False
        has_word |= all(map(numbers.looks_like_number, filled))
    return has_word


def _totals(columns: list[pa.Array], rows: np.ndarray) -> list[int]:
    """Those of the rows whose numbers bear it out. Total is also the name of a company, and mean a word."""
    leading = [column.take(rows) for column in columns[:_LEADING]]
    worded = np.array([pc.is_in(cells, _SPELLINGS).to_numpy(zero_copy_only=False) for cells in leading])
    if (~worded.any(axis=0)).sum() > _MOST_BLANKS:  # A column that is often blank says nothing.
        rows, worded = rows[worded.any(axis=0)], worded[:, worded.any(axis=0)]
    if not len(rows):
        return []
    others = np.delete(np.arange(len(columns[0])), rows)
    says_so, is_total = np.asarray(worded.any(axis=0)), np.zeros(len(rows), bool)
    for at, column in enumerate(columns):
        sample = [cell for cell in column.take(others[-_BELOW:]).to_pylist() if cell not in _NOTHING]
        if at < len(worded) and sum(bool(_DATED.fullmatch(cell)) for cell in sample) >= max(1, 0.9 * len(sample)):
            is_total |= worded[at]  # A word among dates or ids.
        if sum(map(numbers.looks_like_number, sample)) > len(sample) / 2:
            values = numbers.read_numbers(column, "either", whole=False, checked=False).to_numpy(zero_copy_only=False)
            is_total |= _add_up(values, rows, says_so)
    return list(rows[is_total].tolist())


def _add_up(values: np.ndarray, rows: np.ndarray, says_so: np.ndarray) -> np.ndarray:
    """Which rows have the sum of those above, from the top or since the last such row.

    One that `says_so` may have their mean, or merely be far above all of them: rows may have changed since.
    """
    own, plain = values[rows], np.nan_to_num(values, posinf=0, neginf=0)
    plain[rows] = 0
    counted = np.isfinite(values)
    counted[rows] = False
    sums, counts, filled = (np.cumsum(one)[rows] for one in (plain, counted, plain != 0))
    largest = np.abs(plain).max()
    adds_up = says_so & (np.abs(own) > 3 * largest) & (largest > 0) & (len(rows) <= _MOST_BLANKS)
    for total, count, terms in ((sums, counts, filled), [np.diff(one, prepend=0) for one in (sums, counts, filled)]):
        is_sum = np.isclose(own, total, rtol=1e-4, atol=0.011) & (terms >= 2)
        adds_up |= is_sum & (np.abs(own) > largest) & (says_so | (terms >= 5))
        is_mean = np.isclose(own, total / np.maximum(count, 1), rtol=0, atol=0.0051) & (own % 1 != 0)
        adds_up |= says_so & is_mean & (terms >= 5) & (len(rows) <= _MOST_BLANKS)
    return np.asarray(adds_up)
