"""What a worker is told of a record besides its main file: its columns, its further files and its annotations."""

import base64
import json
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardmill.records.encode import encode_features
from shardmill.schema.reading import Column
from shardmill.schema.splits import UNLABELLED
from shardmill.sources.columns.texts import as_texts
from shardmill.sources.files.paths import class_name
from shardmill.sources.joining.file_labels import FileLabels, JoinedColumns
from shardmill.sources.media.whole_files import JoinedDetail
from shardmill.sources.parts import Parts
from shardmill.sources.read.rows import EntryRows


@dataclass(frozen=True)
class DetailMaker:
    """Makes the `JoinedDetail` of some records on demand, since those of all would fill the planner's memory."""

    columns: JoinedColumns
    stored: tuple[Column, ...]
    key: str | None
    times: np.ndarray | None
    further: tuple[tuple[EntryRows, np.ndarray], ...]
    labels: FileLabels
    splits: np.ndarray

    def of(self, records: np.ndarray) -> pa.Array:
        """Each record's `JoinedDetail`, as JSON."""
        nothing = [None] * len(records)
        features = self._features(records) if self.stored else [""] * len(records)
        keys = self._keys(self.key, records) if self.key else nothing
        times = nothing if self.times is None else [t if np.isfinite(t) else None for t in self.times[records].tolist()]
        files = [_references(rows.held.files, pick[records]) for rows, pick in self.further if rows.held]
        further = zip(*files, strict=True) if files else [()] * len(records)
        annotate = self.labels.details
        annotations = annotate(records, self.splits[records] != UNLABELLED) if annotate else nothing
        besides = map(JoinedDetail, features, keys, times, further, annotations)
        return pa.array([json.dumps(beside) for beside in besides], pa.large_string())

    def _features(self, records: np.ndarray) -> list[str]:
        values = {column.feature.name: self.columns.values(column.name, records) for column in self.stored}
        bodies = encode_features([column.feature for column in self.stored], values)
        return [base64.b64encode(body).decode() for body in bodies.to_pylist()]

    def _keys(self, column: str, records: np.ndarray) -> list[str | None]:
        return [class_name(cell) or None for cell in as_texts(self.columns.joined.column(column, records)).to_pylist()]


def _references(files: Parts, rows: np.ndarray) -> list[str | None]:
    found = iter(files.take(rows[rows >= 0]).references())
    return [next(found) if row >= 0 else None for row in rows.tolist()]
