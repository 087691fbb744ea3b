"""Check an image's boxes, and store them as fractions of the upright image."""

import json
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from shardmill.sources.media.pictures import PictureHeader
from shardmill.sources.media.whole_files import ImageReader
from shardmill.sources.read.annotations.reader import AnnotatedReader, Annotation, turn_needed

Edges = tuple[float, float, float, float]
"""Left, top, right and bottom."""
PIXELS_FROM = 2
"""Edges that are all below this are fractions of the image: no object lies within its first two pixels."""
_IN_FRACTIONS = "in fractions of its image, where pixels are expected"
_LEAST_INSIDE = 0.5
_LEAST_SIDE = 1e-6  # Below it, two edges may be one float32.
# For each EXIF orientation: whether x and y change places, and then whether x and y are mirrored.
_TURNS = {
    1: (False, False, False),
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}


class Box(NamedTuple):
    """A box's class and edges, from the image's top left corner. `place` finds it in its file, such as "line 3"."""

    place: str
    name: str
    left: float
    top: float
    right: float
    bottom: float
    crowd: int = 0
    """0, or the mark of a box that is ignored: `CROWD` or `DIFFICULT`."""


@dataclass
class ImageBoxes:
    """What `file` says of one image. Edges are pixels, or fractions if `relative`. `size` is width and height."""

    file: str
    size: tuple[int, int] | None = None
    relative: bool = False
    boxes: list[Box] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    def leave_out(self, place: str, fault: str) -> None:
        """Note a box that cannot be stored. `fault` goes on from "a box"."""
        self.faults.append(f"a box {fault}: {place} of {self.file}")

    @property
    def is_filled(self) -> bool:
        """Whether it says anything of its image."""
        return bool(self.boxes or self.faults)

    def as_detail(self) -> str:
        """These boxes, as their image's `JoinedDetail.annotation`."""
        return json.dumps([self.file, self.size, self.relative, self.boxes, self.faults], separators=(",", ":"))

    @classmethod
    def from_detail(cls, detail: str) -> "ImageBoxes":
        """The inverse of `as_detail`."""
        file, size, relative, boxes, faults = json.loads(detail)
        return cls(file, tuple(size) if size else None, relative, [Box(*box) for box in boxes], faults)


NO_BOXES = ImageBoxes("").as_detail()


def whole_objects(pieces: Iterable[tuple[object, Box]]) -> list[Box]:
    """One box for the pieces of each group and class, as of a sofa behind a person. A group of None stands alone."""
    objects: dict[object, list[Box]] = {}
    for at, (group, box) in enumerate(pieces):
        objects.setdefault(at if group is None else (group, box.name), []).append(box)
    return [
        Box(*some[0][:2], *edges_around([edge for box in some for edge in box[2:6]])) if len(some) > 1 else some[0]
        for some in objects.values()
    ]


def edges_around(outline: Sequence[float]) -> Edges:
    """The box around an outline, which is x and y of each point in turn."""
    if len(outline) < 2 or not all(map(math.isfinite, outline)):
        return math.nan, math.nan, math.nan, math.nan
    return min(outline[::2]), min(outline[1::2]), max(outline[::2]), max(outline[1::2])


def stated_size(width: str | float | None, height: str | float | None) -> tuple[int, int] | None:
    """The image's size as an annotation gives it. Some tools write 0 where they do not know. Raises ValueError."""
    sides = float(width or 0), float(height or 0)
    if not all(map(math.isfinite, sides)):
        raise ValueError(f"{width} x {height} is no size")
    return (round(sides[0]), round(sides[1])) if all(sides) else None


@dataclass(frozen=True)
class BoxReader(AnnotatedReader):
    """Reads images whose parts carry `ImageBoxes`, or refer to a file that `parse` makes into those.

    If there are `names`, they give the class for what each box is called, and any other is unknown.
    """

    parse: Callable[[str, bytes], ImageBoxes] | None = None
    names: tuple[tuple[str, str], ...] | None = None

    layout = ImageReader.layout.model_copy(update={"task": "detection"})

    def annotation(self, detail: str, header: PictureHeader) -> Annotation:
        if self.parse and detail != NO_BOXES:
            found = self.parse(*self.partner(detail, "annotation"))
        else:
            found = ImageBoxes.from_detail(detail)
        turn = turn_needed(header, found.size, self.upright if found.boxes else True, found.file)
        width, height = (1, 1) if found.relative else header.size if turn == 1 else header.size_in_file
        classes, corners, crowd = [], list[float](), []
        names = dict(self.names or ())
        for box in found.boxes:
            if self.names is not None and box.name not in names:
                found.leave_out(f"{box.place} ({box.name})", "of an unknown class")
                continue
            edges = (box.left / width, box.top / height, box.right / width, box.bottom / height)
            in_first_pixel = not found.relative and max(box.right, box.bottom) < PIXELS_FROM
            if fault := _fault(*edges) or (_IN_FRACTIONS if in_first_pixel else None):
                found.leave_out(f"{box.place} ({box.name})", fault)
                continue
            classes.append(names.get(box.name, box.name))
            corners += _turned(turn, *(min(1.0, max(0.0, edge)) for edge in edges))
            crowd.append(int(box.crowd))
        return Annotation(classes, {"boxes": corners, "crowd": crowd}, faults=found.faults)


def _fault(left: float, top: float, right: float, bottom: float) -> str | None:
    if not math.isfinite(left + top + right + bottom):
        return "whose edges are no numbers"
    if min(right - left, bottom - top) < _LEAST_SIDE:
        return "with no area"
    across = max(0, min(right, 1) - max(left, 0)) / (right - left)
    down = max(0, min(bottom, 1) - max(top, 0)) / (bottom - top)
    return "outside its image" if across * down < _LEAST_INSIDE else None


def _turned(orientation: int, left: float, top: float, right: float, bottom: float) -> list[float]:
    """ymin, xmin, ymax and xmax on the upright image."""
    swapped, mirrored_x, mirrored_y = _TURNS[orientation]
    if swapped:
        left, top, right, bottom = top, left, bottom, right
    if mirrored_x:
        left, right = 1 - right, 1 - left
    if mirrored_y:
        top, bottom = 1 - bottom, 1 - top
    return [top, left, bottom, right]
