"""Turn a table's frames into encoded rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.records.encode import encode_features
from shardmill.schema.features import Feature
from shardmill.schema.reading import Column
from shardmill.sources.base import Problem, RowReader, Rows
from shardmill.sources.parts import Part
from shardmill.sources.tables.cells import convert
from shardmill.sources.tables.frames import Frame, TableFormat
from shardmill.sources.tables.image_rows import ImageColumns
from shardmill.sources.tables.user_class import UserClass

_WORDS = {"int64": "an integer", "bool": "true or false", "timestamp": "a date"}


@dataclass(frozen=True)
class TableReader(RowReader):
    """`former` is the last version's columns, if they differ."""

    format: TableFormat
    columns: tuple[Column, ...]
    label: Column | None = None
    key: str | None = None
    group: str | None = None
    images: ImageColumns | None = None
    former: tuple[Column, ...] = ()

    def body(self, columns: tuple[Column, ...]) -> tuple[Feature, ...]:
        if self.images is None:
            return tuple(column.feature for column in columns)
        return (*self.images.features, *(c.feature for c in columns if c.name not in self.images.replaced))

    def check_part(self, part: Part) -> None:
        if not isinstance(self.format, UserClass):
            super().check_part(part)

    def rows(self, part: Part) -> Iterator[Rows | Problem]:
        for frame in self.format.frames(part):
            if isinstance(frame, Problem):
                yield frame
            elif len(frame.positions):
                yield from self._rows(frame, part)

    def _rows(self, frame: Frame, part: Part) -> Iterator[Rows | Problem]:
        reasons: dict[int, str] = {}
        values = self._converted(frame, (*self.columns, *filter(None, [self.label])), reasons)
        pictures = {}
        if self.images:
            made, broken = self.images.convert(values, self.format.limits)
            pictures = dict(zip((feature.name for feature in self.images.features), made, strict=True))
            reasons |= broken

        def bodies(columns: tuple[Column, ...], values: dict[str, pa.Array]) -> pa.Array:
            named = {column.feature.name: values[column.name] for column in columns}
            return encode_features(self.body(columns), named | pictures)

        rows = Rows(
            frame.positions,
            bodies(self.columns, values),
            labels=_labels(values[self.label.name], self.label) if self.label else None,
            keys=values[self.key] if self.key else None,
            groups=values[self.group] if self.group else None,
            former_bodies=(bodies(self.former, self._converted(frame, self.former, {})),) if self.former else (),
        )
        if reasons:
            yield from (Problem(f"{part.name}:{frame.positions[at]}", reasons[at]) for at in sorted(reasons))
            keep = np.setdiff1d(np.arange(len(frame.positions)), list(reasons))
            rows = rows.take(keep)
        yield rows

    def _converted(self, frame: Frame, columns: tuple[Column, ...], reasons: dict[int, str]) -> dict[str, pa.Array]:
        values = {}
        for column in columns:
            cells = frame.columns.get(column.name, pa.nulls(len(frame.positions), pa.large_string()))
            values[column.name], misfits = convert(cells, column, self.format.untyped)
            expected = _WORDS.get(column.feature.type, "a number")
            for at in misfits.tolist():
                reasons.setdefault(at, f"{column.name} is not {expected}: {str(cells[at].as_py())[:40]!r}")
        return values


def _labels(values: pa.Array, column: Column) -> pa.Array:
    if column.feature.type == "bool":
        return values.cast(pa.bool_()).cast(pa.string())
    if column.feature.type == "timestamp":
        return pc.replace_substring_regex(values.cast(pa.timestamp("us")).cast(pa.string()), r"( 00:00:00)?\.0+$", "")
    if column.feature.type == "bytes":
        return pa.array(
            [value and value.decode(errors="backslashreplace") for value in values.to_pylist()], pa.string()
        )
    return values
