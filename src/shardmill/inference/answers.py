"""A model's answers for one input, and their two shapes: nested as in JSON, and flat as in a table."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.reports.sections import cell_text, shortened
from shardmill.schema.names import unused_name
from shardmill.schema.notice import Notice
from shardmill.storage.local import explained
from shardmill.targets.base import TrainableTarget
from shardmill.watch.summaries import AnsweredItems

Prediction = dict[str, Any]
"""An item's `source`, the target's answer for it, and perhaps its `id`, stored `label` and `reasons`."""

_CELLS_AT_ONCE = 250_000
_BYTES_AT_ONCE = 32 << 20


class Outputs(NamedTuple):
    """What a model gave for some items, a row for each, with their sources and any ids and stored labels."""

    sources: pa.Array
    outputs: Any
    ids: pa.Array | None = None
    labels: list[str | float | None] | None = None

    def among(self, rows: np.ndarray) -> "Outputs":
        """Some of the items."""
        ids, labels = self.ids and self.ids.take(rows), self.labels and [self.labels[at] for at in rows]
        return Outputs(self.sources.take(rows), self.outputs[rows], ids, labels)


Batch = Outputs | list[Prediction]
"""Some predictions. Where a table can be made of the outputs at once, they stay as they are until they are written."""

Writer = Callable[[Iterator[pa.Table], str, Path], None]
"""Puts a run's predictions into a file."""


@dataclass(frozen=True)
class Columns:
    """The columns of a table of predictions. The answer comes first, and the optional columns last."""

    target: TrainableTarget
    id_name: str | None
    labelled: bool
    probabilities: bool
    explained: bool = False

    def predictions(self, batch: Batch) -> list[Prediction]:
        """A batch, as JSON has it."""
        if not isinstance(batch, Outputs):
            return batch
        found, classes = [], self.target.classes
        sources, ids = batch.sources.to_pylist(), batch.ids and batch.ids.to_pylist()
        for at, output in enumerate(batch.outputs):
            found.append(prediction := {"source": sources[at]} | self.target.answer(output))
            if self.probabilities:
                likeliest = np.argsort(-output, kind="stable").tolist()
                prediction["probabilities"] = {classes[of]: round(float(output[of]), 6) for of in likeliest}
            prediction |= {key: cells[at] for key, cells in (("id", ids), ("label", batch.labels)) if cells}
        return found

    def tables(self, batches: Iterable[Batch]) -> Iterator[pa.Table]:
        """The rows, some thousands at a time, all with one schema."""
        for are_outputs, some in groupby(batches, lambda batch: isinstance(batch, Outputs)):
            if are_outputs:
                yield from (self._table_of(batch) for batch in some if isinstance(batch, Outputs))
            else:
                yield from self._tables_of(chain.from_iterable(map(self.predictions, some)))

    def _table_of(self, batch: Outputs) -> pa.Table:
        own = {"source": batch.sources.cast(pa.string()), **self.target.answer_columns(batch.outputs)}
        more = [(batch.ids or pa.nulls(len(batch.sources))).cast(pa.string())] * bool(self.id_name)
        more += [pa.array(batch.labels)] if self.labelled else []
        more += map(pa.array, batch.outputs.T.astype(float).round(6)) if self.probabilities else []
        return pa.table(own | dict(zip(self._added_to(list(own)), more, strict=True)))

    def _rows(self, predictions: Iterable[Prediction]) -> Iterator[dict[str, Any]]:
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

    def _tables_of(self, predictions: Iterable[Prediction]) -> Iterator[pa.Table]:
        rows, schema, size = self._rows(predictions), None, 1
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
    """What a run said about an input. The `files` in `folder` have its `count` predictions, as pickled batches.

    If it `is_written`, the folder's `output` has them as the request's writer put them.
    """

    run: str
    folder: Path
    files: tuple[Path, ...]
    is_written: bool
    count: int
    columns: Columns
    rejected: tuple[dict[str, str], ...]
    warnings: tuple[Notice, ...]
    work: AnsweredItems
    tag_separator: str | None

    def __iter__(self) -> Iterator[Prediction]:
        return chain.from_iterable(map(self.columns.predictions, batches_in(self.files)))

    def tables(self) -> Iterator[pa.Table]:
        """The predictions as rows."""
        return self.columns.tables(batches_in(self.files))

    @cached_property
    def summary(self) -> dict[str, Any]:
        """All but the predictions, as JSON has it."""
        return summary_of(self.run, self.columns, self.rejected, self.warnings, self.count)


def batches_in(files: Iterable[Path]) -> Iterator[Batch]:
    """As they were pickled."""
    for path in files:
        with path.open("rb") as file:
            while file.peek(1):
                yield pickle.load(file)


def write_batches(batches: Iterable[Batch], path: Path) -> None:
    """One of the `files` of some `Answers`."""
    with explained("write", str(path)), path.open("wb") as file:
        for batch in batches:
            pickle.dump(batch, file)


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
