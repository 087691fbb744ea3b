"""A table of any format with a row for each box."""

import math
import re
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from shardmill.errors import DataError
from shardmill.schema.names import find_column
from shardmill.sources.files.listing import Listing
from shardmill.sources.files.paths import class_name
from shardmill.sources.files.selection import Matched
from shardmill.sources.parts import Part
from shardmill.sources.read.annotations.box_reader import PIXELS_FROM, Box, ImageBoxes, stated_size
from shardmill.sources.read.annotations.packed import BoxDetails, PackedBoxes, rows_of
from shardmill.sources.read.annotations.table_rows import EDGES, USUAL_NAMES, AnnotationTable, roles_in
from shardmill.sources.read.rows import Annotations, EntryRows
from shardmill.sources.read.table_entry import format_of, kind_of_table
from shardmill.sources.surveyor import Surveyor
from shardmill.sources.tables.frames import Frame, TableFormat

_NAMES = USUAL_NAMES | {
    "left": ["xmin", "x1", "left"],
    "top": ["ymin", "y1", "top"],
    "right": ["xmax", "x2", "right"],
    "bottom": ["ymax", "y2", "bottom"],
    "crowd": ["iscrowd", "crowd", "isgroupof"],
}
"""The columns that are read, each with its names, in lower case and without separators."""
_NEEDED = {"image", *EDGES}


class _BoxTable(NamedTuple):
    """A table's boxes, whether a column names their classes, and its distinct cells."""

    images: PackedBoxes
    has_classes: bool
    cells: list[str]


def read_box_tables(matched: Matched, listing: Listing, surveyor: Surveyor) -> EntryRows:
    """A row for each image that the tables name."""
    config, packed, classed, cells = surveyor.config, [], True, set[str]()
    for file in matched.files:
        parse = _ParseBoxTable(
            format_of(matched.entry, kind_of_table(file, listing, config), listing, config), surveyor.label
        )
        (table,) = surveyor.require("Read annotations", parse, _BoxTable, [file])
        packed.append(table.images)
        classed &= table.has_classes
        cells.update(table.cells)
    rows, filled = rows_of(matched, packed)
    rows.annotations = Annotations(BoxDetails(packed), "empty", filled=filled, cells=tuple(sorted(cells)) * classed)
    if not classed:
        rows.notes.append('No column is named class or label, so each box is an "object". --label may name the column.')
    return rows


def mentions_boxes(text: str) -> bool:
    """A cheap test, which spares most tables a parsing."""
    letters = re.sub(r"[\W_]", "", text.lower())
    return all(any(name in letters for name in _NAMES[role]) for role in _NEEDED)


def has_boxes(frame: Frame) -> bool:
    """Whether a table has a row for each box, and not lists of boxes or the images' bytes."""
    roles = roles_in(frame.columns, _NAMES)
    if not roles.keys() >= _NEEDED:
        return False
    kinds = [frame.columns[roles[role]].type for role in _NEEDED]
    return not any(pa.types.is_nested(kind) or "binary" in str(kind) for kind in kinds)


@dataclass(frozen=True)
class _ParseBoxTable:
    """Reads one table."""

    format: TableFormat
    label: str | None

    def __call__(self, file: Part) -> _BoxTable:
        table = AnnotationTable(self.format, file)
        names = table.names
        if table.frames and not has_boxes(table.frames[0][0]):
            raise DataError(
                f"{file.name} needs the columns filename, xmin, ymin, xmax and ymax, and has {', '.join(names)}."
            )
        roles = roles_in(names, _NAMES)
        if self.label:
            roles["label"] = find_column(self.label, names, "source.label", file.name)

        by_key: dict[tuple[str, int], ImageBoxes] = {}
        for key, place, cells in table.rows(roles):
            try:
                size = stated_size(cells.get("width"), cells.get("height"))
                _add(cells, place, by_key.setdefault(key, ImageBoxes(file.name, size)))
            except ValueError as error:
                hint = ' For decimal commas, set source.decimal=",".' if "," in str(error) else ""
                raise DataError(f"{file.name}, {place}: a box needs numbers ({error}).{hint}") from None
        edges = (edge for one in by_key.values() for box in one.boxes for edge in (box.right, box.bottom))
        farthest = max(filter(math.isfinite, edges), default=0)
        for boxes in by_key.values():
            boxes.relative = farthest < PIXELS_FROM
        packed = PackedBoxes.of((key, split, boxes) for (key, split), boxes in by_key.items())
        return _BoxTable(packed, "label" in roles, sorted({box.name for one in by_key.values() for box in one.boxes}))


def _add(cells: dict[str, str], place: str, found: ImageBoxes) -> None:
    if not any(cells[edge] for edge in EDGES):  # An image with no object.
        return
    left, top, right, bottom = (float(cells[edge] or "nan") for edge in EDGES)
    if name := class_name(cells.get("label", "object")):
        crowd = cells.get("crowd", "").lower() in ("1", "1.0", "true", "yes")
        found.boxes.append(Box(place, name, left, top, right, bottom, crowd))
    else:
        found.leave_out(place, "of an unknown class")
