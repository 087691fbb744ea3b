"""Read numbers from text, in each of the styles that people write them in."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.records.arrays import flat

STYLES = ("point", "comma", "grouped_point", "grouped_comma", "either")
"""1234.5; 1234,5; 1,234.5; 1.234,5; and files of the first two kinds together."""

_SPACES = " '’\u00a0\u202f"
_MARKS = {"point": ".", "comma": ",", "grouped_point": ".", "grouped_comma": ",", "either": ".,"}
_GROUPS = {"grouped_point": "," + _SPACES, "grouped_comma": "." + _SPACES}
EITHER_WAY = r"^[-+−]?[1-9]\d{0,2}[.,]\d{3}$"
_AS_TYPED = "0E-000"
"""After a number like 1.234 that came typed, so that no reader takes its point for a mark of thousands."""
_NOTHING = pa.scalar(None, pa.large_string())
_PLAIN = re.compile(r"[-.0-9]+")
_ROUGHLY = re.compile(r"[-+]?(\d[\d.,]*|\.\d+)([eE][-+]?\d+)?")


def looks_like_number(cell: str) -> bool:
    """Whether one cell could be a number in some style. It is for guesses about a file's layout."""
    return bool(_ROUGHLY.fullmatch(cell))


def spelt_beyond_doubt(number: float) -> str:
    """A typed number, for a column of text."""
    text = str(number)
    return text + _AS_TYPED if re.match(EITHER_WAY, text) else text


def as_mere_text(cells: pa.Array) -> pa.Array:
    """Undo `spelt_beyond_doubt`, where the column stays text."""
    if not pc.ends_with(cells, _AS_TYPED).true_count:
        return cells
    return pc.replace_substring_regex(cells, rf"^(-?\d{{1,3}}\.\d{{3}}){_AS_TYPED}$", r"\1")


def either_way(cells: pa.Array) -> pa.Array:
    """The cells like 5.123 or 5,123, whose mark may stand before the decimals or before the thousands."""
    data = np.frombuffer(cells.buffers()[2] or b"", np.uint8)
    if not ((data == ord(".")) | (data == ord(","))).any():
        return cells[:0]
    return cells.filter(pc.match_substring_regex(cells, EITHER_WAY))


def pattern(style: str, whole: bool, lenient: bool) -> str:
    """The regex of a number in this style.

    Unless `lenient`, leading zeros and more digits than a float64 holds make a cell text, not a number.
    """
    digits = r"\d+" if lenient else r"0|[1-9]\d{0,18}" if whole else r"0|[1-9]\d{0,14}"
    if style in _GROUPS:
        digits += rf"|[1-9]\d{{0,2}}([{_GROUPS[style]}]\d{{3}}){{1,4}}"
    mark = f"[{_MARKS[style]}]"
    if whole:
        return rf"^[-+−]?({digits})" + (rf"({mark}0*)?$" if lenient else "$")
    return rf"^[-+−]?((({digits})({mark}\d*)?|{mark}\d+)([eE][-+]?\d{{1,3}})?|[iI]nf|INF|Infinity)$"


def spelled_as(cells: pa.Array, style: str, whole: bool, lenient: bool = False) -> pa.Array:
    """Which cells are numbers in this style."""
    return pc.match_substring_regex(cells, pattern(style, whole, lenient))


def all_spelled_as(cells: pa.Array, style: str, whole: bool) -> bool:
    """Whether every cell is a number in this style."""
    if whole and pc.all(pc.ascii_is_decimal(cells)).as_py():  # Digits alone need no regular expression.
        lengths = pc.binary_length(cells).to_numpy()
        padded = pc.starts_with(cells, "0").to_numpy(zero_copy_only=False) & (lengths > 1)
        return bool(lengths.max() <= 19 and not padded.any())
    return bool(pc.all(spelled_as(cells, style, whole)).as_py())


def plain_numbers(cells: pa.Array) -> pa.Array | None:
    """Cells such as 12, -0.5 and .25 as numbers, whole if all are. None, if `pattern` must judge any of them.

    Arrow's parser takes the same cells as `pattern` does, once they have only digits, minuses and points, are too short
    to lose a digit, and have no leading zero. It is several times as quick.
    """
    if cells.type != pa.large_string() or cells.null_count or not _PLAIN.fullmatch(cells[0].as_py()):
        return None
    data, offsets = flat(cells)
    sizes, lowest = np.diff(offsets), data.min()
    if lowest < ord("-") or data.max() > ord("9") or not 0 < sizes.min() <= sizes.max() <= 15:
        return None
    firsts = offsets[:-1] + (data[offsets[:-1]] == ord("-")) if lowest == ord("-") else offsets[:-1]
    seconds = firsts[(data.take(firsts, mode="clip") == ord("0")) & (firsts + 1 < offsets[1:])] + 1
    if (data[seconds] != ord(".")).any():
        return None
    try:
        return cells.cast(pa.float64() if lowest < ord("0") and (data == ord(".")).any() else pa.int64())
    except pa.ArrowInvalid:
        return None


def needless(style: str) -> str:
    """A pattern for what programs leave out of a number: a plus, and the marks between thousands."""
    return rf"^\+|[+{_GROUPS[style]}]" if style in _GROUPS else r"^\+"


def with_point(cells: pa.Array, style: str) -> pa.Array:
    """Numbers of a style, spelled as programs write them."""
    cells = pc.replace_substring_regex(cells, needless(style), "")
    return pc.replace_substring(pc.replace_substring(cells, ",", "."), "−", "-")


def read_numbers(cells: pa.Array, style: str, whole: bool, checked: bool) -> pa.Array:
    """The cells as numbers. Those that are no such number become null. `checked` says that all are known to be."""
    kind = pa.int64() if whole else pa.float64()
    if not checked:
        cells = pc.if_else(spelled_as(cells, style, whole, lenient=True), cells, _NOTHING)
    if style == "point":
        try:
            return cells.cast(kind)
        except pa.ArrowInvalid:
            pass
    cells = with_point(cells, style)
    if not whole:
        return cells.cast(kind)
    cells = pc.replace_substring_regex(cells, r"\.0*$", "")
    try:
        return cells.cast(kind)
    except pa.ArrowInvalid:
        numbers = (int(cell) if cell and len(cell) < 40 else None for cell in cells.to_pylist())
        return pa.array([n if n is not None and -(2**63) <= n < 2**63 else None for n in numbers], kind)


def fit_float32(numbers: np.ndarray) -> bool:
    """Whether all have at most six significant digits, which float32 always gives back."""
    sizes = np.abs(numbers[np.isfinite(numbers) & (numbers != 0)])
    if not len(sizes):
        return True
    if sizes.min() < 1e-15 or sizes.max() >= 2**24:  # Beyond 2**24, whole numbers would be off in TensorFlow.
        return False

    def ends_in_time(magnitudes: np.ndarray) -> bool:
        scale = (10.0 ** np.arange(23))[np.maximum(0, 5 - np.floor(np.log10(magnitudes)).astype(int))]
        return bool((np.rint(sizes * scale) / scale == sizes).all())

    return ends_in_time(sizes.max()) or ends_in_time(sizes)  # The first is quick, and enough for a fixed point.


def number_types(numbers: pa.Array) -> set[str]:
    """The types that hold every one of these numbers exactly."""
    values = numbers.drop_null().to_numpy()
    if values.dtype.kind == "f":
        return {"float64", "float"} if fit_float32(values[:64]) and fit_float32(values) else {"float64"}
    largest = max(abs(int(values.min(initial=0))), int(values.max(initial=0)))
    return {
        kind
        for kind, bits in (("int64", 63), ("float64", 53), ("float", 24))
        if largest <= 2**bits - (values.dtype.kind == "u")
    }
