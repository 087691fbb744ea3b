"""JSON Lines: an object on each line."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from shardmill.records.arrays import spelt
from shardmill.schema.names import usable_names
from shardmill.sources.base import Problem
from shardmill.sources.columns.arrow_types import TEXT
from shardmill.sources.files import text_chunks
from shardmill.sources.parts import Part
from shardmill.sources.tables.formats.lines import TextFormat
from shardmill.sources.tables.frames import FileStart, Frame, columns_of

Row = dict[str, Any]
"""A JSON object's values by column."""

_as_json = json.JSONEncoder(ensure_ascii=False).encode


@dataclass(frozen=True)
class JsonLines(TextFormat):
    """Text with a JSON object on each line, each key a column."""

    named = re.compile(r"\.(jsonl|ndjson)(\.\w+)?$", re.IGNORECASE)
    text_dates = True
    fixed_columns = False

    @classmethod
    def recognises(cls, start: FileStart) -> bool:
        lines = start.lines
        if len(lines) == 1 and re.search(r"\.jsonl|\.ndjson", start.path):  # The head may end inside the first line.
            return True
        return 2 * sum(map(is_object, lines)) >= len(lines) > 0

    def frames(self, part: Part) -> Iterator[Frame | Problem]:
        for chunk in self.chunks(part):
            if frame := _quickly(chunk):
                yield frame
                continue
            rows: dict[int, Row] = {}
            lines, numbers, problems = text_chunks.sound_lines(chunk, part, self.limits)
            yield from problems
            for number, line in zip(numbers.tolist(), lines.to_pylist(), strict=True):
                if isinstance(row := _parse(line.encode(), f"{part.name}:{number}"), Problem):
                    yield row
                else:
                    rows[number] = row
            yield frame_of(rows)


def is_object(line: str) -> bool:
    """Whether a line is one whole JSON object."""
    try:
        return line.startswith("{") and isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


def _quickly(chunk: text_chunks.Chunk) -> Frame | None:
    """pyarrow's reading, unless it fails, rounds a large integer, or cannot be matched to line numbers."""
    data = chunk.data
    if not data or not text_chunks.is_utf8(data):
        return None

    def read(schema: pa.Schema | None) -> pa.Table:
        options = arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1)
        return arrow_json.read_json(pa.BufferReader(data), options, arrow_json.ParseOptions(explicit_schema=schema))

    try:
        table = read(None)
        if "timestamp" in str(pa.struct(table.schema)):  # Whether text is a date depends on the whole column.
            table = read(pa.schema(_without_dates(pa.struct(table.schema))))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
    columns, lines = columns_of(table), data.count(b"\n")
    if len(table) != lines or data.count(b"\n{") != lines - 1 or any(map(_may_be_rounded, columns.values())):
        return None
    return Frame(columns, np.arange(lines) + chunk.first_line)


def _without_dates(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _without_dates(field.type)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_without_dates(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _may_be_rounded(column: pa.Array) -> bool:
    while pa.types.is_list(column.type):
        column = column.flatten()
    return pa.types.is_floating(column.type) and (pc.max(pc.abs(column)).as_py() or 0) >= 2**53


def _parse(line: bytes, source: str) -> Row | Problem:
    try:
        return row_from(json.loads(line), source)
    except (ValueError, RecursionError):
        return Problem(source, "not valid JSON")


def row_from(value: Any, source: str) -> Row | Problem:
    """A JSON value as a row, with the keys of nested objects as `outer.inner`."""
    if not isinstance(value, dict):
        return Problem(source, "not a JSON object")
    try:
        return json_fields(value, "")
    except (ValueError, RecursionError):
        return Problem(source, "not valid JSON")


def frame_of(rows: dict[int, Row]) -> Frame:
    """The frame of some rows by their positions. A key that a row lacks is a null."""
    return Frame(columns_from(list(rows.values())), np.array(list(rows), int))


def flattened(value: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The keys and values of a JSON object. Those of an inner object get dotted names."""
    for key, inner in value.items():
        if isinstance(inner, dict):
            yield from flattened(inner, f"{prefix}{key}.")
        else:
            yield prefix + key, inner


def column_from(values: list[Any]) -> pa.Array:
    """Values of one type keep it. Mixed ones, and integers beyond 64 bits, become text as typed ones would."""
    kinds = {type(value) for value in values} - {type(None)}
    try:
        if len(kinds) <= 1 or kinds == {int, float}:
            return pa.array(values)
    except (pa.ArrowException, OverflowError):
        pass
    texts = pa.array([v if v is None or isinstance(v, str) else _as_json(v) for v in values], TEXT)
    return pc.coalesce(spelt(pa.array([v if isinstance(v, float) else None for v in values], pa.float64())), texts)


def json_fields(value: Any, name: str) -> dict[str, Any]:
    """An object's fields, with nested ones as `outer.inner`. Any other value is the one field `name`."""
    _as_json(value).encode()  # A lone surrogate cannot be stored, and raises a ValueError here.
    return dict(flattened(value)) if isinstance(value, dict) else {name: value}


def columns_from(rows: Sequence[dict[str, Any]]) -> dict[str, pa.Array]:
    """Rows of fields as columns, with a null where a row lacks one."""
    keys = list(dict.fromkeys(key for row in rows for key in row))
    return {
        name: column_from([row.get(key) for row in rows]) for name, key in zip(usable_names(keys), keys, strict=True)
    }
