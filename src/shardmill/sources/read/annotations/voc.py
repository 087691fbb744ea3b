"""Pascal VOC: an XML file of boxes for each image."""

import re
from dataclasses import dataclass
from xml.etree import ElementTree

from shardmill.errors import DataError
from shardmill.sources.parts import Part
from shardmill.sources.paths import class_name
from shardmill.sources.read.annotations.box_reader import Box, BoxReader, ImageBoxes, stated_size
from shardmill.sources.read.annotations.class_files import read_classes
from shardmill.sources.read.annotations.findings import Findings
from shardmill.sources.read.annotations.images import Images
from shardmill.storage.folder import Folder

_XML = re.compile(r"\.xml$", re.IGNORECASE)
_SAMPLE = 20


def find(images: Images) -> Findings | None:
    """The source's VOC annotations, if it has them."""
    files = images.named(images.matching(_XML))
    if not any("<bndbox" in images.head(file) for file in files[:: max(1, len(files) // _SAMPLE)]):
        return None
    own, strays = images.paired(files)
    if not images.covered_by(own):
        return None
    config, folder, classes = images.config, images.listing.folder, read_classes(images)
    reader = BoxReader(folder, config.limits, config.image, True, config.source.upright)
    found = Findings("Pascal VOC's boxes", reader, [*own.values(), *classes.files], classes.names)
    for path, detail in zip(own, images.parsed(_Parse(folder, classes.names), str, list(own.values())), strict=True):
        found.add(path, detail)
    found.reject_strays((file for file in strays if "<annotation" in images.head(file)), images)
    return found


@dataclass(frozen=True)
class _Parse:
    """Reads one XML file as a detail. If there are `classes`, any other is unknown."""

    folder: Folder
    classes: tuple[str, ...]

    def __call__(self, file: Part) -> str:
        try:
            root = ElementTree.fromstring(self.folder.read(file.path))
            size = stated_size(*(root.findtext(f"size/{side}", "").strip() for side in ("width", "height")))
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise DataError(f"{file.name} cannot be read as Pascal VOC: {error}.") from None
        if root.tag != "annotation":
            raise DataError(f"{file.name} cannot be read as Pascal VOC: it starts with <{root.tag}>, not <annotation>.")
        found = ImageBoxes(file.name, size)
        for number, element in enumerate(root.findall("object"), start=1):
            self._add(element, f"object {number}", found)
        if len(root.findall(".//bndbox")) > len(root.findall("object/bndbox") + root.findall("object/part//bndbox")):
            found.leave_out("<bndbox>", "that is not right inside an <object> of <annotation>")
        return found.as_detail()

    def _add(self, element: ElementTree.Element, place: str, found: ImageBoxes) -> None:
        name = class_name(element.findtext("name", ""))
        try:
            edges = [float(element.findtext(f"bndbox/{edge}", "")) for edge in ("xmin", "ymin", "xmax", "ymax")]
        except ValueError:
            raise DataError(f"{found.file}, {place}: <bndbox> needs numbers for xmin, ymin, xmax and ymax.") from None
        left, top, right, bottom = edges
        if not name or (self.classes and name not in self.classes):
            found.leave_out(f"{place} ({name})", "of an unknown class")
        elif right <= left or bottom <= top:  # A click that was never dragged.
            found.leave_out(f"{place} ({name})", "with no area")
        else:  # VOC counts pixels from 1, and a box holds its last one.
            found.boxes.append(Box(place, name, left - 1, top - 1, right, bottom))
