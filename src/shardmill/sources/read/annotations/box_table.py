"""A table of any format with a row for each box."""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from shardmill.errors import DataError
from shardmill.schema.names import find_column
from shardmill.sources.base import Problem
from shardmill.sources.columns.chooser import null_words
from shardmill.sources.columns.texts import as_texts
from shardmill.sources.listing import Listing
from shardmill.sources.parts import Part
from shardmill.sources.paths import class_name, split_in
from shardmill.sources.read.annotations.box_reader import PIXELS_FROM, Box, ImageBoxes, stated_size
from shardmill.sources.read.annotations.packed import BoxDetails, PackedBoxes, rows_of
from shardmill.sources.read.rows import Annotations, EntryRows
from shardmill.sources.read.tables.entry import format_of, frames_of, kind_of_table
from shardmill.sources.read.tables.frames import Frame, TableFormat
from shardmill.sources.selection import Matched
from shardmill.sources.surveyor import Surveyor

_NAMES = {
    "image": ["filename", "imagepath", "filepath", "imagename", "image", "imageid", "file", "path", "frame", "id"],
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
_NEEDED = {"image", *_EDGES}


class _BoxTable(NamedTuple):
    """A table's boxes, whether a column names their classes, and its distinct cells."""

    images: PackedBoxes
    has_classes: bool
    cells: list[str]


def read_box_tables(matched: Matched, listing: Listing, surveyor: Surveyor) -> EntryRows:
    """A row for each image that the tables name."""
    config, packed, classed, cells = surveyor.config, [], True, set[str]()
    for file in matched.files:
        parse = _Parse(format_of(matched.entry, kind_of_table(file, listing, config), listing, config), surveyor.label)
        (table,) = surveyor.require("Read annotations", parse, _BoxTable, [file])
        packed.append(table.images)
        classed &= table.has_classes
        cells.update(table.cells)
    rows, filled = rows_of(matched, packed)
    rows.annotations = Annotations(BoxDetails(packed), "empty", filled=filled, cells=tuple(sorted(cells)) * classed)
    if not classed:
        rows.notes.append('No column is named class or label, so each box is an "object". --label may name the column.')
    return rows


def _roles(names: Collection[str]) -> dict[str, str]:
    """The name of the column that has each role."""
    plain = {re.sub(r"[\W_]", "", name.lower()): name for name in names}
    return {role: plain[name] for role, usual in _NAMES.items() for name in reversed(usual) if name in plain}


def mentions_boxes(text: str) -> bool:
    """A cheap test, which spares most tables a parsing."""
    letters = re.sub(r"[\W_]", "", text.lower())
    return all(any(name in letters for name in _NAMES[role]) for role in _NEEDED)


def has_boxes(frame: Frame) -> bool:
    """A column of lists has a row for each image, and a column of bytes has the images themselves."""
    roles = _roles(frame.columns)
    if not roles.keys() >= _NEEDED:
        return False
    kinds = [frame.columns[roles[role]].type for role in _NEEDED]
    return not any(pa.types.is_nested(kind) or "binary" in str(kind) for kind in kinds)


@dataclass(frozen=True)
class _Parse:
    """Reads one table."""

    format: TableFormat
    label: str | None

    def __call__(self, file: Part) -> _BoxTable:
        unit = "line" if self.format.untyped else "row"
        frames = list(_frames(self.format, file, unit))
        names = list(dict.fromkeys(name for frame, _ in frames for name in frame.columns))
        if frames and not has_boxes(frames[0][0]):
            raise DataError(
                f"{file.name} needs the columns filename, xmin, ymin, xmax and ymax, and has {', '.join(names)}."
            )
        roles = _roles(names)
        if self.label:
            roles["label"] = find_column(self.label, names, "source.label", file.name)

        by_key: dict[tuple[str, int], ImageBoxes] = {}
        for frame, split in frames:
            for position, cells in self._rows(frame, roles):
                key = (cells["image"], split_in(cells["split"]) if cells.get("split") else split)
                try:
                    size = stated_size(cells.get("width"), cells.get("height"))
                    _add(cells, f"{unit} {position}", by_key.setdefault(key, ImageBoxes(file.name, size)))
                except ValueError as error:
                    hint = ' For decimal commas, set source.decimal=",".' if "," in str(error) else ""
                    raise DataError(f"{file.name}, {unit} {position}: a box needs numbers ({error}).{hint}") from None
        edges = (edge for one in by_key.values() for box in one.boxes for edge in (box.right, box.bottom))
        farthest = max(filter(math.isfinite, edges), default=0)
        for boxes in by_key.values():
            boxes.relative = farthest < PIXELS_FROM
        packed = PackedBoxes.of((key, split, boxes) for (key, split), boxes in by_key.items())
        return _BoxTable(packed, "label" in roles, sorted({box.name for one in by_key.values() for box in one.boxes}))

    def _rows(self, frame: Frame, roles: Mapping[str, str]) -> Iterator[tuple[int, dict[str, str]]]:
        """Each row's position, and its cells as text by their roles."""
        absent, nulls = pa.nulls(len(frame.positions)), set(null_words(self.format.settings))
        columns = {}
        for role, name in roles.items():
            texts = [text.strip() for text in as_texts(frame.columns.get(name, absent)).to_pylist()]
            if role in (*_EDGES, "width", "height"):
                texts = ["" if text in nulls else text for text in texts]
                texts = [text.replace(",", ".") for text in texts] if self.format.settings.decimal == "," else texts
            elif name in frame.declared and (classes := frame.declared[name].classes):
                by_id = {str(at): declared for at, declared in enumerate(classes)}
                texts = [by_id.get(text, "") for text in texts]
            columns[role] = texts
        for position, *cells in zip(frame.positions.tolist(), *columns.values(), strict=True):
            if any(cells):
                yield position, dict(zip(columns, cells, strict=True))


def _frames(format: TableFormat, file: Part, unit: str) -> Iterator[tuple[Frame, int]]:
    """Each frame, with the split that its sheet gives it. A row that cannot be read may be any image's box."""
    for found, split in frames_of(format, file):
        if isinstance(found, Problem):
            raise DataError(f"{file.name}, {unit} {found.source.rpartition(':')[2]}: {found.reason}.")
        yield found, split


def _add(cells: dict[str, str], place: str, found: ImageBoxes) -> None:
    if not any(cells[edge] for edge in _EDGES):  # An image with no object.
        return
    left, top, right, bottom = (float(cells[edge] or "nan") for edge in _EDGES)
    if name := class_name(cells.get("label", "object")):
        crowd = cells.get("crowd", "").lower() in ("1", "1.0", "true", "yes")
        found.boxes.append(Box(place, name, left, top, right, bottom, crowd))
    else:
        found.leave_out(place, "of an unknown class")
