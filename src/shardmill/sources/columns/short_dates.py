"""Doubts about dates that every style reads, and that may all the same mean other days.

23/03/11   may begin with its year
05/15/40   may be in 1940, though a year below 69 is read as one of this century
07.01.2022 may have its month first, though dots are read with the day first
"""

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.sources.columns.dates import FIRST_SHORT_YEAR

DateFields = frozenset[tuple[str, int]]
"""The numbers that a column's dates have in each place: `first`, `second`, a `short_year`, and first if `dotted`."""

_PATTERNS = (
    r"^(?P<first>\d\d)[/.](?P<second>\d\d)[/.]\d\d\b",
    r"^\d\d?[-/. ]\w+\.?[-/. ](?P<short_year>\d\d)\b",
    r"^(?P<dotted>\d\d?)\.\d\d?\.",
)
_SAMPLE = 64
_DECADE = 10


def fields_of(cells: pa.Array) -> DateFields:
    """The fields of cells that are dates."""
    found = set[tuple[str, int]]()
    for pattern in _PATTERNS:
        if pc.extract_regex(cells[:_SAMPLE], pattern).drop_null():
            matches = pc.extract_regex(cells, pattern).drop_null()
            for field, values in zip(matches.type, matches.flatten(), strict=True):
                found |= {(field.name, int(value)) for value in values.unique().to_pylist()}
    return frozenset(found)


def doubt_about(fields: DateFields, day_first: bool | None) -> str | None:
    """What may be wrong with the usual reading, and how to settle it, as words that follow the column's name."""
    first, second, years, dotted = (
        [number for name, number in fields if name == place] for place in ("first", "second", "short_year", "dotted")
    )
    if day_first is None and first and max(second) <= 12 and _are_days(years) and 2 * _span(first) < _span(years):
        return (
            "has dates like 23/03/11, which seem to begin with the year. If so, write it with four digits. If they "
            "end with it, set source.day_first"
        )
    near = [year for year in years if FIRST_SHORT_YEAR - _DECADE <= year < FIRST_SHORT_YEAR + _DECADE]
    if near and min(near) < FIRST_SHORT_YEAR <= max(near):
        return (
            f"has years of two digits that would be read as 20{min(near)} and 19{max(near)}. Write them with four "
            "digits"
        )
    if day_first is False and dotted and max(dotted) <= 12:
        return (
            "has dates like 07.01.2022, and dots are read with the day first, whatever source.day_first says. Write "
            "them as 2022-07-01"
        )
    return None


def _are_days(numbers: list[int]) -> bool:
    """Whether they run from the start of a month to its end."""
    return 1 <= min(numbers) <= 7 and 28 <= max(numbers) <= 31


def _span(numbers: list[int]) -> int:
    return max(numbers) - min(numbers)
