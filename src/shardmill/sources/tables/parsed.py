"""Parse some parts of a table once, both to weigh their cells and to encode their rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from shardmill.schema.reading import Column
from shardmill.sources.base import Problem
from shardmill.sources.columns.evidence import Evidence
from shardmill.sources.parts import Part
from shardmill.sources.surveyor import look_at_each
from shardmill.sources.tables.encode.reader import TableReader
from shardmill.sources.tables.frames import Frame, WrappedFormat
from shardmill.sources.tables.weigh.parts import TypeInference

Findings = list[dict[str, Evidence] | Problem]


@dataclass(frozen=True)
class _KeptFrames(WrappedFormat):
    """A format that keeps the frames of the parts that it has read, with the numbers of these `columns`."""

    columns: tuple[Column, ...]
    kept: dict[Part, list[Frame | Problem]]

    def frames(self, part: Part) -> Iterator[Frame | Problem]:
        if (key := place_of(part)) not in self.kept:
            self.kept[key] = [one if isinstance(one, Problem) else self._parsed(one) for one in self.inner.frames(part)]
        return iter(self.kept[key])

    def _parsed(self, frame: Frame) -> Frame:
        parse, cells = TypeInference(self.inner).parsed, frame.columns
        found = {one.name: parse(one, cells[one.name]) for one in self.columns if one.name in cells}
        return frame._replace(numbers={name: values for name, values in found.items() if values is not None})


def place_of(part: Part) -> Part:
    """A part without the split and the group that a survey gives it."""
    return part._replace(split=0, group=None)


def weigh_and_keep(reader: TableReader, parts: Sequence[Part]) -> tuple[Findings, TableReader | None]:
    """The parts' evidence, and a reader that has their frames. There is none if a cell does not fit its column."""
    columns = reader.read_columns
    format = _KeptFrames.around(reader.format, columns=columns, kept={})
    findings = look_at_each(TypeInference(format), parts)
    fit = all(not isinstance(found, Problem) and all(_fits(column, found) for column in columns) for found in findings)
    return findings, replace(reader, format=format) if fit else None


def _fits(column: Column, evidence: Mapping[str, Evidence]) -> bool:
    fits, kind = evidence.get(column.name, Evidence()).fits, column.feature.type
    return not column.checked or fits is None or kind in fits or f"{kind}/{column.style}" in fits
