"""Weigh every cell of a table's parts, on the workers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.records.arrays import offsets_of
from shardmill.schema.splits import ALL_SPLITS
from shardmill.sources.base import Problem
from shardmill.sources.columns.chooser import null_words, settings_of
from shardmill.sources.columns.evidence import VERBATIM, Evidence, among, combined, weigh_text, weigh_typed
from shardmill.sources.parts import Part
from shardmill.sources.read.tables.bundles import Bundle, bundled, frames_by_part
from shardmill.sources.read.tables.frames import TableFormat
from shardmill.sources.surveyor import JointLook, Surveyor


@dataclass(frozen=True)
class TypeInference(JointLook):
    """A job that gives the evidence of each column of one part."""

    format: TableFormat

    def __call__(self, part: Part) -> dict[str, Evidence]:
        return self.together([part])[0]

    def together(self, parts: Sequence[Part]) -> list[dict[str, Evidence]]:
        """Small parts with the same columns are weighed as if they were one file, and share what that shows."""
        pieces: list[dict[str, list[Evidence]]] = [{} for _ in parts]
        by_part = enumerate(frames_by_part(self.format, parts))
        for bundle in bundled((at, frame) for at, frames in by_part for frame in frames):
            if not isinstance(bundle, Bundle):
                continue
            for name, cells in bundle.merged().columns.items():
                shared = VERBATIM if name in self.format.verbatim else self._weigh(name, cells)
                for at, frame, filled in zip(
                    bundle.parts, bundle.frames, self._filled(name, cells, bundle), strict=True
                ):
                    pieces[at].setdefault(name, []).append(shared if filled else self._weigh(name, frame.columns[name]))
                    if name in frame.declared:
                        pieces[at][name].append(frame.declared[name])
        return [{name: combined(some) for name, some in columns.items()} for columns in pieces]

    def _filled(self, name: str, cells: pa.Array, bundle: Bundle) -> list[bool]:
        """Which frames surely have a value. One that has none must say so: its file may be the unlabelled one."""
        if len(bundle.frames) == 1:
            return [True]
        if self.format.untyped:
            filled = pc.invert(among(cells, ["", *self._nulls(name)]))
        elif pa.types.is_nested(cells.type):
            return [False] * len(bundle.frames)
        else:
            filled = cells.is_valid()
        starts = offsets_of(np.array(bundle.lengths))[:-1]
        return list(np.logical_or.reduceat(filled.to_numpy(zero_copy_only=False), starts))

    def _weigh(self, name: str, cells: pa.Array) -> Evidence:
        if self.format.untyped:
            return weigh_text(cells, self._nulls(name))
        return weigh_typed(cells, self.format.text_dates)

    def _nulls(self, name: str) -> tuple[str, ...]:
        return null_words(settings_of(name, self.format.spellings, self.format.settings))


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
