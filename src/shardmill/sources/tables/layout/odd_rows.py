"""Rows that people add to a sheet and that are no data: units under the header, and totals wherever they stand."""

import contextlib
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.records.arrays import BINARY, flat, sizes_of
from shardmill.sources.columns import numbers
from shardmill.sources.columns.evidence import ALWAYS_NULL, MAYBE_NULL

UNITS = "holds units, above rows of numbers (if it holds the names of the columns, set source.skip_lines)"
TOTALS = "holds totals of the other rows"

_WORDS = (
    *("total", "grand total", "subtotal", "sub-total", "sum", "average", "mean", "all", "overall"),
    *("summe", "gesamt", "totaal", "somme", "suma", "итого", "合计", "合計"),
)
_SAYS_SO = rf"(?i)^({'|'.join(word for word in _WORDS if word != 'all')})[set]?:?$"
_MAY_SAY_SO = rf"(?i)^({'|'.join(_WORDS)})(s|e|t|summe)?($|[ :(_-])"
_STARTS = [
    int.from_bytes(case(word).encode()[:3]) | 0x202020 for word in _WORDS for case in (str.lower, str.upper, str.title)
]
_NOTHING = {"", *ALWAYS_NULL, *MAYBE_NULL}
_BELOW, _WIDEST, _LEADING = 30, 50, 3
_FEWEST_ROWS, _MOST_BLANKS, _MOST_CANDIDATES = 3, 3, 500
_FEWEST_TERMS = 5
_DATED = re.compile(r"\d[\d\s:/.TZ+-]*")


def candidates_in(columns: list[pa.Array], ends: np.ndarray) -> np.ndarray:
    """The rows that a first look takes for totals: one of the first cells begins as `Total 2024` does, or is blank.

    So is the last row of a table, before one of the `ends`, if its first cell is large enough to be a sum.
    """
    found = sizes_of(columns[0]) == 0
    for end in ends[np.diff(ends, prepend=0) > _FEWEST_TERMS].tolist():
        cells = columns[0][end - _FEWEST_TERMS - 1 : end].to_pylist()
        with contextlib.suppress(ValueError):
            *above, last = (abs(float(cell.replace(",", "."))) for cell in cells)
            found[end - 1] |= last >= sum(above) > 0
    for column in columns[:_LEADING]:
        data, offsets = flat(column.cast(BINARY))
        long = np.flatnonzero(np.diff(offsets) >= 3)
        long = long[data[offsets[long]] > ord("9")]  # Most cells that are left out here are numbers.
        starts = sum((data[offsets[long] + at].astype(np.int32) | 32) << 8 * (2 - at) for at in range(3))
        if len(rows := long[np.isin(starts, _STARTS)]):
            found[rows[_matching(column.take(rows), _MAY_SAY_SO)]] = True
    return np.asarray(found)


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
    firsts = (column[0].as_py() for column in columns)
    if any(numbers.looks_like_number(first) and first != "1" for first in firsts):  # 1 is the unit of a count.
        return False
    has_word = False
    for column in columns:
        first, *below = column[: _BELOW + 1].to_pylist()
        filled = [cell for cell in below if cell not in _NOTHING]
        if first in _NOTHING or not filled:
            continue
        if first in filled:
            return False
        has_word |= first != "1" and all(map(numbers.looks_like_number, filled))
    return has_word


def _totals(columns: list[pa.Array], rows: np.ndarray) -> list[int]:
    """Those of the rows whose numbers bear it out. Total is also the name of a company, and mean a word."""
    worded = np.any([_matching(column.take(rows), _MAY_SAY_SO) for column in columns[:_LEADING]], axis=0)
    rows = rows if (~worded).sum() <= _MOST_BLANKS else rows[worded]  # A column that is often blank says nothing.
    if not 0 < len(rows) <= _MOST_CANDIDATES:
        return []
    says_so = np.array([_matching(column.take(rows), _SAYS_SO) for column in columns[:_LEADING]])
    others, is_total = np.delete(np.arange(len(columns[0])), rows), np.zeros(len(rows), bool)
    towering, has_gap = [], np.zeros(len(rows), bool)
    for at, column in enumerate(columns):
        below = column.take(others[-_BELOW:]).to_pylist()
        sample = [cell for cell in below if cell not in _NOTHING]
        has_gap |= (len(sample) == len(below)) & (sizes_of(column.take(rows)) == 0)
        if at < len(says_so) and sum(bool(_DATED.fullmatch(cell)) for cell in sample) >= max(1, 0.9 * len(sample)):
            is_total |= says_so[at]  # A word among dates or ids.
        if sum(map(numbers.looks_like_number, sample)) > len(sample) / 2:
            values = numbers.read_numbers(column, "either", whole=False, checked=False).to_numpy(zero_copy_only=False)
            values = np.where(np.isfinite(values), values, np.nan)
            largest = np.nanmax(np.abs(values[others]), initial=0)
            is_total |= _add_up(values, rows, np.asarray(says_so.any(axis=0)), largest)
            towering.append((np.abs(values[rows]) > 3 * largest) & (largest > 0))
    if (
        towering and len(rows) <= _MOST_BLANKS
    ):  # The rows may have changed since, or begun in another piece of the file.
        is_total |= says_so.any(axis=0) & np.any(towering, axis=0) & (has_gap | (np.sum(towering, axis=0) > 1))
    return list(rows[is_total].tolist())


def _add_up(values: np.ndarray, rows: np.ndarray, says_so: np.ndarray, largest: float) -> np.ndarray:
    """Which rows have the sum of those above, from the top or since the last such row, or name their mean."""
    plain, found, start = np.nan_to_num(values), np.zeros(len(rows), bool), 0
    counted = np.isfinite(values)
    for at, row in enumerate(rows.tolist()):
        for above in (slice(0, row), slice(start, row)):
            total, terms, own = plain[above].sum(), np.count_nonzero(plain[above]), values[row]
            is_sum = abs(own - total) <= 0.011 + 1e-4 * abs(total) and abs(own) > largest
            is_mean = says_so[at] and own % 1 != 0 and abs(own - total / max(1, counted[above].sum())) <= 0.0051
            found[at] |= is_sum and terms >= (2 if says_so[at] else _FEWEST_TERMS)
            found[at] |= is_mean and terms >= _FEWEST_TERMS
        if found[at]:
            plain[row], counted[row], start = 0, False, row + 1
    return found


def _matching(cells: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False))
