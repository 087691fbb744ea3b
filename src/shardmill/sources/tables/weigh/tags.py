"""Find the tags of a table whose rows are the records."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shardmill.errors import ConfigError
from shardmill.records.arrays import list_lengths
from shardmill.sources.base import Problem
from shardmill.sources.columns.arrow_types import is_list, simplified
from shardmill.sources.columns.evidence import Evidence
from shardmill.sources.columns.tags import TASK, TagColumns, find_tags, holds_names_or_ids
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


@dataclass(frozen=True)
class _FindOtherLengths:
    """Names those columns of lists that in some row are not as long as its list of labels, on a worker."""

    format: TableFormat
    label: str
    others: tuple[str, ...]

    def __call__(self, part: Part) -> list[str]:
        found = set[str]()
        for frame in self.format.frames(part):
            if isinstance(frame, Frame) and self.label in frame.columns:
                cells = {
                    name: simplified(frame.columns[name])
                    for name in (self.label, *self.others)
                    if name in frame.columns
                }
                lengths = {name: list_lengths(one) for name, one in cells.items() if is_list(one.type)}
                own = lengths.get(self.label, np.zeros(1, int))
                found |= {name for name in self.others if ((lengths.get(name, 0) != own) & (own > 0)).any()}
        return sorted(found)


def table_tags(
    format: TableFormat, parts: Sequence[Part], evidence: Mapping[str, Evidence], surveyor: Surveyor, where: str
) -> TagColumns | None:
    """The table's columns of tags, if the settings ask for tags."""

    def signs(tags: TagColumns) -> set[str]:
        found = surveyor.examine("Find the tags", _FindTagSigns(format, tags), list[str], parts)
        return {sign for some in found if not isinstance(some, Problem) for sign in some}

    lists = {name: holds_names_or_ids(found) for name, found in evidence.items() if found.repeated}
    tags = find_tags(list(evidence), lists, signs, surveyor, where, format.lists_label)
    if tags and tags.style == "list" and not tags.one_tag and evidence[tags.label].fits:
        others = tuple(name for name in lists if name != tags.label)
        _refuse_sequences(_FindOtherLengths(format, tags.label, others), parts, surveyor, where)
    return tags


def _refuse_sequences(finder: _FindOtherLengths, parts: Sequence[Part], surveyor: Surveyor, where: str) -> None:
    """A label for each word, as in named entities, would pass for tags, and the model would answer another question."""
    is_settled = surveyor.config.source.task == TASK or surveyor.earlier_reading.label == finder.label
    if is_settled or not finder.others:
        return
    found = surveyor.examine("Compare the lists", finder, list[str], parts)
    unlike = {name for some in found if not isinstance(some, Problem) for name in some}
    if paired := [name for name in finder.others if name not in unlike]:
        raise ConfigError(
            f"In {where}, {finder.label} has a label for each item of {paired[0]}, and Shardmill learns no sequences "
            f'of labels. To learn only which labels a row has, set source.task="{TASK}".'
        )


def without_tags(evidence: Mapping[str, Evidence], tags: TagColumns | None) -> dict[str, Evidence]:
    """The other columns. Tags such as 1,2 must have no say in how those are read."""
    return {name: found for name, found in evidence.items() if not tags or name not in tags.names}
