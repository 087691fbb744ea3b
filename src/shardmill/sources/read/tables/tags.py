"""Find the tags of a table whose rows are the records."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from shardmill.sources.base import Problem
from shardmill.sources.columns.evidence import Evidence
from shardmill.sources.columns.tags import TagColumns, find_tags, holds_names_or_ids, separators_in
from shardmill.sources.parts import Part
from shardmill.sources.read.tables.file_shapes import Files
from shardmill.sources.read.tables.frames import Frame, TableFormat
from shardmill.sources.surveyor import Surveyor


@dataclass(frozen=True)
class _Separators:
    """Looks through one part's cells of a column, on a worker."""

    format: TableFormat
    column: str

    def __call__(self, part: Part) -> list[str]:
        frames = (frame for frame in self.format.frames(part) if isinstance(frame, Frame))
        columns = (frame.columns[self.column] for frame in frames if self.column in frame.columns)
        return sorted({mark for cells in columns for mark in separators_in(cells)})


def table_tags(
    format: TableFormat, parts: Sequence[Part], evidence: Mapping[str, Evidence], surveyor: Surveyor, where: str
) -> TagColumns | None:
    """The table's columns of tags, if the settings ask for tags."""

    def separators(column: str) -> set[str]:
        found = surveyor.examine("Find the tags", _Separators(format, column), list[str], parts)
        return {mark for marks in found if not isinstance(marks, Problem) for mark in marks}

    lists = {name: holds_names_or_ids(found) for name, found in evidence.items() if found.repeated}
    return find_tags(list(evidence), lists, separators, surveyor, where)


def without_tags(evidence: Mapping[str, Evidence], tags: TagColumns | None) -> dict[str, Evidence]:
    """The other columns. Tags such as 1,2 must have no say in how those are read."""
    return {name: found for name, found in evidence.items() if not tags or name not in tags.names}


def untagged_files(files: Files, tags: TagColumns) -> list[str]:
    """Those that have rows, and no value in any column of tags, as long as some other file has one."""
    filled = {
        file: {name for name, found in columns.items() if found.fits is not None} for file, columns in files.items()
    }
    untagged = [file for file, names in filled.items() if names and names.isdisjoint(tags.names)]
    return untagged if len(untagged) < sum(map(bool, filled.values())) else []
