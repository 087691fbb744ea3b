"""Read dates and times from text, as microseconds since 1970 in UTC. A time with no zone is taken as UTC."""

import re
from datetime import datetime, timedelta

import pyarrow as pa
import pyarrow.compute as pc

STYLES = ("unambiguous", "day_first", "month_first")
FIRST_SHORT_YEAR = 69
"""Years of two digits run from 1969 to 2068, as in POSIX."""

TIME_STYLES = {"time32[s]": 0, "time32[ms]": 3, "time64[us]": 6, "time64[ns]": 9}
"""The styles of times of day, which are stored as text: Arrow's types, with the decimals that each is spelt with."""

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_TIME = (
    r"(?:(?:T|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)?"
    r"\s?(?P<half>[AP]M)? ?(?:Z|UTC|GMT|(?P<sign>[-+])(?P<zone_hours>\d\d)(?::?(?P<zone_minutes>\d\d))?)?)?"
)
_DATES = [
    re.compile(date + _TIME, re.IGNORECASE | re.ASCII)
    for date in (
        r"(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)",
        r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
        r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
        r"(?P<one>\d\d?)/(?P<two>\d\d?)/(?P<year>\d{4}|\d\d)",
        r"(?P<one>\d\d?)-(?P<two>\d\d?)-(?P<year>\d{4})",
        r"(?:[a-z]+, )?(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[- ](?P<month>[a-z]{3,9})\.?[- ](?P<year>\d{4}|\d\d)",
        r"(?:[a-z]+, )?(?P<month>[a-z]{3,9})\.? (?P<day>\d\d?)(?:st|nd|rd|th)?,? (?P<year>\d{4})",
    )
]
BASIC_ISO = r"^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)", r"\1-\2-\3T\4:\5:\6"
"""The pattern of 20141013T000000, and its replacement by the usual form."""
_BEYOND_MICROSECONDS = r"(:\d\d[.,]\d{6})\d+"
_EPOCH, _MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)


def parse_date(text: str, style: str) -> int | None:
    """The moment that one cell spells, or None. The style settles only dates such as 01/02/2024."""
    text = re.sub(*BASIC_ISO, text)
    found = next(filter(None, (pattern.fullmatch(text) for pattern in _DATES)), None)
    if found is None:
        return None
    fields = found.groupdict(default="")
    if "one" in fields:
        if style == "unambiguous":
            return None
        order = ("day", "month") if style == "day_first" else ("month", "day")
        fields |= {order[0]: fields["one"], order[1]: fields["two"]}
    if not fields["month"].isdigit():
        named = (at for at, name in enumerate(_MONTHS, start=1) if name.startswith(fields["month"].lower()))
        fields["month"] = str(next(named, 0))
    year, month, day, hour, minute, second, zone_hours, zone_minutes = (
        int(fields[name] or 0)
        for name in ("year", "month", "day", "hour", "minute", "second", "zone_hours", "zone_minutes")
    )
    if len(fields["year"]) == 2:
        year += 2000 if year < FIRST_SHORT_YEAR else 1900
    if fields["half"]:
        hour = hour % 12 + 12 * (fields["half"].upper() == "PM")
    try:
        moment = datetime(year, month, day, hour, minute, second, int(fields["fraction"].ljust(6, "0")))
    except ValueError:
        return None
    zone = timedelta(hours=zone_hours, minutes=zone_minutes) * (-1 if fields["sign"] == "-" else 1)
    return (moment - _EPOCH - zone) // _MICROSECOND


def has_either_order(cells: pa.Array) -> bool:
    """Whether a cell begins as 01/02/2024 does, with two unlike numbers that may each be the month."""
    one, two = pc.extract_regex(cells, r"^0?(?P<one>[1-9]|1[0-2])[-/]0?(?P<two>[1-9]|1[0-2])[-/]").flatten()
    return bool(pc.not_equal(one, two).true_count)


def has_nanoseconds(cells: pa.Array) -> bool:
    """Whether a time is finer than the microseconds that are kept of it."""
    return bool(pc.match_substring_regex(cells, r":\d\d[.,]\d{6}0*[1-9]").true_count)


def read_dates(cells: pa.Array, style: str) -> pa.Array:
    """The moments that the cells spell. Cells that are no date become null."""
    if pc.match_substring_regex(cells[:8], _BEYOND_MICROSECONDS).true_count:
        cells = pc.replace_substring_regex(cells, _BEYOND_MICROSECONDS, r"\1")
    for zone in (None, "UTC"):
        try:  # Arrow is quick at ISO 8601, but slow to fail, so a few cells go first.
            cells[:8].cast(pa.timestamp("us", zone))
            return cells.cast(pa.timestamp("us", zone)).cast(pa.int64())
        except pa.ArrowInvalid:
            continue
    coded = pc.dictionary_encode(cells)
    moments = [parse_date(text, style) for text in coded.dictionary.to_pylist()]
    return pa.array(moments, pa.int64()).take(coded.indices)


def respelt_times(cells: pa.Array, style: str) -> pa.Array:
    """Times of day with the style's number of decimals, or more if those are not zeros. Other cells are kept."""
    clock = r"\d\d:\d\d:\d\d"
    padded = pc.replace_substring_regex(cells, rf"^({clock})(?:\.(\d+))?$", r"\1.\2" + "0" * 9)
    cut = pc.replace_substring_regex(padded, rf"^({clock}\.\d{{{TIME_STYLES[style]}}}\d*?)0*$", r"\1")
    return cut if TIME_STYLES[style] else pc.replace_substring_regex(cut, rf"^({clock})\.$", r"\1")
