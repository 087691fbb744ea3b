"""CVAT for images 1.1: an XML file that lists the labels, and then each image with its shapes."""

import io
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple
from xml.etree import ElementTree

from shardmill.errors import DataError
from shardmill.sources.files.encodings import decode_text
from shardmill.sources.files.listing import Listing
from shardmill.sources.files.paths import class_name, split_in
from shardmill.sources.files.selection import Matched
from shardmill.sources.parts import Part
from shardmill.sources.read.annotations.box_reader import (
    Box,
    Edges,
    ImageBoxes,
    edges_around,
    stated_size,
    whole_objects,
)
from shardmill.sources.read.annotations.packed import BoxDetails, PackedBoxes, rows_of
from shardmill.sources.read.rows import Annotations, EntryRows
from shardmill.sources.surveyor import Surveyor
from shardmill.storage.folder import Folder

_NUMBERS = {
    "box": ("xtl", "ytl", "xbr", "ybr"),
    "ellipse": ("cx", "cy", "rx", "ry"),
    "mask": ("left", "top", "width", "height"),
}
_LABELS_OF_AREAS = ("", "any", "rectangle", "bbox", "polygon", "ellipse", "mask")


class CvatFile(NamedTuple):
    """A file's classes, its images' boxes, and whether there is any box."""

    classes: list[str]
    images: PackedBoxes
    has_boxes: bool


def read_cvat(matched: Matched, listing: Listing, surveyor: Surveyor) -> EntryRows:
    """A row for each image that the files list."""
    parse = ParseCvat(listing.folder, surveyor.config.source.encoding, surveyor.config.source.splits is not False)
    contents = surveyor.require("Read annotations", parse, CvatFile, list(matched.files))
    packed = [content.images for content in contents]
    rows, filled = rows_of(matched, packed)
    classes = tuple(dict.fromkeys(name for content in contents for name in content.classes))
    rows.annotations = Annotations(BoxDetails(packed), "unlisted", classes, filled)
    return rows


@dataclass(frozen=True)
class ParseCvat:
    """Reads one XML file. With `use_splits`, an image's subset is its split."""

    folder: Folder
    encoding: str | None
    use_splits: bool

    def __call__(self, file: Part) -> CvatFile:
        classes: list[str] = []
        try:
            images = list(self._images(file, classes))
        except (ElementTree.ParseError, ValueError) as error:
            raise DataError(f"{file.name} cannot be read as CVAT's XML: {error}.") from None
        return CvatFile(classes, PackedBoxes.of(images), any(boxes.boxes for _, _, boxes in images))

    def _images(self, file: Part, classes: list[str]) -> Iterator[tuple[str, int, ImageBoxes]]:
        """Each image's key, split and boxes. The labels are added to `classes`."""
        text = decode_text(self.folder.read(file.path), self.encoding).lstrip()
        for _, element in ElementTree.iterparse(io.StringIO(text)):
            if element.tag == "track":
                raise ValueError('it has the tracks of a video. Export the task as "CVAT for images"')
            if element.tag == "label" and element.find("parent") is None:
                name = class_name(element.findtext("name", ""))
                classes += [name] if name and element.findtext("type", "").strip() in _LABELS_OF_AREAS else []
            elif element.tag == "image":
                key, subset = element.get("name", ""), element.get("subset", "")
                # A project has a folder for each subset, which the names leave out. If not, the join drops it again.
                key = f"{subset}/{key}" if subset else key
                yield key, split_in(subset if self.use_splits else ""), _boxes_of(element, file)
                element.clear()
        if element.tag != "annotations":
            raise ValueError(f"it starts with <{element.tag}>, not <annotations>")


def _boxes_of(image: ElementTree.Element, file: Part) -> ImageBoxes:
    found = ImageBoxes(file.name, stated_size(image.get("width"), image.get("height")))
    pieces = []
    for number, shape in enumerate((shape for shape in image if shape.tag != "tag"), start=1):
        place, name = f"shape {number} of {image.get('name')}", class_name(shape.get("label", ""))
        if not name:
            found.leave_out(place, "of an unknown class")
        elif shape.tag not in (*_NUMBERS, "polygon"):
            found.leave_out(f"{place} ({name}, <{shape.tag}>)", "with no area")
        else:
            try:
                group = None if shape.tag == "box" or shape.get("group_id") == "0" else shape.get("group_id")
                pieces.append((group, Box(place, name, *_edges(shape))))
            except ValueError:
                needed = ", ".join(_NUMBERS.get(shape.tag, ["points"]))
                raise ValueError(f"in {place}, <{shape.tag}> needs numbers for {needed}") from None
    found.boxes = whole_objects(pieces)
    return found


def _edges(shape: ElementTree.Element) -> Edges:
    """The upright box around a shape, which may be rotated about its centre. Raises ValueError."""
    if shape.tag == "polygon":
        return edges_around([float(value) for value in re.split("[,;]", shape.get("points", "").rstrip("; "))])
    a, b, c, d = (float(shape.get(name, "")) for name in _NUMBERS[shape.tag])
    if shape.tag == "mask":
        return a, b, a + c, b + d
    angle = math.radians(float(shape.get("rotation") or 0))
    cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    if shape.tag == "ellipse":
        x, y, across, down = a, b, math.hypot(c * cos, d * sin), math.hypot(c * sin, d * cos)
    elif angle:
        x, y = (a + c) / 2, (b + d) / 2
        across, down = ((c - a) * cos + (d - b) * sin) / 2, ((c - a) * sin + (d - b) * cos) / 2
    else:
        return a, b, c, d
    return x - across, y - down, x + across, y + down
