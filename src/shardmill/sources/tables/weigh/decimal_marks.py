"""The decimal mark belongs to the file: one may have 5.123 where the next has 5,123, or means 5123 by it.

Where a column's files disagree, each gets a mark of its own. That column's cells are then respelled with a plain
point, so that all later steps see one spelling. A column's known range may show that a mark stands before decimals.
It never makes thousands of what would else be decimals: those may be small values, or in another unit.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.schema.features import FeatureStatistics
from shardmill.sources.base import Problem
from shardmill.sources.columns import numbers
from shardmill.sources.columns.arrow_types import is_text
from shardmill.sources.columns.chooser import check_own_marks, disputed_mark
from shardmill.sources.columns.evidence import Evidence
from shardmill.sources.parts import Part
from shardmill.sources.tables.frames import Frame, WrappedFormat

Range = tuple[float, float]
"""A small and the largest size of a column's numbers."""
Files = Mapping[str, Mapping[str, Evidence]]

_OTHER = {".": ",", ",": "."}
_MARKS = {"grouped_point": ".", "grouped_comma": ","}
_LEEWAY = 5


@dataclass(frozen=True)
class Respelled(WrappedFormat):
    """A format whose columns have a plain point in every file. For each, `commas` names the files that had a comma."""

    commas: dict[str, tuple[str, ...]]

    def frames(self, part: Part) -> Iterator[Frame | Problem]:
        for frame in self.inner.frames(part):
            if isinstance(frame, Frame):
                plain = {
                    name: _with_point(cells, "," if part.name in self.commas[name] else ".")
                    for name, cells in frame.columns.items()
                    if name in self.commas and is_text(cells.type)
                }
                frame = frame._replace(columns=frame.columns | plain)
            yield frame


def _with_point(cells: pa.Array, mark: str) -> pa.Array:
    style = "grouped_comma" if mark == "," else "grouped_point"
    return pc.if_else(numbers.spelled_as(cells, style, whole=False), numbers.with_point(cells, style), cells)


def known_range(found: FeatureStatistics) -> Range | None:
    """The range of a feature's stored numbers, if it has any."""
    if found.minimum is None or found.maximum is None or found.mean is None:
        return None
    lowest = 0 if found.minimum <= 0 <= found.maximum else min(abs(found.minimum), abs(found.maximum))
    return max(lowest, abs(found.mean) - 3 * (found.deviation or 0)), max(-found.minimum, found.maximum)


def files_with_commas(
    files: Files,
    known: Mapping[str, Range],
    setting: str | None,
    usual: Mapping[str, str | None],
    has_points: Callable[[str], bool],
    learnt_mark: Callable[[str], str | None],
) -> dict[str, tuple[str, ...]]:
    """The `commas` of `Respelled`, for the columns that one mark for all files would misread.

    `usual` is the mark that each column would get, if anything tells. `has_points` says of a file whether its format
    goes with decimal points, as one with commas between its cells does. Where the rest of the input disputes a
    column's `learnt_mark`, only its range can settle it, for that mark or for decimals.
    """
    own_marks = {
        file: _only({mark for found in columns.values() for mark in _sure(found)}) for file, columns in files.items()
    }
    commas = {}
    for name, mark in usual.items():
        found = {file: columns[name] for file, columns in files.items() if name in columns and columns[name].fits}
        if not found or any(not _marks(one) for one in found.values()):
            continue
        sure = {file: _only(_sure(one)) for file, one in found.items()}
        doubtful = {file: one.either_way for file, one in found.items() if one.either_way}
        span = known.get(name) or _range_among(found, doubtful, mark or ".")
        chosen = {file: own for file, own in sure.items() if own}
        learnt = learnt_mark(name)
        for file, one in found.items():
            check_own_marks(name, one, learnt, file)
        disputed = [file for file in doubtful if learnt and (own_marks[file] or mark or learnt) != learnt]
        for file, (written, size) in doubtful.items():
            fitting, own = _by_range(written, size, span), own_marks[file]
            own = setting or own if len(files) == 1 else own
            if file in disputed:
                if (own := _by_range(written, size, known.get(name))) not in (written, learnt):
                    raise disputed_mark(name, written, file)
            elif fitting == written and own in (None, written):
                own = written
            elif fitting == written and learnt:
                raise disputed_mark(name, written, file)
            elif not (own or setting) and written == "." and fitting != "," and has_points(file):
                if learnt == ",":
                    raise disputed_mark(name, written, file)
                own = "."
            elif not (own or setting) and learnt == "," and fitting == "." and written == ",":
                raise disputed_mark(name, written, file)
            if own := own or setting or mark or ("." if written == "." else fitting):
                chosen[file] = own
        if not doubtful.keys() <= chosen.keys():  # Nothing tells, and the user will be asked.
            continue
        differs = any(
            chosen[file] != (mark or ".") or (not mark and chosen[file] != doubtful[file][0]) for file in doubtful
        )
        if differs or disputed or len(set(chosen.values())) > 1:
            commas[name] = tuple(file for file, own in chosen.items() if own == ",")
    return commas


def _marks(found: Evidence) -> set[str]:
    """The marks under which all of a file's cells in a column are numbers."""
    return {_MARKS[style] for style in found.styles & _MARKS.keys()}


def _sure(found: Evidence) -> set[str]:
    marks = _marks(found)
    return marks if len(marks) == 1 else set()


def _only(marks: set[str]) -> str | None:
    return next(iter(marks)) if len(marks) == 1 else None


def _range_among(found: Mapping[str, Evidence], doubtful: Mapping[str, tuple[str, float]], mark: str) -> Range | None:
    """That of the files that can be read in one way alone, or else of those that write the usual decimal mark."""
    sizes = [size for one in found.values() for size in one.sizes or ()]
    sizes = sizes or [size for written, size in doubtful.values() if written == mark]
    return (min(sizes), max(sizes)) if sizes else None


def _by_range(written: str, size: float, span: Range | None) -> str | None:
    """The decimal mark, if the numbers lie within the range under that reading alone."""
    if span is None:
        return None
    readings = {written: size, _OTHER[written]: size * 1000}
    return _only({mark for mark, value in readings.items() if span[0] / _LEEWAY <= value <= span[1] * _LEEWAY})
