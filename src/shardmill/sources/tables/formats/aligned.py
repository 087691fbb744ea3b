"""Columns aligned with spaces, as Fortran, `numpy.savetxt` and many old datasets write them.

The gaps become tabs, and the rest is as for a TSV.
"""

import re
from dataclasses import dataclass

from shardmill.sources.files.text_chunks import TextFile
from shardmill.sources.parts import Part
from shardmill.sources.tables.formats.delimited import Delimited
from shardmill.sources.tables.frames import FileStart
from shardmill.sources.tables.layout.dialect import Dialect, first_rows, likeliest_delimiter, sniff_dialect
from shardmill.sources.tables.layout.header import SAMPLE_ROWS, TextRow, numbers_in, usual_width

_ANY_GAP = r"[ \t]+"
_WIDE_GAP = r"[ \t]{2,}|\t"
"""Where a cell may hold single spaces, as New York does."""
_MARGINS = re.compile(rb"^[ \t]+|(?<![ \t])[ \t]++(?=\r?$)", re.MULTILINE)
_RULE = re.compile(rb"^[-=]{3}[-= \t]*+(?=\r?$)", re.MULTILINE)
_COMMENTED_HEADER = re.compile(r"^#[ \t]", re.MULTILINE)
_OTHER_DELIMITER = re.compile(r"[,;|]$|[;|]|,.*,")


@dataclass(frozen=True)
class Aligned(Delimited):
    """Text whose cells are parted by any number of spaces."""

    named = re.compile(r"(?!)")  # No name says that a file is aligned.
    often_aside = True

    @classmethod
    def recognises(cls, start: FileStart) -> bool:
        if not start.text or not start.lines or start.is_document:
            return False
        if Delimited.named.search(start.path) and re.search(r"[,;|\t]|^\S+$", start.lines[0]):
            return False  # It is what its name says, if only with one column.
        return find_gap(start.text) is not None

    def _dialect(self, file: Part, text: TextFile, head: str) -> Dialect:
        settings = self.settings
        gap = find_gap(head, settings.skip_lines or 0) or _ANY_GAP
        # A delimiter that the user names stands between every two cells, so two in a row are an empty cell.
        if settings.delimiter and not (settings.delimiter == " " and _is_padded(head.split("\n")[:SAMPLE_ROWS])):
            return super()._dialect(file, text, head)
        tabbed = _with_tabs(_COMMENTED_HEADER.sub("", head).encode(errors="replace"), gap).decode()
        settings = settings.model_copy(update={"delimiter": "\t"})
        dialect = sniff_dialect(tabbed, text, settings, self.folder.url(file.name), settings.quotes is not False)
        return dialect.model_copy(update={"text": text, "gap": gap})

    def _delimited(self, data: bytes, dialect: Dialect) -> bytes:
        return _with_tabs(data, dialect.gap) if dialect.gap else data


def _with_tabs(data: bytes, gap: str) -> bytes:
    """The same lines with a tab for each gap outside quotes. A rule under the header becomes a blank line."""
    data = _RULE.sub(b"", _MARGINS.sub(b"", data))
    if b'"' not in data:
        return re.sub(gap.encode(), b"\t", data)
    return re.sub(rb'((?<!\S)"[^"\n]*"(?!\S))|' + gap.encode(), lambda found: found[1] or b"\t", data)


def find_gap(text: str, skip: int = 0) -> str | None:
    """The pattern between the cells, if the text is a table aligned with spaces and not prose or a CSV."""
    lines = text.split("\n", skip + SAMPLE_ROWS)[skip : skip + SAMPLE_ROWS]
    filled = [line for line in lines if line.strip() and not line.startswith("#")]
    if len(filled) < 2 or 2 * sum(" " in line.strip() for line in filled) < len(filled):
        return None
    sample, padded = "\n".join(filled), _is_padded(filled)
    narrow, wide = (_even_rows(sample, gap) for gap in (_ANY_GAP, _WIDE_GAP))
    if not (narrow or wide):
        return None
    delimiter, evenness = likeliest_delimiter(sample)
    if evenness >= 0.9 and not _only_looks_delimited(narrow, delimiter, sample, padded):
        return None
    if narrow and _mostly_numbers(narrow):
        same_text = wide and len(_words(wide)) < len(_words(narrow))
        return _WIDE_GAP if same_text and _is_lined_up(filled) else _ANY_GAP
    return _WIDE_GAP if wide and _is_lined_up(filled) else None


def _even_rows(sample: str, gap: str) -> list[TextRow]:
    """The rows of the usual width, if nearly all have it. A title and a header may differ."""
    rows = first_rows(_with_tabs(sample.encode(errors="replace"), gap).decode(), "\t")
    width, _ = usual_width(rows)
    even = [row for row in rows if len(row.cells) == width]
    return even if width > 1 and len(even) >= max(2, (len(rows) - 2) * 0.9, len(rows) * 0.6) else []


def _is_padded(lines: list[str]) -> bool:
    return 2 * sum("  " in line.rstrip() for line in lines) >= len(lines)


def _only_looks_delimited(rows: list[TextRow], delimiter: str, sample: str, padded: bool) -> bool:
    """Whether the commas are decimal marks, or the tabs are gaps among others."""
    if not rows or not _mostly_numbers(rows) or any(_OTHER_DELIMITER.search(cell) for cell in rows[-1].cells):
        return False
    if delimiter == "\t":
        return padded and len(rows[0].cells) > usual_width(first_rows(sample, delimiter))[0]
    return delimiter == "," and _is_decimal(rows)


def _is_decimal(rows: list[TextRow]) -> bool:
    """A CSV of `1 2,3 4` has spaces inside its cells, and so its commas in the middle alone."""
    has_commas = any("," in cell for cell in (rows[-1].cells[0], rows[-1].cells[-1]))
    return has_commas and sum("," in cell for cell in rows[-1].cells) > 1


def _mostly_numbers(rows: list[TextRow]) -> bool:
    return 2 * sum(len(numbers_in(row.cells)) for row in rows[1:]) > sum(len(row.cells) for row in rows[1:])


def _words(rows: list[TextRow]) -> set[int]:
    """The positions at which the last row has no number."""
    return set(range(len(rows[-1].cells))) - numbers_in(rows[-1].cells)


def _is_lined_up(lines: list[str]) -> bool:
    """Whether the cells of the last lines stand under each other, by their left or their right edges."""
    cells = [[cell.span() for cell in re.finditer(r"\S+(?: \S+)*", line.expandtabs())] for line in lines[2:][-20:]]
    width = max(map(len, cells), default=0)
    whole = [row for row in cells if len(row) == width]
    edges = (zip(*column, strict=True) for column in zip(*whole, strict=True))
    return width > 1 and len(whole) > 1 and all(len(set(left)) == 1 or len(set(right)) == 1 for left, right in edges)
