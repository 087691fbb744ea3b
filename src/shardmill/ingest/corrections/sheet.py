"""Read an audit's CSV as a spreadsheet has saved it, and write one that a spreadsheet opens."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from shardmill.errors import ConfigError, DataError, MissingError
from shardmill.ingest.corrections.marks import Mark
from shardmill.records.checksums import checksum
from shardmill.reports.values import inert
from shardmill.sources.files.encodings import decode_text
from shardmill.storage.folder import Folder
from shardmill.storage.locations import open_folder

ACCEPT, EXCLUDE, UNDO = "accept", "exclude", "undo"
_NOTHING = ("", "keep")
_NEEDED = ("action", "new_label", "record")
_DELIMITERS = ",;\t|"
_TITLE_ROWS = 20

Line = tuple[int, list[str]]
"""A row's number, as a spreadsheet shows it, and its cells."""


@dataclass(frozen=True)
class Row:
    """One row of the file. `where` names it in a message, and it has no `mark` if its `record` is none."""

    where: str
    source: str
    mark: Mark | None
    label: str
    action: str
    new_label: str
    decimal_comma: bool
    """Whether the file is of a kind in which 1,5 may be a number."""

    @property
    def is_edited(self) -> bool:
        """Whether it asks for anything."""
        return bool(self.action or self.new_label)


def write_sheet(folder: Folder, prefix: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Store a CSV, and return its path. One that is there already is left alone, since it may have been edited."""
    out = io.StringIO()
    csv.writer(out).writerows([header, *([inert("" if cell is None else str(cell)) for cell in row] for row in rows)])
    data = out.getvalue().encode("utf-8-sig", errors="replace")  # Without the mark, Excel takes it for Windows-1252.
    path = f"{prefix}{checksum(data)}.csv"
    folder.create(path, data)
    return path


def read_sheet(location: str) -> list[Row]:
    """The rows of a CSV or a workbook, in whatever order its columns are."""
    folder, _, name = location.rpartition("/")
    try:
        data = open_folder(folder or "/").read(name)
    except MissingError:
        raise ConfigError(f"ingest.corrections: there is no file {location}.") from None
    for lines, decimal_comma in _readings(data, location):
        for at, (_, cells) in enumerate(lines[:_TITLE_ROWS]):
            header = [re.sub(r"[\s-]+", "_", cell.strip().casefold()) for cell in cells]
            if set(_NEEDED) <= set(header):
                if twice := [name for name in _NEEDED if header.count(name) > 1]:
                    raise DataError(f"{location} has two columns named {twice[0]}. Remove one.")
                body = [line for line in lines[at + 1 :] if line[1] != cells]
                return [_row(header, line, location, decimal_comma) for line in body]
    raise DataError(f"{location} lacks the columns {', '.join(_NEEDED)}. Edit the CSV that `shardmill audit` writes.")


def _readings(data: bytes, location: str) -> Iterable[tuple[list[Line], bool]]:
    """The ways to read a file: each sheet of a workbook, or each delimiter."""
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        from python_calamine import CalamineError, CalamineWorkbook

        try:
            book = CalamineWorkbook.from_filelike(io.BytesIO(data))
            sheets = [book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in book.sheet_names]
        except CalamineError as error:
            raise DataError(f"{location} cannot be read as a workbook ({error}). Save it as CSV.") from error
        for sheet in sheets:
            yield [(number, list(map(str, cells))) for number, cells in enumerate(sheet, 1)], False
        return
    text = decode_text(data, None, errors="replace")
    for delimiter in _DELIMITERS:
        try:
            rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            continue
        yield list(enumerate(rows, 1)), delimiter != ","


def _row(header: list[str], line: Line, location: str, decimal_comma: bool) -> Row:
    number, cells = line
    cell = dict(zip(header, (text.strip() for text in cells), strict=False))
    where, action, new_label = f"{location}, row {number}", cell.get("action", ""), cell.get("new_label", "")
    mark = Mark.parsed(cell.get("record", ""))
    if mark is None and any(Mark.parsed(word) for text in cells for word in re.findall(r"\w{50,}", text)):
        raise DataError(f"{where}: its cells are not under their columns. Look for a stray delimiter or quote.")
    action = "" if action.casefold() in _NOTHING else action.casefold()
    if action not in ("", ACCEPT, EXCLUDE, UNDO):
        raise DataError(
            f"{where}: the action {cell['action']!r} is unknown. Write {ACCEPT}, {EXCLUDE} or {UNDO}, "
            "or leave it empty and fill in new_label."
        )
    if cell.get("action") and new_label:
        raise DataError(f"{where} has both the action {cell['action']!r} and a new_label. Clear one of them.")
    if action == ACCEPT and not (new_label := cell.get("suggested", "")):
        raise DataError(f"{where} has no suggested label to accept. Fill in new_label.")
    action = "" if action == ACCEPT else action
    return Row(where, cell.get("source", ""), mark, cell.get("label", ""), action, new_label, decimal_comma)
