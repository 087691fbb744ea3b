"""The first pass: which readings fit every cell of a column. A reading is `type` or `type/style`."""

import json
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.schema.stored import Stored
from shardmill.sources.pictures import is_picture
from shardmill.sources.tables import dates, numbers

ALWAYS_NULL = ("N/A", "n/a", "#N/A", "#NA", "<NA>", "NULL", "null", "(null)", "NaN", "nan", "NaT", "\\N")
# In a column of text these may be values: NA is Namibia, and None a level of cover.
MAYBE_NULL = (
    *("NA", "na", "n.a.", "N.A.", "None", "none", "Null", "nil", "NAN", "missing", "-", "--", "–", "—", "?", "."),
    *("#VALUE!", "#DIV/0!", "#REF!", "#NUM!", "#NAME?", "#NULL!"),
)
TRUE, FALSE = ("true", "True", "TRUE"), ("false", "False", "FALSE")
_TEXT = pa.large_string()
_SAMPLE = 64


class Evidence(Stored):
    """`fits` is None while there was no value. `misfit` is a cell that keeps a column of numbers from being one."""

    fits: frozenset[str] | None = None
    repeated: bool = False
    null_words: frozenset[str] = frozenset()
    has_codes: bool = False
    misfit: str | None = None
    loses_nanoseconds: bool = False


def combined(pieces: Iterable[Evidence]) -> Evidence:
    pieces = list(pieces)
    fits = [piece.fits for piece in pieces if piece.fits is not None]
    return Evidence(
        fits=frozenset.intersection(*fits) if fits else None,
        repeated=any(piece.repeated for piece in pieces),
        null_words=frozenset().union(*(piece.null_words for piece in pieces)),
        has_codes=any(piece.has_codes for piece in pieces),
        misfit=next((piece.misfit for piece in pieces if piece.misfit), None),
        loses_nanoseconds=any(piece.loses_nanoseconds for piece in pieces),
    )


def among(cells: pa.Array, words: Iterable[str]) -> pa.Array:
    return pc.is_in(cells, pa.array(list(words), cells.type))


def _all(mask: pa.Array) -> bool:
    return bool(pc.all(mask).as_py())


def weigh_text(cells: pa.Array, null_words: Iterable[str]) -> Evidence:
    nulls = among(cells, ["", *null_words])
    seen = frozenset(cells.filter(nulls).unique().to_pylist()) if nulls.true_count else frozenset()
    cells = cells.filter(pc.invert(nulls)) if seen else cells
    if not len(cells):
        return Evidence(null_words=seen)
    fits = _number_fits(cells) or _date_fits(cells)
    if _all(among(cells[:_SAMPLE], TRUE + FALSE)) and _all(among(cells, TRUE + FALSE)):
        fits.add("bool")
    if fits:
        return Evidence(fits=frozenset({*fits, "string"}), null_words=seen)
    upper = pc.ascii_is_upper(cells).true_count
    codes = bool(upper) and (
        pc.match_substring_regex(cells, "^[A-Z]{2}$").true_count > 0
        or _all(pc.match_substring_regex(cells, "^[A-Z]{2,5}$"))
    )
    return Evidence(fits=frozenset({"string"}), null_words=seen, has_codes=codes, misfit=_misfit(cells))


def _misfit(cells: pa.Array) -> str | None:
    for style in ("point", "comma"):
        if numbers.spelled_as(cells[:_SAMPLE], style, whole=False).true_count > min(len(cells), _SAMPLE) * 0.8:
            odd = cells.filter(pc.invert(numbers.spelled_as(cells, style, whole=False, lenient=True)))
            if 0 < len(odd) <= len(cells) / 10:
                return str(odd[0].as_py()[:40])
    return None


def _number_fits(cells: pa.Array) -> set[str]:
    def spelled(style: str, whole: bool) -> bool:
        return all(numbers.all_spelled_as(some, style, whole) for some in (cells[:_SAMPLE], cells))

    fits: set[str] = set()
    for style in numbers.STYLES:
        if f"float64/{style}" in fits or not (whole := spelled(style, True)) | (not whole and spelled(style, False)):
            continue
        values = numbers.read_numbers(cells, style, whole, checked=True)
        if values.null_count or (not whole and _overflows(cells, values)):
            return set()
        # What holds in a plain style holds in the wider ones, and digits alone hold in all.
        styles = [style, f"grouped_{style}", "either"] if style in ("point", "comma") else [style]
        fits |= {f"{kind}/{also}" for kind in numbers.number_types(values) for also in styles}
        if whole and style == "point":
            return {f"{kind}/{also}" for kind in numbers.number_types(values) for also in numbers.STYLES}
    return fits


def _overflows(cells: pa.Array, values: pa.Array) -> bool:
    infinite = pc.is_inf(values)
    return bool(infinite.true_count) and not _all(pc.match_substring(cells.filter(infinite), "inf", ignore_case=True))


def _date_fits(cells: pa.Array) -> set[str]:
    fits = set()
    for style in dates.STYLES:
        if not any(dates.read_dates(some, style).null_count for some in (cells[:4], cells)):
            fits |= {f"timestamp/{also}" for also in (dates.STYLES if style == "unambiguous" else [style])}
            if style == "unambiguous":
                break
    return fits


def is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def simplified(column: pa.Array) -> pa.Array:
    """What a feature cannot hold (lists of lists, maps, lists with nulls in them) becomes JSON text."""
    if is_list(column.type) and not pa.types.is_nested(column.type.value_type) and not column.flatten().null_count:
        return column
    if (
        pa.types.is_nested(column.type)
        or isinstance(column.type, pa.BaseExtensionType)
        or pa.types.is_duration(column.type)
    ):
        texts = [v if v is None else json.dumps(v, ensure_ascii=False, default=str) for v in column.to_pylist()]
        return pa.array(texts, _TEXT)
    return column


def weigh_typed(column: pa.Array, text_dates: bool) -> Evidence:
    column = simplified(column)
    repeated = is_list(column.type)
    values = (column.flatten() if repeated else column).drop_null()
    kind, types, nanoseconds = values.type, pa.types, False
    if not len(values):
        return Evidence(repeated=repeated)
    if types.is_boolean(kind):
        fits = {"bool", "string"}
    elif types.is_float32(kind) or types.is_float16(kind):
        fits = {"float32", "float64/point", "string"}
    elif types.is_integer(kind) or types.is_float64(kind):
        fits = {"string", *(f"{name}/point" for name in numbers.number_types(values))}
        fits |= {"float32"} if types.is_integer(kind) and "float/point" in fits else set()
    elif types.is_decimal(kind):
        digits = pc.replace_substring_regex(values.cast(_TEXT), r"^[-0.]+|\.|0+$", "")
        exact = kind.scale <= 0 or pc.max(pc.binary_length(digits)).as_py() <= 15
        fits = {"string", *(_number_fits(values.cast(_TEXT)) if exact else ())}
    elif types.is_timestamp(kind) or types.is_date(kind):
        fits = {"timestamp/unambiguous", "string"}
        nanoseconds = getattr(kind, "unit", "") == "ns" and bool((values.cast(pa.int64()).to_numpy() % 1000).any())
    elif types.is_binary(kind) or types.is_large_binary(kind) or types.is_fixed_size_binary(kind):
        heads = pc.binary_slice(values.cast(pa.large_binary())[:_SAMPLE], 0, 512).to_pylist()
        fits = {"bytes", "picture"} if 2 * sum(map(is_picture, heads)) >= len(heads) else {"bytes"}
    else:
        dated = text_dates and "timestamp/unambiguous" in _date_fits(values.cast(_TEXT))
        fits = {"string", "bytes", *(["timestamp/unambiguous"] if dated else [])}
    return Evidence(fits=frozenset(fits), repeated=repeated, loses_nanoseconds=nanoseconds)
