"""A CSV or TSV file with a row for each box."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from shardmill.errors import DataError
from shardmill.schema.names import find_column
from shardmill.schema.splits import NO_SPLIT
from shardmill.sources.annotated.box_reader import Box, BoxReader, ImageBoxes, stated_size
from shardmill.sources.annotated.findings import Findings
from shardmill.sources.annotated.images import Images
from shardmill.sources.encodings import decode_text
from shardmill.sources.joined.tables import SUBMISSION
from shardmill.sources.parts import Part
from shardmill.sources.paths import class_name, split_in
from shardmill.storage.folder import Folder

_TABLE = re.compile(r"\.[ct]sv$")
_MOST_FILES = 200
_NAMES = {
    "image": ["filename", "imagepath", "filepath", "imagename", "image", "imageid", "file", "path", "frame"],
    "label": ["class", "classname", "label", "labelname", "category", "name", "classid", "categoryid"],
    "left": ["xmin", "x1", "left"],
    "top": ["ymin", "y1", "top"],
    "right": ["xmax", "x2", "right"],
    "bottom": ["ymax", "y2", "bottom"],
    "width": ["imagewidth", "width"],
    "height": ["imageheight", "height"],
    "crowd": ["iscrowd", "crowd", "isgroupof"],
    "split": ["split", "subset"],
}
"""The columns that are read, each with its names, in lower case and without separators."""
_EDGES = ("left", "top", "right", "bottom")


class _Entry(NamedTuple):
    """What a table says of one image. `rows` counts the rows that name it."""

    key: str
    detail: str
    split: int
    rows: int


def find(images: Images) -> Findings | None:
    """The source's tables of boxes, if it has them."""
    files = [file for file in images.named(images.matching(_TABLE)) if not SUBMISSION.search(file.path)]
    headers = (re.split(r"[,;\t]", images.head(file, 4096).partition("\n")[0]) for file in files[:_MOST_FILES])
    columns = next((found for found in map(_columns, headers) if {"image", *_EDGES} <= found.keys()), None)
    if columns is None:
        return None
    config, folder = images.config, images.listing.folder
    tables = images.parsed(_Parse(folder, config.source.encoding, config.source.label), list[_Entry], files)
    if config.source.label and not images.asked and all(entry.rows == 1 for table in tables for entry in table):
        return None  # A class for each image, and beside it where to crop.
    reader = BoxReader(folder, config.limits, config.image, True, config.source.upright)
    found = Findings("a table's boxes", reader, [], if_absent=ImageBoxes("").as_detail())
    if "label" not in columns and not config.source.label:
        found.notes = ('No column is named class or label, so each box is an "object". --label may name the column.',)
    for file, table in zip(files, tables, strict=True):
        found.used += [file] if table else []
        for entry in table:
            if image := images.find(entry.key, file):
                found.add(
                    image.path, entry.detail, images.split_of(file.path) if entry.split == NO_SPLIT else entry.split
                )
            else:
                found.reject_key(entry.key, file, images)
    return found if images.covered_by(found.annotations) else None


def _columns(header: list[str]) -> dict[str, int]:
    places = {re.sub(r"[\W_]", "", name.lower()): at for at, name in enumerate(header)}
    return {role: places[name] for role, names in _NAMES.items() for name in reversed(names) if name in places}


@dataclass(frozen=True)
class _Parse:
    """Reads one table. One without the columns of boxes gives nothing. `label` is `source.label`."""

    folder: Folder
    encoding: str | None
    label: str | None

    def __call__(self, file: Part) -> list[_Entry]:
        by_key: dict[tuple[str, int], ImageBoxes] = {}
        for line, cells in self._rows(file):
            key = (cells["image"], split_in(cells.get("split", "")))
            try:
                size = stated_size(cells.get("width"), cells.get("height"))
                _add(cells, f"line {line}", by_key.setdefault(key, ImageBoxes(file.name, size)))
            except ValueError as error:
                raise DataError(f"{file.name}, line {line}: a box needs numbers ({error}).") from None
        farthest = max((max(box.right, box.bottom) for one in by_key.values() for box in one.boxes), default=0)
        for boxes in by_key.values():
            boxes.relative = farthest < 2  # No table of pixels keeps within the first two.
        return [
            _Entry(key, boxes.as_detail(), split, len(boxes.boxes) + len(boxes.faults))
            for (key, split), boxes in by_key.items()
        ]

    def _rows(self, file: Part) -> Iterator[tuple[int, dict[str, str]]]:
        """Each row's line, and its cells by their roles."""
        text = decode_text(self.folder.read(file.path), self.encoding, "replace")
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=max(",;\t", key=text.partition("\n")[0].count))
        try:
            header = next(rows, [])
            columns = _columns(header)
            if not {"image", *_EDGES} <= columns.keys():
                return
            if self.label:
                columns["label"] = header.index(find_column(self.label, header, "source.label", file.name))
            for row in filter(any, rows):
                if len(row) != len(header):
                    raise csv.Error(f"it has {len(row)} cells, and the header has {len(header)}")
                yield rows.line_num, {role: row[at].strip() for role, at in columns.items()}
        except csv.Error as error:
            raise DataError(f"{file.name}, line {rows.line_num}: {error}.") from None


def _add(cells: dict[str, str], place: str, found: ImageBoxes) -> None:
    if not any(cells[edge] for edge in _EDGES):  # An image with no object.
        return
    left, top, right, bottom = (float(cells[edge]) for edge in _EDGES)
    if name := class_name(cells.get("label", "object")):
        found.boxes.append(Box(place, name, left, top, right, bottom, cells.get("crowd", "").lower() in ("1", "true")))
    else:
        found.leave_out(place, "of an unknown class")
