"""Weigh every cell of a table's parts, on the workers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from shardmill.schema.splits import ALL_SPLITS
from shardmill.sources.base import Problem, Surveyor
from shardmill.sources.parts import Part
from shardmill.sources.tables.columns import null_words
from shardmill.sources.tables.evidence import Evidence, combined, weigh_text, weigh_typed
from shardmill.sources.tables.frames import TableFormat


@dataclass(frozen=True)
class TypeInference:
    """A job that gives the evidence of each column of one part."""

    format: TableFormat

    def __call__(self, part: Part) -> dict[str, Evidence]:
        pieces: dict[str, list[Evidence]] = {}
        for frame in self.format.frames(part):
            if isinstance(frame, Problem):
                continue
            for name, cells in frame.columns.items():
                pieces.setdefault(name, []).append(self._weigh(cells))
                if name in frame.declared:
                    pieces[name].append(frame.declared[name])
        return {name: combined(some) for name, some in pieces.items()}

    def _weigh(self, cells: pa.Array) -> Evidence:
        if self.format.untyped:
            return weigh_text(cells, null_words(self.format.settings))
        return weigh_typed(cells, self.format.text_dates)


class Weighed(NamedTuple):
    """A part and the evidence of its columns. `file` is its file's name, with the split if the file holds several."""

    part: Part
    file: str
    columns: dict[str, Evidence]


def weigh_parts(format: TableFormat, parts: Sequence[Part], surveyor: Surveyor) -> tuple[list[Weighed], list[Problem]]:
    """The parts that can be read, and the problems of the others."""
    answers = surveyor.examine("Infer types", TypeInference(format), dict[str, Evidence], parts)
    splits = Counter(path for path, _ in {(part.path, part.split) for part in parts})
    sound = [
        Weighed(part, f"{part.name} ({ALL_SPLITS[part.split]})" if splits[part.path] > 1 else part.name, found)
        for part, found in zip(parts, answers, strict=True)
        if not isinstance(found, Problem)
    ]
    return sound, [found for found in answers if isinstance(found, Problem)]


def evidence_of(weighed: Sequence[Weighed]) -> dict[str, Evidence]:
    """The evidence of each column over all these parts, in the order in which the columns first appear."""
    pieces: dict[str, list[Evidence]] = {}
    for one in weighed:
        for name, found in one.columns.items():
            pieces.setdefault(name, []).append(found)
    return {name: combined(some) for name, some in pieces.items()}


def by_file(weighed: Sequence[Weighed]) -> dict[str, dict[str, Evidence]]:
    """The evidence of each file that has any column."""
    files: dict[str, list[Weighed]] = {}
    for one in weighed:
        if one.columns:
            files.setdefault(one.file, []).append(one)
    return {name: evidence_of(some) if len(some) > 1 else some[0].columns for name, some in files.items()}
