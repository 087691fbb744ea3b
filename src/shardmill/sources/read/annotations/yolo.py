"""YOLO: a text file for each image, with a class id, a centre and a size on each line.

A line may have an outline in their place, and may end with a model's confidence, which is not kept:

    1 .5 .5 .4 .4 [.89]            a box
    1 .2 .2 .7 .2 .5 .9 [.89]      an outline of three points or more
    1 .5 .5 .4 .4 .4 .6 2          a box and its keypoints, each perhaps with its visibility
"""

from dataclasses import dataclass

from shardmill.errors import DataError
from shardmill.sources.files.encodings import decode_text
from shardmill.sources.parts import Part, Parts, stretches
from shardmill.sources.read.annotations.box_reader import PIXELS_FROM, Box, Edges, ImageBoxes, edges_around
from shardmill.sources.read.annotations.class_files import MOST_CLASSES
from shardmill.sources.surveyor import Surveyor
from shardmill.storage.folder import Folder


@dataclass(frozen=True)
class ParseYolo:
    """Reads one text file. If there are `classes`, an id beyond them is unknown. `keypoints` follow each box."""

    classes: tuple[str, ...]
    keypoints: bool = False

    def __call__(self, name: str, data: bytes) -> ImageBoxes:
        found = ImageBoxes(name, relative=True)
        for number, line in enumerate(decode_text(data, None, "replace").splitlines(), start=1):
            if not line.strip():
                continue
            try:
                label, *numbers = map(float, line.split())
                edges = self._edges(numbers)
            except ValueError:
                raise DataError(
                    f"{name}, line {number}: a YOLO box is five numbers (class, x, y, width, height), or a class and "
                    f"the points of an outline, and this is {line[:60]!r}."
                ) from None
            if label.is_integer() and 0 <= label < (len(self.classes) or MOST_CLASSES):
                called = self.classes[int(label)] if self.classes else str(int(label))
                found.boxes.append(Box(f"line {number}", called, *edges))
            else:
                found.leave_out(f"line {number} ({label:g})", "of an unknown class")
        if found.boxes and all(min(box.right - box.left, box.bottom - box.top) >= PIXELS_FROM for box in found.boxes):
            raise DataError(
                f"{name}, {found.boxes[0].place}: the box is in pixels, and YOLO's are fractions of the image, from 0 "
                "to 1. Divide each x and width by the image's width, and each y and height by its height. "
                'To go on without these files, set source.format="images".'
            )
        return found

    def _edges(self, numbers: list[float]) -> Edges:
        """A box's edges, from the numbers after a line's class. Raises ValueError."""
        if len(numbers) >= 6 and not self.keypoints and not has_visibilities(numbers):
            return edges_around(numbers[: len(numbers) // 2 * 2])
        x, y, width, height = numbers[:4]
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def has_visibilities(numbers: list[float]) -> bool:
    """Whether every third number after a box is 0, 1 or 2. An outline along the image's edge may have a few such."""
    marks = numbers[6::3]
    return len(numbers) % 3 == 1 and set(marks) <= {0, 1, 2} and (2 in marks or len(marks) > 3)


@dataclass(frozen=True)
class _GreatestId:
    """Gives the greatest class id in one file."""

    folder: Folder

    def __call__(self, file: Part) -> int:
        return max((int(box.name) for box in ParseYolo(())(file.name, self.folder.read(file.path)).boxes), default=0)


def numbered_classes(files: Parts, folder: Folder, surveyor: Surveyor) -> tuple[str, ...]:
    """Names for classes that have none, under which each keeps its id."""
    look = _GreatestId(folder)
    ids = (
        max(surveyor.require("Read annotations", look, int, list(files.take(some)))) for some in stretches(len(files))
    )
    return tuple(map(str, range(max(ids, default=0) + 1)))
