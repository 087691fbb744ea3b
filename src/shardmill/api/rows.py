"""Read the rows of several requests at once, so that no row decides how another is read.

Rows have one *shape* if they have the same columns, with cells of the same types. The rows of a shape become one
table, whichever requests they came in. If that is not plain, each request's part of it goes through the readers.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

import pyarrow as pa

from shardmill.api import limits
from shardmill.errors import ConfigError, DataError
from shardmill.inference.in_memory import PlainRows, column_of, listing_of_table
from shardmill.inference.items import InputItems, Needs
from shardmill.modalities.registry import modality_of
from shardmill.schema.names import is_named_as_id, plain
from shardmill.sources.base import Problem
from shardmill.sources.files.listing import Listing
from shardmill.sources.tables.formats.json_lines import flattened

NAME = "rows"
Row = dict[str, Any]
Found = InputItems | Problem
Shape = tuple[tuple[str, object], ...]

_KINDS: dict[str, object] = {"string": str, "timestamp": str, "bool": bool}
_TWO_WAYS = re.compile(r"\d[,/]\d|^\s*\d\d?[-. ]\d\d?[-. ]\d")
"""A number such as 1,234 or a date such as 01.02.2024, over which the readers may refuse a whole table."""


class _Placed(NamedTuple):
    request: int
    source: str
    cells: list[Any]


def place_of(source: str) -> int:
    """A row's number in its request, from 1."""
    return int(source.rpartition(":")[2])


class RowReader:
    """A reader of JSON rows for one model. `read` takes a table that is not plain through a source's readers."""

    def __init__(self, needs: Needs) -> None:
        self._needs, self._plain = needs, PlainRows(needs)
        self._usual_kinds = {one.name: _KINDS.get(one.feature.type, float) for one in self._plain.columns}
        self._texts = {one.name for one in needs.card.reading.columns if one.feature.type == "string"}
        self._texts |= {one.name for one in self._plain.columns if one.feature.type == "string"}
        self._keys_among = lru_cache(maxsize=64)(self._find_keys)

    def items(
        self, requests: Mapping[int, Sequence[Row]], read: Callable[[int, Listing], Iterator[Found]]
    ) -> Iterator[tuple[int, Found]]:
        """The items and the rejects, each with the number of its request."""
        shapes: dict[Shape, list[_Placed]] = defaultdict(list)
        for request, rows in requests.items():
            yield from ((request, problem) for problem in self._sort_into(shapes, request, rows))
        for shape, placed in shapes.items():
            items, start = self._plain.items(_table(shape, placed), [one.source for one in placed]), 0
            for request, group in groupby(placed, lambda one: one.request):
                own = list(group)
                found = [items[start : start + len(own)]] if items else _by_readers(shape, own, read)
                yield from ((request, one) for one in found)
                start += len(own)

    def _sort_into(self, shapes: dict[Shape, list[_Placed]], request: int, rows: Sequence[Row]) -> Iterator[Problem]:
        """Add a request's rows to `shapes`, and yield a problem for each that cannot be added.

        An empty cell has the type that the request's column has, so that it makes no shape of its own.
        """
        rows = [dict(flattened(row)) if dict in map(type, row.values()) else row for row in rows]
        first = {key: cell for row in reversed(rows) for key, cell in row.items() if cell is not None}
        own: set[Shape] = set()
        for place, row in enumerate(rows, 1):
            source, keys = f"{NAME}:{place}", self._keys_among(tuple(row))
            if isinstance(keys, str):
                yield Problem(source, keys)
                continue
            cells = ((name, first.get(key) if row[key] is None else row[key]) for name, key in keys.items())
            shape = tuple((name, self._kind_of(name, cell)) for name, cell in cells)
            if shape in own or len(own) < limits.SHAPES_OF_ROWS:
                own.add(shape)
                shapes[shape].append(_Placed(request, source, [row[key] for key in keys.values()]))
            else:
                yield Problem(source, f"its columns or their types are unlike those of {len(own)} kinds of rows before")

    def _kind_of(self, name: str, cell: Any) -> object:
        if cell is None:
            return self._usual_kinds.get(name)
        if type(cell) is int and name not in self._usual_kinds and is_named_as_id(name):
            return int  # Among decimals, it would come back as 1.0.
        if type(cell) is str and name not in self._texts and _TWO_WAYS.search(cell):
            return _TWO_WAYS
        return (list, len(cell)) if type(cell) is list else float if type(cell) is int else type(cell)

    def _find_keys(self, keys: tuple[str, ...]) -> dict[str, str] | str:
        """Which of a row's keys holds each column that is needed, or else why the row is a reject."""
        by_spelling = {plain(key).casefold(): key for key in keys}
        found = {name: name if name in keys else by_spelling.get(name.casefold()) for name in self._usual_kinds}
        lacking = [name for name, key in found.items() if key is None]
        if lacking and not (keys and modality_of(self._needs.card.layout).free_text):
            return f"it lacks the column {lacking[0]}. For an empty cell, send null"
        id_name, reading = self._needs.id_among(keys), self._needs.card.reading
        if lacking or not found:
            known = {one.name.casefold() for one in (reading.transform or reading).columns}
            wanted = [key for key in keys if key == id_name or plain(key).casefold() in known]
            return {key: key for key in (wanted if reading.transform else keys)} or "it has none of the model's columns"
        return ({id_name: id_name} if id_name else {}) | {name: key for name, key in found.items() if key}


def _table(shape: Shape, placed: Sequence[_Placed]) -> pa.Table:
    columns = zip(*(one.cells for one in placed), strict=True)
    return pa.table({name: column_of(cells) for (name, _), cells in zip(shape, columns, strict=True)})


def _by_readers(
    shape: Shape, placed: Sequence[_Placed], read: Callable[[int, Listing], Iterator[Found]]
) -> list[Found]:
    def as_sent(source: str) -> str:
        return placed[place_of(source) - 1].source

    try:
        return [
            replace(one, sources=pa.array(map(as_sent, one.sources.to_pylist()), one.sources.type))
            if isinstance(one, InputItems)
            else one._replace(source=as_sent(one.source))
            for one in read(placed[0].request, listing_of_table(NAME, _table(shape, placed)))
        ]
    except (DataError, ConfigError, pa.ArrowException) as error:
        return [Problem(one.source, str(error).rstrip(".")) for one in placed]
