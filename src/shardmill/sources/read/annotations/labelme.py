"""LabelMe: a JSON file of shapes for each image, which may hold the image itself."""

import base64
import math
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from shardmill.errors import DataError
from shardmill.sources.files.encodings import decode_text
from shardmill.sources.files.paths import class_name
from shardmill.sources.media.pictures import BadItem
from shardmill.sources.read.annotations.box_reader import (
    Box,
    BoxReader,
    ImageBoxes,
    edges_around,
    stated_size,
    whole_objects,
)

T = TypeVar("T")

_LEAST_POINTS = {"rectangle": 2, "oriented_rectangle": 4, "polygon": 3, "circle": 2, "mask": 2}
"""The shapes that have an area."""
_WHOLE = ("rectangle", "oriented_rectangle")
"""The shapes that are drawn around a whole object, whatever their group."""


class _Shape(msgspec.Struct):
    label: str | int | None
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: int | str | None = None


class _LabelMeFile(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_width: float | None = None
    image_height: float | None = None


class _Embedded(msgspec.Struct, rename="camel"):
    image_data: str | None = None


def _decoded(text: str, kind: type[T]) -> T:
    """Raises ValueError."""
    try:
        return msgspec.json.decode(text, type=kind, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(error) from None


@dataclass(frozen=True)
class ParseLabelMe:
    """Reads one JSON file. A shape gives the box around it. If there are `classes`, any other is unknown."""

    classes: tuple[str, ...]
    encoding: str | None

    def __call__(self, name: str, data: bytes) -> ImageBoxes:
        try:
            document = _decoded(decode_text(data, self.encoding), _LabelMeFile)
            found = ImageBoxes(name, stated_size(document.image_width, document.image_height))
        except ValueError as error:
            raise DataError(f"{name} cannot be read as LabelMe's JSON: {error}.") from None
        boxes = ((shape, self._box(shape, f"shapes[{at}]", found)) for at, shape in enumerate(document.shapes))
        found.boxes = whole_objects(
            (None if shape.shape_type in _WHOLE else shape.group_id, box) for shape, box in boxes if box
        )
        return found

    def _box(self, shape: _Shape, place: str, found: ImageBoxes) -> Box | None:
        name, kind = class_name("" if shape.label is None else str(shape.label)), shape.shape_type or "polygon"
        if name in ("", "__ignore__", "_background_") or (self.classes and name not in self.classes):
            found.leave_out(f"{place} ({name})", "of an unknown class")
        elif len(shape.points) < _LEAST_POINTS.get(kind, math.inf):
            found.leave_out(f"{place} ({name}, a {kind})", "with no area")
        elif kind == "circle":  # Its centre, and a point on it.
            (x, y), radius = shape.points[0], math.dist(*shape.points[:2])
            return Box(place, name, x - radius, y - radius, x + radius, y + radius)
        else:
            left, top, right, bottom = edges_around([value for point in shape.points for value in point])
            last = kind == "mask"  # Its points are its first pixel and its last.
            return Box(place, name, left, top, right + last, bottom + last)
        return None


@dataclass(frozen=True)
class EmbeddedReader(BoxReader):
    """Reads parts that are LabelMe's files. An item's content is its image alone, so an edited shape relabels it."""

    def content(self, data: bytes) -> bytes:
        try:
            image = base64.b64decode(_decoded(decode_text(data, None, "replace"), _Embedded).image_data or "")
        except ValueError as error:
            raise BadItem(f"cannot be read as LabelMe's JSON ({error})") from None
        if not image:
            raise BadItem("holds no image in imageData")
        return image
