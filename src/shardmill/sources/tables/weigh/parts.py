"""Weigh every cell of a table's parts, on the workers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.records.arrays import offsets_of
from shardmill.schema.names import is_named_as_id
from shardmill.schema.reading import Column
from shardmill.schema.splits import ALL_SPLITS
from shardmill.sources.base import Problem
from shardmill.sources.columns.arrow_types import is_text
from shardmill.sources.columns.chooser import null_words, settings_of
from shardmill.sources.columns.evidence import (
    VERBATIM,
    Evidence,
    among,
    combined,
    parse_plain,
    weigh_text,
    weigh_typed,
    with_ids,
)
from shardmill.sources.columns.numbers import EITHER_WAY
from shardmill.sources.parts import Part
from shardmill.sources.surveyor import JointLook, Surveyor
from shardmill.sources.tables.bundles import Bundle, bundled, frames_by_part
from shardmill.sources.tables.frames import TableFormat

_NUMBERS = {"int64": pa.int64(), "float": pa.float64(), "float64": pa.float64()}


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
            merged = bundle.merged()
            for name, cells in merged.columns.items():
                shared = self._shared(name, cells, merged.numbers.get(name), bundle)
                for at, frame, found in zip(bundle.parts, bundle.frames, shared, strict=True):
                    pieces[at].setdefault(name, []).append(found or self._weigh(name, frame.columns[name]))
                    if name in frame.declared:
                        pieces[at][name].append(frame.declared[name])
        return [{name: combined(some) for name, some in columns.items()} for columns in pieces]

    def parsed(self, column: Column, cells: pa.Array) -> pa.Array | None:
        """The cells as numbers, if those serve both to weigh them and to store them in that column."""
        kind = _NUMBERS.get(column.feature.described)
        if not (kind and self._is_spelled(column.name, cells) and column.nulls == self._nulls(column.name)):
            return None
        values = parse_plain(cells, column.nulls) if column.checked and column.style == "point" else None
        return values if values is not None and values.type == kind else None

    def _shared(self, name: str, cells: pa.Array, parsed: pa.Array | None, bundle: Bundle) -> list[Evidence | None]:
        """For each frame, the evidence that it shares with others, or None if it must be weighed alone."""
        whole, filled = self._weigh(name, cells, parsed), self._filled(name, cells, bundle)
        kinds = np.zeros(len(filled), int)
        if len(filled) > 1 and self._is_spelled(name, cells) and "int64/point" not in (whole.fits or ()):
            kinds = _kinds_of_marks(cells, bundle)
        by_kind = {kinds[0]: whole}
        if kinds.min() < kinds.max():
            by_kind = {
                kind: self._weigh(name, cells.filter(np.repeat(kinds == kind, bundle.lengths))) for kind in set(kinds)
            }
        return [by_kind[kind] if has else None for kind, has in zip(kinds, filled, strict=True)]

    def _is_spelled(self, name: str, cells: pa.Array) -> bool:
        return self.format.untyped and is_text(cells.type) and name not in self.format.verbatim

    def _filled(self, name: str, cells: pa.Array, bundle: Bundle) -> list[bool]:
        """Which frames surely have a value. One that has none must say so: its file may be the unlabelled one."""
        if len(bundle.frames) == 1:
            return [True]
        if self._is_spelled(name, cells):
            filled = pc.invert(among(cells, ["", *self._nulls(name)]))
        elif pa.types.is_nested(cells.type):
            return [False] * len(bundle.frames)
        else:
            filled = cells.is_valid()
        return list(_in_any_row(filled, bundle))

    def _weigh(self, name: str, cells: pa.Array, parsed: pa.Array | None = None) -> Evidence:
        if name in self.format.verbatim:
            return VERBATIM
        given = self.format.settings.types.get(name)
        if self._is_spelled(name, cells):
            found = weigh_text(cells, self._nulls(name), given, parsed)
        else:
            found = weigh_typed(cells, self.format.text_dates, given)
        return with_ids(found, cells) if is_named_as_id(name) else found

    def _nulls(self, name: str) -> tuple[str, ...]:
        return null_words(settings_of(name, self.format.spellings, self.format.settings))


def _in_any_row(mask: pa.Array, bundle: Bundle) -> np.ndarray:
    starts = offsets_of(np.array(bundle.lengths))[:-1]
    return np.logical_or.reduceat(mask.fill_null(False).to_numpy(zero_copy_only=False), starts)


def _kinds_of_marks(cells: pa.Array, bundle: Bundle) -> np.ndarray:
    """A number for each frame, equal for those that spell their numbers alike. The mark belongs to the file."""
    points, commas = (pc.match_substring(cells, mark) for mark in ".,")
    plain = pc.and_not(pc.or_(points, commas), pc.match_substring_regex(cells, EITHER_WAY))
    return np.packbits([_in_any_row(mask, bundle) for mask in (points, commas, plain)], axis=0)[0]


class PartEvidence(NamedTuple):
    """A part and the evidence of its columns. `file` is its file's name, with the split if the file holds several."""

    part: Part
    file: str
    columns: dict[str, Evidence]


def weigh_parts(
    format: TableFormat, parts: Sequence[Part], surveyor: Surveyor
) -> tuple[list[PartEvidence], list[Problem]]:
    """The parts that can be read, and the problems of the others."""
    meanwhile: dict[str, Evidence] | None = {} if format.reads_files and not format.settings.transform else None
    answers = surveyor.examine("Infer types", TypeInference(format), dict[str, Evidence], parts, meanwhile)
    splits = Counter(path for path, _ in {(part.path, part.split) for part in parts})
    sound = [
        PartEvidence(part, f"{part.name} ({ALL_SPLITS[part.split]})" if splits[part.path] > 1 else part.name, found)
        for part, found in zip(parts, answers, strict=True)
        if not isinstance(found, Problem)
    ]
    return sound, [found for found in answers if isinstance(found, Problem)]


def evidence_of(weighed: Sequence[PartEvidence]) -> dict[str, Evidence]:
    """The evidence of each column over all these parts, in the order in which the columns first appear."""
    pieces: dict[str, list[Evidence]] = {}
    for one in weighed:
        for name, found in one.columns.items():
            pieces.setdefault(name, []).append(found)
    return {name: combined(some) for name, some in pieces.items()}


def by_file(weighed: Sequence[PartEvidence]) -> dict[str, dict[str, Evidence]]:
    """The evidence of each file that has any column."""
    files: dict[str, list[PartEvidence]] = {}
    for one in weighed:
        if one.columns:
            files.setdefault(one.file, []).append(one)
    return {name: evidence_of(some) if len(some) > 1 else some[0].columns for name, some in files.items()}
