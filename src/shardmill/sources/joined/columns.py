"""The columns beside the files: typed as a table's are, and encoded as the features that follow a file's own."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from shardmill.records.encode import encode_features
from shardmill.schema.features import Layout
from shardmill.schema.names import unused_name
from shardmill.schema.reading import Column
from shardmill.sources.base import Surveyor
from shardmill.sources.columns.cells import convert
from shardmill.sources.columns.chooser import ColumnChooser, null_words
from shardmill.sources.columns.evidence import Evidence, weigh_text, weigh_typed
from shardmill.sources.columns.schemas import without_clashes
from shardmill.sources.columns.split_columns import check_split_column, check_time_column, splits_of, times_of
from shardmill.sources.joined.facts import as_texts
from shardmill.sources.joined.rows import JoinedRows
from shardmill.sources.paths import class_name


@dataclass
class TypedColumns:
    """Reads some columns of a join. `rejects` gathers the reason for each item with a cell that does not fit."""

    rows: JoinedRows
    names: Sequence[str]
    surveyor: Surveyor
    where: str
    rejects: dict[int, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._cells = {name: self._gather(name) for name in self.names}
        self.evidence = {name: self._weigh(name) for name in self.names}
        earlier = {column.name: column for column in self.surveyor.earlier_reading.columns}
        self.chooser = ColumnChooser(self.evidence, self.surveyor.config.source, earlier, self.where)
        self._chosen: dict[str, Column] = {}

    def features(self, names: Sequence[str], layout: Layout, renamed: dict[str, str]) -> tuple[Column, ...]:
        """How these columns are stored after the features of `layout`. The last version's keep their order."""
        order = {column.name: at for at, column in enumerate(self.surveyor.earlier_reading.columns)}
        own = {feature.name for feature in layout.features}
        columns = []
        for name in sorted(names, key=lambda name: order.get(name, len(order))):
            column, stored = self._column(name), renamed.get(name, name)
            if stored in own:
                stored = unused_name(stored, [*own, *names])
                self.chooser.notes.append(f"The column {name} is stored as {stored}, since its own name is taken.")
            columns.append(column.model_copy(update={"feature": column.feature.model_copy(update={"name": stored})}))
        return without_clashes(columns, self.chooser.notes)

    def encoded(self, columns: Sequence[Column]) -> list[str]:
        """Each item's features, as `Beside.features` holds them."""
        if not columns:
            return [""] * len(self.rows)
        values = {column.feature.name: self._values(column) for column in columns}
        bodies = encode_features([column.feature for column in columns], values)
        return [base64.b64encode(body).decode() for body in bodies.to_pylist()]

    def splits(self, name: str) -> np.ndarray:
        """The split that the column names for each item."""
        check_split_column(self._column(name), self.where)
        splits, unnamed = splits_of(self._values(self._column(name)), name)
        self.rejects |= unnamed
        return splits

    def times(self, name: str, optional: np.ndarray) -> list[float | None]:
        """Each item's time. One that has none is a reject, unless it is `optional` there."""
        check_time_column(self._column(name), self.where)
        times, undated = times_of(self._values(self._column(name)), name)
        self.rejects |= {at: reason for at, reason in undated.items() if not optional[at]}
        return [None if at in undated else time for at, time in enumerate(times.tolist())]

    def _gather(self, name: str) -> pa.Array:
        cells = self.rows.column(name)
        return pa.array(as_texts(cells), pa.large_string()) if self.rows.is_untyped(name) else cells

    def _weigh(self, name: str) -> Evidence:
        if self.rows.is_untyped(name):
            return weigh_text(self._cells[name], null_words(self.surveyor.config.source))
        return weigh_typed(self._cells[name], text_dates=True)

    def _column(self, name: str) -> Column:
        if name not in self._chosen:
            self._chosen[name] = self.chooser.column(name)
        return self._chosen[name]

    def _values(self, column: Column) -> pa.Array:
        cells = self._cells[column.name]
        values, misfits = convert(cells, column, self.rows.is_untyped(column.name))
        for at in misfits.tolist():
            self.rejects.setdefault(at, f"{column.name} does not fit its type: {str(cells[at].as_py())[:40]!r}")
        return values


def spelled_labels(cells: pa.Array, name: str, surveyor: Surveyor, where: str) -> list[str | None]:
    """Each label as a class's name or a number. A word such as NaN is no label, and 1,5 is a number, as in a table."""
    texts = pa.array([text.strip() for text in as_texts(cells)], pa.large_string())
    settings = surveyor.config.source.model_copy(update={"types": {}})
    evidence = weigh_text(texts, null_words(settings))
    numbers = any(fit.startswith("float") for fit in evidence.fits or ())
    if not numbers:  # Dates and the like are classes by their spelling.
        settings = settings.model_copy(update={"types": {name: "string"}})
    column = ColumnChooser({name: evidence}, settings, {}, where).column(name)
    if column.style not in ("comma", "grouped_comma", "grouped_point"):
        column = column.model_copy(update={"feature": column.feature.model_copy(update={"type": "string"})})
    return class_names(convert(texts, column, untyped=True)[0])


def class_names(cells: pa.Array) -> list[str | None]:
    """Each cell as the name of a class, or None if it is empty."""
    texts = as_texts(cells)
    names = {text: class_name(text) or None for text in set(texts)}
    return [names[text] for text in texts]
