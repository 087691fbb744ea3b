"""Excel and OpenDocument workbooks, through calamine.

A sheet's cells each have a type of their own, and people type dates and numbers as text. So all are spelled as text,
in a way that loses nothing, and the sheet is read as its CSV would be.
"""

import contextlib
import datetime
import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from shardmill.errors import DataError
from shardmill.sources.base import Problem
from shardmill.sources.columns.arrow_types import TEXT
from shardmill.sources.columns.numbers import spelt_beyond_doubt
from shardmill.sources.files.streams import expansion_limit, open_data, too_expansive
from shardmill.sources.parts import Part
from shardmill.sources.tables.frames import FRAME_ROWS, FileStart, Frame, TableFormat
from shardmill.sources.tables.layout.header import SAMPLE_ROWS, TextRow, find_header, named_frames
from shardmill.sources.tables.layout.sheets import sheet_parts

if TYPE_CHECKING:
    from python_calamine import CalamineWorkbook

_Place = tuple[int, int]
_ZIP, _OLD_OFFICE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_DAY_AND_MONTH = re.compile(r"\s*(\d\d?)[./-](\d\d?)[./-]\d{2,4}\b")
_FEWEST_DATES, _MONTHS = 5, 12
_INSIDE = re.compile(rb"xl/(workbook|worksheets/|_rels/)|mimetypeapplication/vnd.oasis.opendocument.spreadsheet")


@dataclass(frozen=True)
class Workbook(TableFormat):
    """The sheets of `.xlsx`, `.xlsm`, `.xlsb`, `.xls` and `.ods` files. A part's `detail` is its sheet's name."""

    named = re.compile(r"\.(xls[xmb]?|ods)$", re.IGNORECASE)
    untyped = True
    often_aside = True

    @classmethod
    def recognises(cls, start: FileStart) -> bool:
        if cls.named.search(start.path):
            return start.head.startswith((_ZIP, _OLD_OFFICE))
        is_zip = start.head.startswith(_ZIP) and not start.path.lower().endswith(".zip")
        return is_zip and bool(_INSIDE.search(start.head[:4096]))

    @contextlib.contextmanager
    def _opened(self, file: Part) -> Iterator["CalamineWorkbook"]:
        from python_calamine import CalamineError, CalamineWorkbook

        url = self.folder.url(file.name)
        with open_data(self.folder, file, self.limits) as stream:
            data = stream.read()
        try:
            if data.startswith(_ZIP):
                unpacked = sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist())
                if unpacked > expansion_limit(file.size, self.limits):
                    raise too_expansive(url, self.limits)
            yield CalamineWorkbook.from_filelike(io.BytesIO(data))
        except (CalamineError, zipfile.BadZipFile, NotImplementedError, UnicodeError, OSError, OverflowError) as error:
            raise DataError(f"{url} is not a sound workbook, or has a password: {error}") from error

    def cut(self, file: Part) -> list[Part]:
        from python_calamine import SheetTypeEnum, SheetVisibleEnum

        with self._opened(file) as book:
            names = [
                sheet.name
                for sheet in book.sheets_metadata
                if sheet.typ == SheetTypeEnum.WorkSheet
                and (sheet.visible == SheetVisibleEnum.Visible or self.settings.sheet is not None)
            ]
            ends = {name: book.get_sheet_by_name(name).end for name in names}
        rows = {name: end[0] + 1 for name, end in ends.items() if end}
        if not rows:
            raise DataError(f"{self.folder.url(file.name)} is empty.")
        return sheet_parts(file, rows, self.settings, self.folder.url(file.name))

    def sheet(self, part: Part) -> str | None:
        return part.detail or None

    def frames(self, part: Part) -> Iterator[Frame | Problem]:
        with self._opened(part) as book:
            sheet = book.get_sheet_by_name(part.detail)
            top, cells = (sheet.start or (0, 0))[0] + 1, sheet.to_python()
            _fill_merged(cells, sheet.merged_cell_ranges or (), sheet.start or (0, 0))
        skip = self.settings.skip_lines or 0
        rows = (
            TextRow(line, line, [_spelled(cell).strip() for cell in row]) for line, row in enumerate(cells, start=top)
        )
        sample = list(islice((row for row in rows if row.first > skip and any(row.cells)), SAMPLE_ROWS))
        header = find_header(sample, self.settings, skip, f"the sheet {part.detail} of {self.folder.url(part.name)}")
        for at, name in enumerate(header.names):
            if _is_half_converted(row[at] for row in cells):
                raise DataError(
                    f"In {self.folder.url(part.name)}, the dates of {name} are text just where day and month cannot "
                    "change places, so the spreadsheet has probably swapped them in the others. Import the original "
                    "again, with that column as text."
                )
        for at in range(max(0, header.end + 1 - top), len(cells) + 1, FRAME_ROWS):
            some = cells[at : at + FRAME_ROWS]
            columns = [pa.array([_spelled(row[n]) for row in some], TEXT) for n in range(len(header.names))]
            yield from named_frames(columns, np.arange(len(some)) + top + at + part.first - 1, header, part)


def _fill_merged(cells: list[list[Any]], ranges: Iterable[tuple[_Place, _Place]], start: _Place) -> None:
    """A cell that spans several rows is the value of each. Across columns, as a title, it stays in the first."""
    for (top, left), (bottom, _) in ranges:
        first, column = top - start[0], left - start[1]
        if 0 <= first < len(cells) and 0 <= column < len(cells[first]):
            for row in cells[first + 1 : bottom - start[0] + 1]:
                row[column] = cells[first][column]


def _is_half_converted(column: Iterable[object]) -> bool:
    """A spreadsheet that expects the month first makes 2 January of 01/02/2024, and leaves 13/02/2024 as text."""
    typed = texts = 0
    for cell in column:
        if isinstance(cell, datetime.date):
            if cell.day > _MONTHS:
                return False
            typed += 1
        elif isinstance(cell, float):
            return False
        elif isinstance(cell, str) and (found := _DAY_AND_MONTH.match(cell)):
            if max(map(int, found.groups())) <= _MONTHS:
                return False
            texts += 1
    return min(typed, texts) >= _FEWEST_DATES


def _spelled(cell: object) -> str:
    if isinstance(cell, float):
        if abs(cell) >= 1e15:  # As digits alone it would pass for an id.
            return f"{cell:.16e}"
        return str(int(cell)) if cell.is_integer() else spelt_beyond_doubt(cell)
    if isinstance(cell, datetime.date | datetime.time):
        return cell.isoformat()
    return str(cell).upper() if isinstance(cell, bool) else str(cell)
