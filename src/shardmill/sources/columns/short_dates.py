"""Doubts about dates that every style reads, and that may all the same mean other days.

23/03/11   may begin with its year
05/15/40   may be in 1940, though a year below 69 is read as one of this century
07.01.2022 may have its month first, though dots are read with the day first
"""

from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.sources.columns.dates import FIRST_SHORT_YEAR

DateFields = frozenset[tuple[str, int]]
"""The numbers that a column's dates have in each place: `first`, `second` if between slashes, a `short_year`, and
first if `dotted`."""

_PATTERNS = (
    r"^(?P<first>\d\d)[-/. ](?:\d\d|\pL+)[-/. ]\d\d\b",
    r"^\d\d/(?P<second>\d\d)/",
    r"^\d\d?[-/. ]\w+\.?[-/. ](?P<short_year>\d\d)\b",
    r"^(?P<dotted>\d\d?)\.\d\d?\.",
)
_MOST_YEARS_AHEAD = 10


def fields_of(cells: pa.Array) -> DateFields:
    """The fields of cells that are dates."""
    found = set[tuple[str, int]]()
    not_iso = cells.filter(pc.not_equal(pc.find_substring(cells, "-"), len("2024"))).unique()
    for pattern in _PATTERNS if len(not_iso) else ():
        matches = pc.extract_regex(not_iso, pattern).drop_null()
        for field, values in zip(matches.type, matches.flatten(), strict=True):
            found |= {(field.name, int(value)) for value in values.unique().to_pylist()}
    return frozenset(found)


def doubt_about(fields: DateFields, day_first: bool | None) -> str | None:
    """What may be wrong with the usual reading, and how to settle it, as words that follow the column's name."""
    first, second, years, dotted = (
        [number for name, number in fields if name == place] for place in ("first", "second", "short_year", "dotted")
    )
    is_settled = day_first or (day_first is False and second)  # Only between slashes is the month ever first.
    if not is_settled and first and max(second, default=0) <= 12 and _are_days(years) and not _are_days(first):
        return (
            "has dates like 23/03/11, which seem to begin with the year. If so, write it with four digits. If they "
            "end with it, set source.day_first=true, or false for the month first"
        )
    if far := [year for year in years if date.today().year + _MOST_YEARS_AHEAD < 2000 + year < 2000 + FIRST_SHORT_YEAR]:
        return f"has years of two digits, such as {max(far)}, which may be 19{max(far)} or 20{max(far)}. Write all four"
    if day_first is False and dotted and max(dotted) <= 12:
        return (
            "has dates like 07.01.2022, and dots are read with the day first, whatever source.day_first says. Write "
            "them as 2022-07-01"
        )
    return None


def _are_days(numbers: list[int]) -> bool:
    """Whether they run from the start of a month to its end."""
    return 1 <= min(numbers) <= 7 and 28 <= max(numbers) <= 31
