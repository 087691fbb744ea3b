"""A model's answers for one input, and their two shapes: nested as in JSON, and flat as in a table."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from shardmill.reports.sections import cell_text, shortened
from shardmill.schema.names import unused_name
from shardmill.schema.notice import Notice
from shardmill.targets.base import TrainableTarget
from shardmill.watch.summaries import Work

Prediction = dict[str, Any]
"""An item's `source`, the target's answer for it, and perhaps its `id`, stored `label` and `reasons`."""

_CELLS_AT_ONCE = 250_000
_BYTES_AT_ONCE = 32 << 20


@dataclass(frozen=True)
class Columns:
    """The columns of a table of predictions. The answer comes first, and the optional columns last."""

    target: TrainableTarget
    id_name: str | None
    labelled: bool
    probabilities: bool
    explained: bool = False

    def rows(self, predictions: Iterable[Prediction]) -> Iterator[dict[str, Any]]:
        """A row for each prediction, or for each of its boxes."""
        names: list[str] = []
        for found in predictions:
            answer = {key: value for key, value in found.items() if key not in ("source", "id", "label", "reasons")}
            more = [found.get("id")] * bool(self.id_name) + [found.get("label")] * self.labelled
            more += [", ".join(map(_as_text, found["reasons"]))] if self.explained else []
            more += [answer["probabilities"][name] for name in self.target.classes if self.probabilities]
            for row in self.target.rows(answer):
                names = names or self._added_to(["source", *row])
                yield {"source": found["source"], **row, **dict(zip(names, more, strict=True))}

    def tables(self, predictions: Iterable[Prediction]) -> Iterator[pa.Table]:
        """The rows, some thousands at a time, all with one schema."""
        rows, schema, size = self.rows(predictions), None, 1
        while some := list(islice(rows, size)):
            schema = schema or self._schema(some[0])
            table = pa.Table.from_pylist(some, schema)
            size = max(1, min(_CELLS_AT_ONCE // len(schema), _BYTES_AT_ONCE * len(table) // table.nbytes))
            yield table

    def _added_to(self, own: list[str]) -> list[str]:
        """A class called `source` gets the column `source_2`."""
        wanted = [*filter(None, [self.id_name]), *["label"] * self.labelled, *["reasons"] * self.explained]
        names = dict.fromkeys(own)
        for name in [*wanted, *(self.target.classes if self.probabilities else ())]:
            names[unused_name(name, names) if name in names else name] = None
        return list(names)[len(own) :]

    def _schema(self, row: dict[str, Any]) -> pa.Schema:
        """The first row tells each type, except where its cell may be empty."""
        told = self.target.column_types
        return pa.schema(
            (name, told.get(name) or (pa.string() if cell is None else pa.scalar(cell).type))
            for name, cell in row.items()
        )


def _as_text(reason: dict[str, Any]) -> str:
    """As in `island=Dream (+0.31)`."""
    value = "" if reason["value"] is None else f"={shortened(str(reason['value']), 40)}"
    return f"{reason['column']}{value} ({'+' * (reason['effect'] >= 0)}{cell_text(reason['effect'])})"


@dataclass(frozen=True)
class Answers:
    """What a run said about an input. `file` has its `count` predictions as lines of JSON, in the input's order."""

    run: str
    file: Path
    count: int
    columns: Columns
    rejected: tuple[dict[str, str], ...]
    warnings: tuple[Notice, ...]
    work: Work
    tag_separator: str | None

    def __iter__(self) -> Iterator[Prediction]:
        with self.file.open() as lines:
            yield from map(json.loads, lines)

    @cached_property
    def summary(self) -> dict[str, Any]:
        """All but the predictions, as JSON has it."""
        return summary_of(self.run, self.columns, self.rejected, self.warnings, self.count)


def summary_of(
    run: str, columns: Columns, rejected: Iterable[dict[str, str]], warnings: Iterable[Notice], count: int
) -> dict[str, Any]:
    """What `predict --json` prints besides the predictions."""
    return {
        "run": run,
        "classes": list(columns.target.classes),
        "rejected": list(rejected),
        "warnings": [notice.model_dump() for notice in warnings],
        "count": count,
    }
