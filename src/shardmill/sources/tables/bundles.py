"""Put the rows of many small files together. Each step costs a call for each column, however few rows there are."""

import contextlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.errors import ShardmillError
from shardmill.sources.base import Problem
from shardmill.sources.parts import Part
from shardmill.sources.tables.frames import Frame, TableFormat

_SMALL_ROWS, _MOST_ROWS = 2048, 16384
_SMALL_BYTES = 64 << 10


class Bundle(NamedTuple):
    """Frames with the same columns, each from another part. `parts` has their parts' numbers."""

    parts: list[int]
    frames: list[Frame]

    @property
    def lengths(self) -> list[int]:
        """Each frame's number of rows."""
        return [len(frame.positions) for frame in self.frames]

    def merged(self) -> Frame:
        """All the rows as one frame."""
        first = self.frames[0]
        if len(self.frames) == 1:
            return first
        columns = {name: pa.concat_arrays([frame.columns[name] for frame in self.frames]) for name in first.columns}
        return Frame(columns, np.concatenate([frame.positions for frame in self.frames]), first.declared)


def frames_by_part(format: TableFormat, parts: Sequence[Part]) -> Iterator[Iterable[Frame | Problem]]:
    """Each part's frames. Small neighbours that are written alike are parsed together, where the format can."""
    for (small, _), alike in groupby(parts, key=lambda part: (part.weight <= _SMALL_BYTES, part.detail)):
        run, frames = list(alike), None
        with contextlib.suppress(ShardmillError):  # One by one, it shows which part is at fault.
            frames = format.frames_together(run) if small and len(run) > 1 else None
        yield from ([frame] for frame in frames) if frames else map(format.frames, run)


def bundled(
    found: Iterable[tuple[int, Frame | Problem]], kind_of_part: Callable[[int], Hashable] = lambda at: None
) -> Iterator[Bundle | tuple[int, Problem]]:
    """The same frames and problems in the same order, with small neighbours bundled if their parts are of a kind."""
    held, rows, held_shape = Bundle([], []), 0, None
    for at, frame in found:
        small = isinstance(frame, Frame) and 0 < len(frame.positions) <= _SMALL_ROWS and frame.untransformed is None
        shape = (kind_of_part(at), _shape(frame)) if isinstance(frame, Frame) and small else None
        if held.frames and (shape != held_shape or at == held.parts[-1] or rows >= _MOST_ROWS):
            yield held
            held, rows = Bundle([], []), 0
        if isinstance(frame, Problem):
            yield at, frame
        elif small:
            held.parts.append(at)
            held.frames.append(frame)
            rows, held_shape = rows + len(frame.positions), shape
        else:
            yield Bundle([at], [frame])
    if held.frames:
        yield held


def _shape(frame: Frame) -> tuple[list[tuple[str, pa.DataType]], dict[str, tuple[str, ...]]]:
    classes = {name: found.classes for name, found in frame.declared.items() if found.classes}
    return [(name, cells.type) for name, cells in frame.columns.items()], classes
