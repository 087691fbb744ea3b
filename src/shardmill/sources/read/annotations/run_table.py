"""A table of any format with a row for each region of a mask, whose pixels are run lengths: "1 3 10 5"."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from shardmill.errors import DataError
from shardmill.schema.names import find_column
from shardmill.sources.columns.chooser import null_words
from shardmill.sources.files.listing import Listing
from shardmill.sources.files.paths import class_name
from shardmill.sources.files.selection import Matched
from shardmill.sources.parts import Part
from shardmill.sources.read.annotations.box_reader import stated_size
from shardmill.sources.read.annotations.packed import BoxDetails, PackedBoxes, rows_of
from shardmill.sources.read.annotations.region_reader import ImageRegions, Region
from shardmill.sources.read.annotations.table_rows import USUAL_NAMES, AnnotationTable, roles_in
from shardmill.sources.read.rows import Annotations, EntryRows
from shardmill.sources.read.table_entry import format_of, kind_of_table
from shardmill.sources.surveyor import Surveyor
from shardmill.sources.tables.frames import TableFormat

FOREGROUND = "foreground"
RUNS_NAMES = ["encodedpixels", "rle", "rlemask", "maskrle", "runlength", "runlengths", "runs", "segmentation"]
RUNS_NAMES += ["encoding", "annotation", "mask", "pixels"]
_NAMES = USUAL_NAMES | {"image": [*USUAL_NAMES["image"], "img"], "runs": RUNS_NAMES}
_FROM_ZERO = re.compile(r"0+\s+[1-9]")


def read_run_tables(matched: Matched, listing: Listing, surveyor: Surveyor) -> EntryRows:
    """A row for each image that the tables name."""
    config, packed, cells = surveyor.config, [], set[str]()
    for file in matched.files:
        format = format_of(matched.entry, kind_of_table(file, listing, config), listing, config)
        parse = _ParseRunTable(format, config.source.label)
        ((images, names),) = surveyor.require("Read annotations", parse, tuple[PackedBoxes, list[str]], [file])
        packed.append(images)
        cells.update(names)
    rows, filled = rows_of(matched, packed)
    rows.annotations = Annotations(BoxDetails(packed), "empty", filled=filled, cells=tuple(sorted(cells)))
    return rows


def run_roles(names: Collection[str]) -> dict[str, str]:
    """The name of the column that has each role. There are none unless some name the images and hold the runs."""
    roles = roles_in(names, _NAMES)
    return roles if roles.keys() >= {"image", "runs"} else {}


@dataclass(frozen=True)
class _ParseRunTable:
    """Reads one table. It gives the regions, and what their classes are called."""

    format: TableFormat
    label: str | None

    def __call__(self, file: Part) -> tuple[PackedBoxes, list[str]]:
        empty = {"", "-1", *null_words(self.format.settings)}
        table = AnnotationTable(self.format, file)
        names = table.names
        if not (roles := run_roles(names)):
            raise DataError(f"{file.name} needs the columns filename and rle, and has {', '.join(names)}.")
        if self.label and (label := find_column(self.label, names, "source.label", file.name)) != roles["runs"]:
            roles["label"] = label
        by_key: dict[tuple[str, int], ImageRegions] = {}
        for key, place, cells in table.rows(roles):
            try:
                size = stated_size(cells.get("width"), cells.get("height"))
            except ValueError as error:
                raise DataError(f"{file.name}, {place}: a width and a height are numbers ({error}).") from None
            if _FROM_ZERO.match(cells["runs"]):  # Then all the other rows are off by one too.
                raise DataError(
                    f"{file.name}, {place}: a run starts at 0. Pixels count from 1, so add 1 to each start."
                )
            found = by_key.setdefault(key, ImageRegions(file.name, size))
            if cells["runs"] not in empty:
                found.regions.append(Region(place, class_name(cells.get("label", FOREGROUND)), cells["runs"]))
        called = {region.name for one in by_key.values() for region in one.regions}
        return PackedBoxes.of((*key, one) for key, one in by_key.items()), sorted(filter(None, called))
