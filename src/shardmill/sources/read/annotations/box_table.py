"""A table of any format with a row for each box."""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from shardmill.errors import ConfigError, DataError
from shardmill.schema.names import find_column
from shardmill.schema.settings import LimitSettings, SourceSettings
from shardmill.schema.splits import NO_SPLIT, TEST, VALIDATION
from shardmill.sources.base import Problem
from shardmill.sources.columns.chooser import null_words
from shardmill.sources.joined.facts import as_texts
from shardmill.sources.joined.tables import SUBMISSION
from shardmill.sources.parts import Part
from shardmill.sources.paths import class_name, folder_of, split_in
from shardmill.sources.read.annotations.box_reader import PIXELS_FROM, Box, BoxReader, ImageBoxes, stated_size
from shardmill.sources.read.annotations.findings import TABLE, Findings
from shardmill.sources.read.annotations.images import Images
from shardmill.sources.read.tables.delimited import Delimited
from shardmill.sources.read.tables.frames import FileStart, Frame, TableFormat
from shardmill.sources.read.tables.json_lines import JsonLines
from shardmill.sources.read.tables.registry import TABLE_FORMATS, TABLE_KINDS, table_kind
from shardmill.sources.streams import head_of
from shardmill.storage.folder import Folder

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
_NEEDED = {"image", *_EDGES}


class _Entry(NamedTuple):
    """What a table says of one image. `rows` counts the rows that name it."""

    key: str
    detail: str
    split: int
    rows: int


class _Table(NamedTuple):
    """What a file holds. `aside` is its format's `often_aside`, and `classed` says that a column names the classes."""

    entries: list[_Entry]
    aside: bool = False
    classed: bool = False


def find(images: Images) -> Findings | None:
    """The source's tables of boxes, if it has them."""
    config, folder = images.config, images.listing.folder
    files = [file for file in images.named(images.matching(TABLE)) if not SUBMISSION.search(file.path)]
    files.sort(key=lambda file: file.path.endswith(".json"))  # Each image may have one of those.
    parse = _Parse(folder, config.source, config.limits, images.asked)
    if not files or not any(table.entries for table in images.parsed(parse, _Table, files[:_MOST_FILES])):
        return None
    parsed = zip(files, images.parsed(parse, _Table, files), strict=True)
    tables = {file: table for file, table in parsed if table.entries}
    tables = {file: table for file, table in tables.items() if not table.aside} or tables
    one_row_each = all(entry.rows == 1 for table in tables.values() for entry in table.entries)
    if config.source.label and not images.asked and one_row_each:
        return None  # A class for each image, and beside it where to crop.

    reader = BoxReader(folder, config.limits, config.image, True, config.source.upright)
    found = Findings("a table's boxes", reader, list(tables), if_absent=ImageBoxes("").as_detail())
    if not all(table.classed for table in tables.values()):
        found.notes = ('No column is named class or label, so each box is an "object". --label may name the column.',)

    _add_entries(found, tables, images)
    return found if images.covered_by({*found.annotations, *found.unlabelled}) else None


def _add_entries(found: Findings, tables: dict[Part, _Table], images: Images) -> None:
    """A held-out split whose rows are all blank is unlabelled: a competition withholds its boxes."""
    placed = []
    for file, table in tables.items():
        keys = [entry.key for entry in table.entries]
        for entry, image in zip(table.entries, images.find_all(keys, file), strict=True):
            if not image:
                found.reject_key(entry.key, file, images)
                continue
            given = images.split_of(file.path) if entry.split == NO_SPLIT else entry.split
            split = images.split_of(folder_of(image.path)) if given == NO_SPLIT else given
            placed.append((image.path, entry, given, split))

    with_boxes = {split for _, entry, _, split in placed if entry.rows}
    withheld = {VALIDATION, TEST} - with_boxes if with_boxes else set()
    for path, entry, given, split in placed:
        if split in withheld:
            found.unlabelled.add(path)
        else:
            found.add(path, entry.detail, given)


def _roles(names: Collection[str]) -> dict[str, str]:
    """The name of the column that has each role."""
    plain = {re.sub(r"[\W_]", "", name.lower()): name for name in names}
    return {role: plain[name] for role, usual in _NAMES.items() for name in reversed(usual) if name in plain}


def _mentions_boxes(text: str) -> bool:
    """A cheap test, which spares most tables a parsing."""
    letters = re.sub(r"[\W_]", "", text[:4096].lower())
    return all(any(name in letters for name in _NAMES[role]) for role in _NEEDED)


def _has_boxes(frame: Frame) -> bool:
    """A column of lists has a row for each image, and a column of bytes has the images themselves."""
    roles = _roles(frame.columns)
    if not roles.keys() >= _NEEDED:
        return False
    kinds = [frame.columns[roles[role]].type for role in _NEEDED]
    return not any(pa.types.is_nested(kind) or "binary" in str(kind) for kind in kinds)


@dataclass(frozen=True)
class _Parse:
    """Reads one table. One without the columns of boxes gives nothing. `asked` is `Images.asked`."""

    folder: Folder
    settings: SourceSettings
    limits: LimitSettings
    asked: bool

    def __call__(self, file: Part) -> _Table:
        format = self._format(file)
        if format is None:
            return _Table([])
        unit = "line" if isinstance(format, Delimited | JsonLines) else "row"
        frames = list(_frames(format, file, unit))
        names = list(dict.fromkeys(name for frame, _ in frames for name in frame.columns))
        roles = _roles(names)
        if self.settings.label:
            roles["label"] = find_column(self.settings.label, names, "source.label", file.name)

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
        entries = [
            _Entry(key, boxes.as_detail(), split, len(boxes.boxes) + len(boxes.faults))
            for (key, split), boxes in by_key.items()
        ]
        return _Table(entries, format.often_aside, "label" in roles)

    def _format(self, file: Part) -> TableFormat | None:
        """The file's format, if its first rows are boxes."""
        start = FileStart.of(file.path, head_of(self.folder, file), self.settings.encoding)
        kind = table_kind(start)
        is_text = kind not in ("parquet", "workbook")
        if kind not in TABLE_KINDS or (is_text and not _mentions_boxes(start.text or "")):
            return None
        format = TABLE_FORMATS[kind](self.folder, self.settings, self.limits)
        try:
            found = (frame for part in format.cut(file) for frame in format.frames(part))
            first = next((frame for frame in found if isinstance(frame, Frame)), None)
        except (DataError, ConfigError) as error:  # A file that nothing shows to be of boxes must stop no other format.
            if (is_text and isinstance(error, DataError)) or (self.asked and self.settings.labels):
                raise
            return None
        return format if first and _has_boxes(first) else None

    def _rows(self, frame: Frame, roles: Mapping[str, str]) -> Iterator[tuple[int, dict[str, str]]]:
        """Each row's position, and its cells as text by their roles."""
        absent, nulls = pa.nulls(len(frame.positions)), set(null_words(self.settings))
        columns = {}
        for role, name in roles.items():
            texts = [text.strip() for text in as_texts(frame.columns.get(name, absent))]
            if role in (*_EDGES, "width", "height"):
                texts = ["" if text in nulls else text for text in texts]
                texts = [text.replace(",", ".") for text in texts] if self.settings.decimal == "," else texts
            elif name in frame.declared and (classes := frame.declared[name].classes):
                by_id = {str(at): declared for at, declared in enumerate(classes)}
                texts = [by_id.get(text, "") for text in texts]
            columns[role] = texts
        for position, *cells in zip(frame.positions.tolist(), *columns.values(), strict=True):
            if any(cells):
                yield position, dict(zip(columns, cells, strict=True))


def _frames(format: TableFormat, file: Part, unit: str) -> Iterator[tuple[Frame, int]]:
    """Each frame, with the split that its sheet gives it. A row that cannot be read may be any image's box."""
    for part in format.cut(file):
        for found in format.frames(part):
            if isinstance(found, Problem):
                raise DataError(f"{file.name}, {unit} {found.source.rpartition(':')[2]}: {found.reason}.")
            yield found, part.split


def _add(cells: dict[str, str], place: str, found: ImageBoxes) -> None:
    if not any(cells[edge] for edge in _EDGES):  # An image with no object.
        return
    left, top, right, bottom = (float(cells[edge] or "nan") for edge in _EDGES)
    if name := class_name(cells.get("label", "object")):
        crowd = cells.get("crowd", "").lower() in ("1", "1.0", "true", "yes")
        found.boxes.append(Box(place, name, left, top, right, bottom, crowd))
    else:
        found.leave_out(place, "of an unknown class")
