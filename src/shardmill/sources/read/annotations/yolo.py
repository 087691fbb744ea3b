"""YOLO: a text file for each image, with a class id, a centre and a size on each line."""

from dataclasses import dataclass

from shardmill.errors import DataError
from shardmill.sources.encodings import decode_text
from shardmill.sources.parts import Part, Parts, stretches
from shardmill.sources.read.annotations.box_reader import Box, ImageBoxes
from shardmill.sources.read.annotations.class_files import MOST_CLASSES
from shardmill.sources.surveyor import Surveyor
from shardmill.storage.folder import Folder


@dataclass(frozen=True)
class ParseYolo:
    """Reads one text file. If there are `classes`, an id beyond them is unknown."""

    classes: tuple[str, ...]

    def __call__(self, name: str, data: bytes) -> ImageBoxes:
        found = ImageBoxes(name, relative=True)
        for number, line in enumerate(decode_text(data, None, "replace").splitlines(), start=1):
            if not line.strip():
                continue
            try:
                label, x, y, width, height = map(float, line.split())
            except ValueError:
                raise DataError(
                    f"{name}, line {number}: a YOLO box is five numbers (class, x, y, width, height), and this "
                    f"is {line[:60]!r}."
                ) from None
            if label.is_integer() and 0 <= label < (len(self.classes) or MOST_CLASSES):
                called = self.classes[int(label)] if self.classes else str(int(label))
                edges = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
                found.boxes.append(Box(f"line {number}", called, *edges))
            else:
                found.leave_out(f"line {number} ({label:g})", "of an unknown class")
        return found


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
