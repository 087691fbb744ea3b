"""Find the tags of a table whose rows are the records."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from shardmill.sources.base import Problem
from shardmill.sources.columns.evidence import Evidence
from shardmill.sources.columns.tags import TagColumns, find_tags, holds_names_or_ids
from shardmill.sources.parts import Part
from shardmill.sources.surveyor import Surveyor
from shardmill.sources.tables.frames import Frame, TableFormat


@dataclass(frozen=True)
class _FindTagSigns:
    """Looks through one part's tags, on a worker."""

    format: TableFormat
    tags: TagColumns

    def __call__(self, part: Part) -> list[str]:
        frames = (frame for frame in self.format.frames(part) if isinstance(frame, Frame))
        return sorted({sign for frame in frames for sign in self.tags.signs_in(frame.columns, len(frame.positions))})


def table_tags(
    format: TableFormat, parts: Sequence[Part], evidence: Mapping[str, Evidence], surveyor: Surveyor, where: str
) -> TagColumns | None:
    """The table's columns of tags, if the settings ask for tags."""

    def signs(tags: TagColumns) -> set[str]:
        found = surveyor.examine("Find the tags", _FindTagSigns(format, tags), list[str], parts)
        return {sign for some in found if not isinstance(some, Problem) for sign in some}

    lists = {name: holds_names_or_ids(found) for name, found in evidence.items() if found.repeated}
    return find_tags(list(evidence), lists, signs, surveyor, where, format.lists_label)


def without_tags(evidence: Mapping[str, Evidence], tags: TagColumns | None) -> dict[str, Evidence]:
    """The other columns. Tags such as 1,2 must have no say in how those are read."""
    return {name: found for name, found in evidence.items() if not tags or name not in tags.names}
