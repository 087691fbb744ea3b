"""The first pass over a table: what its cells show about each column.

A *fit* is a reading that holds for every cell: a type, or `type/style` where the type is spelled in several ways, as
in `float/comma`. Each frame is weighed alone, on the workers, and a column's fits are those that all frames share.
A column whose type is given also has fits such as `apart_from_strays/comma`, which hold for all its cells that are of
that type in any style. So a stray word becomes a reject, and does not change how the other cells are read.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.records.arrays import BINARY, flat, nulled
from shardmill.schema.settings import ColumnType
from shardmill.schema.splits import NO_SPLIT
from shardmill.schema.stored import Stored
from shardmill.sources.columns import dates, numbers
from shardmill.sources.columns.arrow_types import TEXT, is_bytes, is_list, is_text, simplified, what_becomes_of
from shardmill.sources.columns.short_dates import DateFields, fields_of
from shardmill.sources.columns.split_columns import split_named
from shardmill.sources.media.audio import is_recording
from shardmill.sources.media.pictures import is_picture

ALWAYS_NULL = ("N/A", "n/a", "#N/A", "#NA", "<NA>", "NULL", "null", "(null)", "NaN", "nan", "NaT", "\\N")
# In a column of text these may be values: NA is Namibia, and None a level of cover.
MAYBE_NULL = (
    *("NA", "na", "n.a.", "N.A.", "None", "none", "Null", "nil", "NAN", "missing", "-", "--", "–", "—", "?", "."),
    *("#VALUE!", "#DIV/0!", "#REF!", "#NUM!", "#NAME?", "#NULL!"),
)
APART_FROM_STRAYS = "apart_from_strays"
DATES = "dates"
"""The fit of cells that are each a date, though some may have the day first and others the month."""
OTHER_TYPE = "another type"
_PLAIN_DATES = (DATES, *(f"timestamp/{style}" for style in dates.STYLES))
_BOOLEANS = ("true", "True", "TRUE", "false", "False", "FALSE")
_SAMPLE = 64
"""This many cells are tried before the whole column is, since most readings fail at once."""
_MANY_CELLS = 4096
_FEW_CELLS = 32


class Evidence(Stored):
    """What the cells of one column show."""

    fits: frozenset[str] | None = None
    """None while there was no value."""
    repeated: bool = False
    null_words: frozenset[str] = frozenset()
    """The cells that may mean no value."""
    has_codes: bool = False
    """It holds codes such as DE, among which NA is a value."""
    misfit: str | None = None
    """A cell that keeps a column of numbers from being one."""
    no_date: str | None = None
    """A cell that keeps a column of dates from being one."""
    loses_nanoseconds: bool = False
    null_in_list: bool = False
    has_split_names: bool = False
    only_split_names: bool = True
    classes: tuple[str, ...] = ()
    """The names that the file declares for the values 0, 1, 2 and so on."""
    remarks: frozenset[str] = frozenset()
    """What became of a type that a feature cannot hold, as words that follow the column's name."""
    first_ids: frozenset[str] | None = frozenset()
    """The first values of a column that is named as an id. None if it cannot be one, as where values repeat."""
    is_key: bool = False
    """Whether the source declares it as its primary key."""
    sizes: tuple[float, float] | None = None
    """Of numbers that can be read in one way alone: a small one and the largest, without their signs."""
    either_way: tuple[str, float] | None = None
    """Of numbers like 5.123, which may be above a thousand: their mark, and their median if it is a decimal one."""
    either_order: bool = False
    """It has a date like 01/02/2024, which each order reads as another day."""
    date_fields: DateFields = frozenset()
    time_types: frozenset[str] = frozenset()
    """The Arrow types of its dates and times, each of which has its own spelling as text, and any OTHER_TYPE."""

    @property
    def styles(self) -> frozenset[str]:
        """The styles among the fits."""
        return _styles_among(self.fits or frozenset())

    @property
    def is_only_text(self) -> bool:
        """Whether no other type fits all its cells."""
        return {fit for fit in self.fits or () if not fit.startswith(APART_FROM_STRAYS)} == {"string"}


@lru_cache  # Thousands of files or columns have a handful of kinds of fits between them.
def _styles_among(fits: frozenset[str]) -> frozenset[str]:
    return frozenset(fit.partition("/")[2] for fit in fits)


VERBATIM = Evidence(fits=frozenset({"string"}), only_split_names=False)
"""The evidence of text that is stored just as it is written."""


def combined(pieces: Iterable[Evidence]) -> Evidence:
    """The evidence of a column, from that of its pieces."""
    pieces = list({id(piece): piece for piece in pieces}.values())  # Small files share theirs.
    if len(pieces) == 1:
        return pieces[0]
    fits = [piece.fits for piece in pieces if piece.fits is not None]
    ids = [piece.first_ids for piece in pieces if piece.first_ids is not None]
    all_ids = frozenset[str]().union(*ids)
    sizes = [size for piece in pieces for size in piece.sizes or ()]
    times = frozenset().union(*(piece.time_types or {OTHER_TYPE} for piece in pieces if piece.fits is not None))
    return Evidence(
        fits=frozenset.intersection(*fits) if fits else None,
        repeated=any(piece.repeated for piece in pieces),
        null_words=frozenset().union(*(piece.null_words for piece in pieces)),
        has_codes=any(piece.has_codes for piece in pieces),
        misfit=next((piece.misfit for piece in pieces if piece.misfit), None),
        no_date=next((piece.no_date for piece in pieces if piece.no_date), None),
        loses_nanoseconds=any(piece.loses_nanoseconds for piece in pieces),
        null_in_list=any(piece.null_in_list for piece in pieces),
        has_split_names=any(piece.has_split_names for piece in pieces),
        only_split_names=all(piece.only_split_names for piece in pieces),
        classes=tuple(dict.fromkeys(name for piece in pieces for name in piece.classes)),
        remarks=frozenset().union(*(piece.remarks for piece in pieces)),
        first_ids=all_ids if len(ids) == len(pieces) and len(all_ids) == sum(map(len, ids)) else None,
        is_key=any(piece.is_key for piece in pieces),
        sizes=(min(sizes), max(sizes)) if sizes else None,
        either_way=None if sizes else next((piece.either_way for piece in pieces if piece.either_way), None),
        either_order=any(piece.either_order for piece in pieces),
        date_fields=frozenset().union(*(piece.date_fields for piece in pieces)),
        time_types=frozenset() if times == {OTHER_TYPE} else times,
    )


def with_ids(found: Evidence, cells: pa.Array) -> Evidence:
    """The evidence of a column that is named as an id. Files that each count from 1 share their first values."""
    is_plain = pa.types.is_integer(cells.type) or is_text(cells.type)
    is_id = is_plain and not found.null_words and pc.count_distinct(cells).as_py() == len(cells)
    return found.model_copy(update={"first_ids": frozenset(map(str, cells[:4].to_pylist())) if is_id else None})


def among(cells: pa.Array, words: Iterable[str]) -> pa.Array:
    """Which cells are one of the words."""
    words = list(words)
    if len(cells) > _MANY_CELLS and cells.type == TEXT and not cells.null_count:
        data, offsets = flat(cells)
        low, high = int(data.min(initial=255)), int(data.max(initial=0))  # Among numbers, that rules out most words.
        words = [word for word in words if all(low <= byte <= high for byte in word.encode())]
        found = np.diff(offsets) <= max((len(word.encode()) for word in words), default=-1)
        if np.count_nonzero(found) < len(cells) // 4:
            rows = np.flatnonzero(found)
            found[rows] = pc.is_in(cells.take(rows), pa.array(words, TEXT)).to_numpy(zero_copy_only=False)
            return pa.BooleanArray.from_buffers(
                pa.bool_(), len(found), [None, pa.py_buffer(np.packbits(found, bitorder="little"))]
            )
    return pc.is_in(cells, options=_lookup(tuple(words), cells.type))


@lru_cache
def _lookup(words: tuple[str, ...], kind: pa.DataType) -> pc.SetLookupOptions:
    return pc.SetLookupOptions(pa.array(words, kind))


def _all(mask: pa.Array) -> bool:
    return bool(pc.all(mask).as_py())


def parse_plain(cells: pa.Array, null_words: Iterable[str]) -> pa.Array | None:
    """The cells as `plain_numbers`, with a null for each word for one. None unless all are one or the other."""
    nulls = among(cells, ["", *null_words])
    if not nulls.true_count:
        return numbers.plain_numbers(cells) if len(cells) else None
    filled = pc.invert(nulls)
    values = numbers.plain_numbers(cells.filter(filled)) if filled.true_count else None
    if values is None:
        return None
    present, spread = filled.to_numpy(zero_copy_only=False), np.zeros(len(cells), values.type.to_pandas_dtype())
    spread[present] = values.to_numpy()
    return nulled(pa.array(spread), present)


def weigh_text(
    cells: pa.Array, null_words: Iterable[str], given: ColumnType | None = None, parsed: pa.Array | None = None
) -> Evidence:
    """The evidence of cells that have no type but their spelling, or the one that is `given` for their column.

    A caller that has what `parse_plain` makes of them passes it as `parsed`.
    """
    found = _weigh_text(cells, null_words, parsed)
    return _apart_from_strays(found, cells, null_words, given) if given in ("int", "float", "date") else found


def _apart_from_strays(found: Evidence, cells: pa.Array, null_words: Iterable[str], given: ColumnType) -> Evidence:
    """The evidence, with what those cells show that are of the `given` type in any style."""
    if found.fits is None:
        return found
    styles = set(dates.STYLES if given == "date" else numbers.STYLES)
    sound = found if found.styles & styles else _weigh_text(cells.filter(_in_any_style(cells, given)), null_words)
    loose = {f"{APART_FROM_STRAYS}/{style}" for style in styles if sound.fits is None or style in sound.styles}
    either_order = dates.has_either_order(cells) if given == "date" and sound is not found else found.either_order
    doubts = {"sizes": sound.sizes, "either_way": sound.either_way, "date_fields": sound.date_fields}
    return found.model_copy(update={"fits": found.fits | loose, "either_order": either_order, **doubts})


def _in_any_style(cells: pa.Array, kind: ColumnType) -> pa.Array:
    if kind == "date":
        return pc.or_(*(dates.read_dates(cells, style).is_valid() for style in ("day_first", "month_first")))
    return pc.or_(*(numbers.spelled_as(cells, style, whole=False) for style in ("grouped_point", "grouped_comma")))


def _weigh_text(cells: pa.Array, null_words: Iterable[str], parsed: pa.Array | None = None) -> Evidence:
    nulls = among(cells, ["", *null_words]) if parsed is None else parsed.is_null()
    seen = frozenset(cells.filter(nulls).unique().to_pylist()) if nulls.true_count else frozenset()
    cells = cells.filter(pc.invert(nulls)) if seen else cells
    if not len(cells):
        return Evidence(null_words=seen)
    number_fits = _number_fits(cells, None if parsed is None else parsed.drop_null())
    fits = number_fits or _date_fits(cells)
    if _all(among(cells[:_SAMPLE], _BOOLEANS)) and _all(among(cells, _BOOLEANS)):
        fits.add("bool")
    if fits:
        found = Evidence(fits=frozenset({*fits, "string"}), null_words=seen, only_split_names=False)
        return _with_sizes(found, cells) if number_fits else _with_dates(found, cells)
    some, only = _split_names(cells)
    return Evidence(
        fits=frozenset({"string"}),
        null_words=seen,
        has_codes=_has_codes(cells),
        misfit=_misfit(cells),
        no_date=_no_date(cells),
        has_split_names=some,
        only_split_names=only,
    )


def _with_dates(found: Evidence, cells: pa.Array) -> Evidence:
    if DATES not in (found.fits or ()):
        return found
    shown = {
        "either_order": "unambiguous" not in found.styles and dates.has_either_order(cells),
        "date_fields": fields_of(cells),
        "loses_nanoseconds": dates.has_nanoseconds(cells[:_SAMPLE]),
    }
    return found.model_copy(update=shown)


def _with_sizes(found: Evidence, cells: pa.Array) -> Evidence:
    marked = numbers.either_way(cells) if {"grouped_point", "grouped_comma"} <= found.styles else cells[:0]
    if len(marked):
        values = numbers.read_numbers(marked[:_SAMPLE], "either", whole=False, checked=True).to_numpy()
        mark = "," if "," in marked[0].as_py() else "."
        return found.model_copy(update={"either_way": (mark, float(np.median(np.abs(values))))})
    style = next(style for style in numbers.STYLES if style in found.styles)
    sample = cells.take(np.arange(0, len(cells), len(cells) // _SAMPLE + 1))
    sizes = np.abs(numbers.read_numbers(sample, style, whole=False, checked=True).to_numpy())
    sizes = np.sort(sizes[np.isfinite(sizes) & (sizes > 0)])
    if not len(sizes):
        return found
    small = np.interp(0.05 * (len(sizes) - 1), np.arange(len(sizes)), sizes)  # A quantile, in a tenth of the time.
    return found.model_copy(update={"sizes": (float(small), sizes[-1].item())})


def _has_codes(cells: pa.Array) -> bool:
    if not pc.ascii_is_upper(cells).true_count:
        return False
    has_two_letters = pc.match_substring_regex(cells, "^[A-Z]{2}$").true_count > 0
    return has_two_letters or _all(pc.match_substring_regex(cells, "^[A-Z]{2,5}$"))


def _split_names(cells: pa.Array) -> tuple[bool, bool]:
    """Whether some of the first cells name a split, and whether all that are filled do."""

    def named(some: pa.Array) -> list[bool]:
        return [split_named(text) != NO_SPLIT for text in some.unique().to_pylist() if text.strip()]

    first = named(pc.utf8_slice_codeunits(cells[:8], 0, 20))
    return any(first), all(first) and all(named(cells))


def _misfit(cells: pa.Array) -> str | None:
    """The first cell that is no number, if nearly all are."""
    sample = cells[:_SAMPLE]
    for style in ("point", "comma"):
        if numbers.spelled_as(sample, style, whole=False).true_count >= len(sample) * 0.75:
            if stray := _first_stray(cells, numbers.spelled_as(cells, style, whole=False, lenient=True)):
                return stray
    return None


def _no_date(cells: pa.Array) -> str | None:
    """The first cell that is no date, if nearly all are."""
    sample = cells[:_SAMPLE]
    if pc.match_substring_regex(sample, r"\d[-/., ]+\d|\d[-. ]+[A-Za-z]{3}").true_count < len(sample) * 0.75:
        return None
    are_dates = _in_any_style(sample, "date").true_count >= len(sample) * 0.75
    return _first_stray(cells, _in_any_style(cells, "date")) if are_dates else None


def _first_stray(cells: pa.Array, fit: pa.Array) -> str | None:
    """The first cell that does not fit, if nine in ten do. A short column may have two, up to one in four."""
    odd = cells.filter(pc.invert(fit))
    return str(odd[0].as_py()[:40]) if 0 < len(odd) <= max(len(cells) / 10, min(2, len(cells) / 4)) else None


def _number_fits(cells: pa.Array, plain: pa.Array | None = None) -> set[str]:
    def spelled(style: str, whole: bool) -> bool:
        # Python keeps a compiled pattern, and Arrow compiles it at each call, which adds up over many columns.
        matches = re.compile(numbers.pattern(style, whole, lenient=False)).match
        sample = cells[:_SAMPLE].drop_null().to_pylist()
        return all(map(matches, sample)) and numbers.all_spelled_as(cells, style, whole)

    if plain is None and len(cells) > _FEW_CELLS:
        plain = numbers.plain_numbers(cells)
    fits: set[str] = set()
    for style in numbers.STYLES:
        if f"float64/{style}" in fits:  # It follows from a plainer style.
            continue
        values = plain if style == "point" else None
        whole = spelled(style, whole=True) if values is None else pa.types.is_integer(values.type)
        if values is None:
            if not whole and not spelled(style, whole=False):
                continue
            values = numbers.read_numbers(cells, style, whole, checked=True)
        if values.null_count or (not whole and _overflows(cells, values)):
            return set()
        kinds = numbers.number_types(values)
        if whole and style == "point":  # Digits alone hold in every style.
            return {f"{kind}/{also}" for kind in kinds for also in numbers.STYLES}
        wider = [f"grouped_{style}", "either"] if style in ("point", "comma") else []
        fits |= {f"{kind}/{also}" for kind in kinds for also in (style, *wider)}
    return fits


def _overflows(cells: pa.Array, values: pa.Array) -> bool:
    """Whether a finite number, such as 1e999, was read as infinite."""
    infinite = pc.is_inf(values)
    return bool(infinite.true_count) and not _all(pc.match_substring(cells.filter(infinite), "inf", ignore_case=True))


def _date_fits(cells: pa.Array) -> set[str]:
    def spelled(style: str) -> bool:
        return not any(dates.read_dates(some, style).null_count for some in (cells[:4], cells))

    styles = dates.STYLES if spelled("unambiguous") else tuple(filter(spelled, ("day_first", "month_first")))
    are_dates = styles or all(_all(_in_any_style(some, "date")) for some in (cells[:4], cells))
    return {DATES, *(f"timestamp/{style}" for style in styles)} if are_dates else set()


def weigh_typed(column: pa.Array, text_dates: bool, given: ColumnType | None = None) -> Evidence:
    """The evidence of a column that brings its type. With `text_dates`, or if so `given`, its text may spell dates."""
    plain = simplified(column)
    repeated = is_list(plain.type)
    values = plain.flatten() if repeated else plain
    null_in_list = repeated and values.null_count > 0
    values = values.drop_null()
    fits = _typed_fits(values, text_dates) if len(values) else None
    has_text = fits is not None and {"string", "bytes"} <= fits
    some, only = _split_names(values.cast(TEXT)) if has_text else (False, fits is None)
    found = Evidence(
        fits=None if fits is None else frozenset(fits),
        repeated=repeated,
        loses_nanoseconds=_has_nanoseconds(values),
        null_in_list=null_in_list,
        has_split_names=some,
        only_split_names=only,
        remarks=frozenset(filter(None, [what_becomes_of(column.type)])),
        time_types=frozenset([str(values.type)] if fits and _is_date_or_time(values.type) else []),
    )
    found = _with_dates(found, values.cast(TEXT)) if has_text else found
    return _apart_from_strays(found, values.cast(TEXT), (), given) if has_text and given == "date" else found


def _is_date_or_time(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_time(kind))


def _typed_fits(values: pa.Array, text_dates: bool) -> set[str]:
    kind, types = values.type, pa.types
    if types.is_boolean(kind):
        return {"bool", *_typed_fits(pa.array([0, 1]), text_dates)}  # Another file may have those.
    if types.is_float32(kind) or types.is_float16(kind):
        return {"float32", "float64/point", "string"}
    if types.is_integer(kind) or types.is_float64(kind):
        exact = numbers.number_types(values)
        as_float32 = ["float32"] if types.is_integer(kind) and "float" in exact else []
        return {"string", *as_float32, *(f"{name}/point" for name in exact)}
    if types.is_decimal(kind):
        return {"string", *_decimal_fits(values)}
    if types.is_timestamp(kind) or types.is_date(kind):
        return {*_PLAIN_DATES, "string"}
    if is_bytes(kind):
        heads = pc.binary_slice(values[:_SAMPLE].cast(BINARY), 0, 512).to_pylist()
        media = {"picture": is_picture, "recording": is_recording}
        return {"bytes", *(fit for fit, fits in media.items() if 2 * sum(map(fits, heads)) >= len(heads))}
    dated = text_dates and "timestamp/unambiguous" in _date_fits(values.cast(TEXT))
    return {"string", "bytes", *(_PLAIN_DATES if dated else [])}


def _decimal_fits(values: pa.Array) -> set[str]:
    """Decimals are numbers as long as a float64 holds their digits."""
    texts = values.cast(TEXT)
    digits = pc.replace_substring_regex(texts, r"^[-0.]+|\.|0+$", "")
    exact = values.type.scale <= 0 or pc.max(pc.binary_length(digits)).as_py() <= 15
    return _number_fits(texts) if exact else set()


def _has_nanoseconds(values: pa.Array) -> bool:
    if not pa.types.is_timestamp(values.type) or values.type.unit != "ns":
        return False
    return bool((values.cast(pa.int64()).to_numpy() % 1000).any())
