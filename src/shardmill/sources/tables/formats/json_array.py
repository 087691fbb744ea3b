"""A table that is one JSON document: an array of objects or of arrays, also under a key, or a pandas data frame."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from shardmill.errors import DataError
from shardmill.sources.base import Problem
from shardmill.sources.files.encodings import decode_text
from shardmill.sources.files.streams import open_data
from shardmill.sources.parts import Part
from shardmill.sources.tables.formats.json_lines import JsonLines, frame_of, is_object, row_from
from shardmill.sources.tables.frames import FRAME_ROWS, FileStart, Frame, TableFormat
from shardmill.sources.tables.layout.sheets import sheet_parts

_ROW = r'\s*\[\s*(\{|\[\s*")'  # Arrays that begin with a number are mostly shapes or boxes, and no rows.
_ARRAY = re.compile(_ROW)
_UNDER_A_KEY = re.compile(rf'"\s*:{_ROW}')
_DATA_FRAME = re.compile(r'\s*\{\s*("columns"\s*:\s*\[|"0"\s*:\s*\{|"[^"]*"\s*:\s*\{\s*"\d+"\s*:)')
_WHOLE = ""
"""The name of a table that is the document itself."""


@dataclass(frozen=True)
class JsonArray(TableFormat):
    """JSON documents that hold rows. Each is parsed whole. A part's `detail` is the key of its array."""

    named = re.compile(r"\.json(\.\w+)?$", re.IGNORECASE)
    text_dates = True
    fixed_columns = False
    often_aside = True

    @classmethod
    def recognises(cls, start: FileStart) -> bool:
        if not start.text:
            return False
        if not start.is_document:  # Such as one with a comment on top. Its error is better than its lines as texts.
            return bool(cls.named.search(start.path) and _ARRAY.match(start.text.lstrip().partition("\n")[2]))
        if _ARRAY.match(start.text):
            return True
        is_lines = JsonLines.named.search(start.path) or (len(start.lines) > 1 and any(map(is_object, start.lines[:2])))
        holds_rows = _UNDER_A_KEY.search(start.text) or _DATA_FRAME.match(start.text)
        return bool(start.lines[0].startswith("{") and holds_rows and not is_lines)

    def _tables(self, file: Part) -> dict[str, list[Any]]:
        url = self.folder.url(file.name)
        with open_data(self.folder, file, self.limits) as stream:
            data = stream.read()
        try:
            document = json.loads(decode_text(data, self.settings.encoding))
        except UnicodeError as error:
            raise DataError(f"{url} is not {getattr(error, 'encoding', '')} text. Set source.encoding.") from error
        except (ValueError, RecursionError) as error:
            advice = " If it has an object on each line, name it .jsonl." if "Extra data" in str(error) else ""
            raise DataError(f"{url} is not valid JSON: {error}.{advice}") from error
        tables = tables_in(document, self.settings.label or "label")
        if not tables:
            raise DataError(f"{url} holds no array of objects, or of arrays.")
        return tables

    def cut(self, file: Part) -> list[Part]:
        rows = {name: len(table) for name, table in self._tables(file).items()}
        if list(rows) == [_WHOLE]:
            return [file]
        return sheet_parts(file, rows, self.settings, self.folder.url(file.name))

    def sheet(self, part: Part) -> str | None:
        return part.detail or None

    def frames(self, part: Part) -> Iterator[Frame | Problem]:
        values = enumerate(self._tables(part).get(part.detail, []), start=part.first)
        while some := list(islice(values, FRAME_ROWS)):
            rows = {number: row_from(value, f"{part.name}:{number}") for number, value in some}
            yield from (row for row in rows.values() if isinstance(row, Problem))
            yield frame_of({number: row for number, row in rows.items() if not isinstance(row, Problem)})


def tables_in(document: Any, label: str) -> dict[str, list[Any]]:
    """The document's arrays of rows by key, from the highest level that has any. Nested keys are joined by dots."""
    if isinstance(document, list):
        return {_WHOLE: _by_position(document)}
    if not isinstance(document, dict):
        return {}
    if rows := _data_frame_rows(document):
        return {_WHOLE: rows}
    if isinstance(document.get(label), str | int | float):  # One record, whose arrays are its own columns.
        return {_WHOLE: [document]}
    level = document
    while level:
        if tables := {key: value for key, value in level.items() if _holds_rows(value)}:
            return tables
        if level is document and all(map(_holds_arrays, level.values())):
            return {key: _by_position(value) for key, value in level.items()}
        objects = {key: value for key, value in level.items() if isinstance(value, dict)}
        level = {f"{key}.{inner}": value for key, outer in objects.items() for inner, value in outer.items()}
    return {}


def _holds_rows(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(row, dict) for row in value[:10])


def _holds_arrays(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(row, list) and row for row in value[:10])


def _by_position(rows: list[Any]) -> list[Any]:
    """Arrays as objects, with the names of a table that has no header. One of another length stays, and is a reject."""
    if not _holds_arrays(rows):
        return rows
    names = [
        f"column_{at}" for at in range(Counter(len(row) for row in rows if isinstance(row, list)).most_common(1)[0][0])
    ]
    return [
        dict(zip(names, row, strict=True)) if isinstance(row, list) and len(row) == len(names) else row for row in rows
    ]


def _data_frame_rows(document: dict[str, Any]) -> list[Any]:
    """The rows of pandas' layouts `split`, `index` and `columns`, without the index."""
    names, data = document.get("columns"), document.get("data")
    if isinstance(names, list) and isinstance(data, list) and data and isinstance(data[0], list):
        names = [str(name) for name in names]
        fit = (isinstance(row, list) and len(row) == len(set(names)) == len(names) for row in data)
        return [dict(zip(names, row, strict=True)) if fits else row for row, fits in zip(data, fit, strict=True)]
    if not document or not all(isinstance(inner, dict) for inner in document.values()):
        return []
    index = list(next(iter(document.values())))
    if all(map(str.isdecimal, index)) and all(list(inner) == index for inner in document.values()):
        return [{name: column[at] for name, column in document.items()} for at in index]
    return list(document.values()) if all(map(str.isdecimal, document)) else []
