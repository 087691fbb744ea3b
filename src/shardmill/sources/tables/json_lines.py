"""JSON Lines: an object on each line."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from shardmill.schema.names import usable_names
from shardmill.sources import text_chunks
from shardmill.sources.base import Problem
from shardmill.sources.lines import TextLines, sound_lines
from shardmill.sources.parts import Part
from shardmill.sources.tables.frames import FileStart, Frame, TableFormat, columns_of


@dataclass(frozen=True)
class JsonLines(TableFormat):
    """Text with a JSON object on each line, each key a column."""

    named = re.compile(r"\.(jsonl|ndjson)(\.\w+)?$", re.IGNORECASE)
    text_dates = True
    fixed_columns = False

    @classmethod
    def recognises(cls, start: FileStart) -> bool:
        lines = start.lines
        if len(lines) == 1 and re.search(r"\.jsonl|\.ndjson", start.path):  # The head may end inside the first line.
            return True
        return 2 * sum(map(_is_object, lines)) >= len(lines) > 0

    def cut(self, file: Part) -> list[Part]:
        return TextLines(self.folder, self.limits, self.settings.encoding).cut(file)

    def frames(self, part: Part) -> Iterator[Frame | Problem]:
        text = text_chunks.TextFile.model_validate_json(part.detail)
        for chunk in text_chunks.read_chunks(self.folder, part, text, self.limits):
            if frame := _quickly(chunk):
                yield frame
                continue
            numbers, objects = [], []
            for line in sound_lines(chunk, part, self.limits):
                found = line if isinstance(line, Problem) else _parse(line[1], f"{part.name}:{line[0]}")
                if isinstance(found, Problem):
                    yield found
                else:
                    numbers.append(line[0])
                    objects.append(found)
            keys = list(dict.fromkeys(key for row in objects for key in row))
            columns = [column_from([row.get(key) for row in objects]) for key in keys]
            yield Frame(dict(zip(usable_names(keys), columns, strict=True)), np.array(numbers, int))


def _is_object(line: str) -> bool:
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


def _parse(line: bytes, source: str) -> dict[str, Any] | Problem:
    try:
        value = json.loads(line)
        json.dumps(value, ensure_ascii=False).encode()  # A lone surrogate cannot be stored.
    except (ValueError, RecursionError):
        return Problem(source, "not valid JSON")
    return dict(_flattened(value, "")) if isinstance(value, dict) else Problem(source, "not a JSON object")


def _flattened(value: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for key, inner in value.items():
        if isinstance(inner, dict):
            yield from _flattened(inner, f"{prefix}{key}.")
        else:
            yield prefix + key, inner


def column_from(values: list[Any]) -> pa.Array:
    """Values of one type keep it. Mixed ones, and integers beyond 64 bits, become text."""
    kinds = {type(value) for value in values} - {type(None)}
    try:
        if len(kinds) <= 1 or kinds == {int, float}:
            return pa.array(values)
    except (pa.ArrowException, OverflowError):
        pass
    texts = [v if v is None or isinstance(v, str) else json.dumps(v, ensure_ascii=False) for v in values]
    return pa.array(texts, pa.large_string())
