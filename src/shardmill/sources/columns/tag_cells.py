"""Cut one cell of text into its tags.

with a mark between them    sea|boat    sea boat
as a program prints them    ['sea', 'boat']    ['sea' 'boat']    {sea,boat}    (3, 2)    [np.str_('sea')]
"""

import ast
import contextlib
import re

IN_BRACKETS = re.compile(r"""^\s*(\[[^\[\]]*\]|\{[^{}]*\}|[({]['"].*['"],?[)}]|\((-?\d+, ?)*-?\d*\)|set\(\))\s*$""")
"""A list, PostgreSQL's array, or Python's set or tuple."""

_QUOTED = r"""[ub]?(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_OF_NUMPY = rf"np\.\w+\(({_QUOTED}|[^)]*)\)"
# Only numbers are parted by blanks alone, as NumPy prints them. So [sea lion, boat] has two tags.
_ITEM = re.compile(rf"{_OF_NUMPY}|({_QUOTED}|-?[\d.]+(?=[\d.\s-]*$)|[^\s,][^,]*)")
_OBJECT = re.compile(rf"[\[\s]*\{{\s*({_QUOTED}|\d+)\s*:.*\}}[\]\s]*", re.DOTALL)
_NO_ITEM = ("NULL", "null")


def is_object(cell: str) -> bool:
    """Whether a cell has keys and values, of which either may be the tags."""
    return bool(_OBJECT.fullmatch(cell))


def tags_in(cell: str, separator: str | None, is_given: bool = False) -> list[str]:
    """A separator that `is_given` by the user also holds inside brackets."""
    mark = None if separator == " " else separator
    if not IN_BRACKETS.match(cell):
        return cell.split(mark)
    inner = cell.removeprefix("set")[1:-1]
    if is_given and (separator or "") in inner and not re.search(rf",|^\s*({_QUOTED}|{_OF_NUMPY})", inner):
        return inner.split(mark)
    items = (wrapped or plain for wrapped, plain in _ITEM.findall(inner))
    return [_unquoted(item) for item in items if item not in _NO_ITEM]


def _unquoted(item: str) -> str:
    if re.fullmatch(_QUOTED, item):
        with contextlib.suppress(SyntaxError, ValueError):
            value = ast.literal_eval(item)
            return value.decode() if isinstance(value, bytes) else str(value)
    return item
