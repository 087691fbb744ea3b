"""Pascal VOC: an XML file of boxes for each image."""

from dataclasses import dataclass
from xml.etree import ElementTree

from shardmill.errors import DataError
from shardmill.sources.files.paths import class_name
from shardmill.sources.read.annotations.box_reader import Box, ImageBoxes, stated_size
from shardmill.targets.boxes import DIFFICULT


@dataclass(frozen=True)
class ParseVoc:
    """Reads one XML file. If there are `classes`, any other is unknown."""

    classes: tuple[str, ...]

    def __call__(self, name: str, data: bytes) -> ImageBoxes:
        try:
            root = ElementTree.fromstring(data)
            size = stated_size(*(root.findtext(f"size/{side}", "").strip() for side in ("width", "height")))
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise DataError(f"{name} cannot be read as Pascal VOC: {error}.") from None
        if root.tag != "annotation":
            raise DataError(f"{name} cannot be read as Pascal VOC: it starts with <{root.tag}>, not <annotation>.")
        found = ImageBoxes(name, size)
        for number, element in enumerate(root.findall("object"), start=1):
            self._add(element, f"object {number}", found)
        if len(root.findall(".//bndbox")) > len(root.findall("object/bndbox") + root.findall("object/part//bndbox")):
            found.leave_out("<bndbox>", "that is not right inside an <object> of <annotation>")
        return found

    def _add(self, element: ElementTree.Element, place: str, found: ImageBoxes) -> None:
        name = class_name(element.findtext("name", ""))
        try:
            edges = [float(element.findtext(f"bndbox/{edge}", "")) for edge in ("xmin", "ymin", "xmax", "ymax")]
        except ValueError:
            raise DataError(f"{found.file}, {place}: <bndbox> needs numbers for xmin, ymin, xmax and ymax.") from None
        left, top, right, bottom = edges
        is_difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
        if not name or (self.classes and name not in self.classes):
            found.leave_out(f"{place} ({name})", "of an unknown class")
        elif right <= left or bottom <= top:  # A click that was never dragged.
            found.leave_out(f"{place} ({name})", "with no area")
        else:  # VOC counts pixels from 1, and a box holds its last one.
            found.boxes.append(Box(place, name, left - 1, top - 1, right, bottom, DIFFICULT * is_difficult))
