"""What an entry may be read `as`. A new format is its own file and one line here."""

import difflib
from collections.abc import Callable
from dataclasses import replace

from shardmill.errors import ConfigError
from shardmill.schema.recipe import Entry
from shardmill.schema.settings import is_code_reference
from shardmill.sources.base import Survey
from shardmill.sources.files.listing import Listing
from shardmill.sources.files.selection import SKIP, SUBMISSION, Matched
from shardmill.sources.read.annotations.box_table import read_box_tables
from shardmill.sources.read.annotations.cvat import read_cvat
from shardmill.sources.read.annotations.region_reader import ALONG_ROWS, COCO_MASKS, DOWN_COLUMNS
from shardmill.sources.read.annotations.run_table import read_run_tables
from shardmill.sources.read.arrays import fixed, idx, numpy_arrays
from shardmill.sources.read.links import read_links
from shardmill.sources.read.rows import FILE_KINDS, Annotations, EntryRows, RowFiles
from shardmill.sources.read.sidecars import read_sidecars
from shardmill.sources.read.table_entry import read_table
from shardmill.sources.read.webdataset import read_samples
from shardmill.sources.surveyor import Surveyor

CLASSES = "classes"
"""Files that name the classes. They give no rows."""
BOX_FORMATS = ("coco", "voc", "yolo", "labelme", "cvat", "boxes")
EMBEDDED = "labelme_embedded"
"""LabelMe's files with their images inside. Each is a record."""


def _read_files(matched: Matched, listing: Listing, surveyor: Surveyor) -> EntryRows:
    rows, entry = EntryRows.for_each_file(matched), matched.entry
    rows.held = RowFiles(entry.name or entry.reader, entry.reader, matched.files)  # type: ignore[arg-type]
    rows.columns.pop(rows.held.name, None)
    return rows


def _read_box_files(matched: Matched, listing: Listing, surveyor: Surveyor) -> EntryRows:
    """A file for each image, which a worker parses. YOLO's own tools need none for an image with no object."""
    rows = EntryRows.for_each_file(matched)
    absent = "empty" if matched.entry.reader == "yolo" else "reject"
    rows.annotations = Annotations(lambda some: matched.files.take(some).references(), absent)  # type: ignore[arg-type]
    return rows


def _read_embedded(matched: Matched, listing: Listing, surveyor: Surveyor) -> EntryRows:
    return replace(_read_box_files(matched, listing, surveyor), held=RowFiles("image", "image", matched.files))


def _read_coco(matched: Matched, listing: Listing, surveyor: Surveyor) -> EntryRows:
    from shardmill.sources.read.annotations.coco import read_coco  # No other source waits for its decoder.

    return read_coco(matched, listing, surveyor)


def _read_submission(matched: Matched, listing: Listing, surveyor: Surveyor) -> EntryRows:
    rows = read_table(matched, listing, surveyor)
    return replace(rows, problems=[], skipped=matched.files.names().to_pylist())


ROWS: dict[str, Callable[[Matched, Listing, Surveyor], EntryRows]] = {
    **dict.fromkeys(FILE_KINDS, _read_files),
    **dict.fromkeys(("table", "lines", "map"), read_table),
    "sidecar": read_sidecars,
    "webdataset": read_samples,
    "urls": read_links,
    "coco": _read_coco,
    "voc": _read_box_files,
    "yolo": _read_box_files,
    "labelme": _read_box_files,
    EMBEDDED: _read_embedded,
    "cvat": read_cvat,
    "boxes": read_box_tables,
    COCO_MASKS: _read_coco,
    **dict.fromkeys((DOWN_COLUMNS, ALONG_ROWS), read_run_tables),
    SUBMISSION: _read_submission,
}
"""The readers whose rows can be joined."""
PACKED: dict[str, Callable[[Listing, Surveyor], Survey]] = {
    "idx": idx.survey,
    "fixed": fixed.survey,
    "cifar10": fixed.survey_cifar10,
    "cifar100": fixed.survey_cifar100,
    "numpy": numpy_arrays.survey,
}
"""The formats whose files hold whole records with their labels. Nothing is joined to them."""
_READERS = (*ROWS, *PACKED, "tfrecord", CLASSES, SKIP)
_SPELLINGS = {
    **{f"{kind}s": kind for kind in ("image", "text", "file", "mask", "sidecar")},
    **dict.fromkeys(["csv", "tsv", "parquet", "jsonl", "json", "xlsx", "list"], "table"),
    **dict.fromkeys(["npy", "npz"], "numpy"),
}


def with_known_reader(entry: Entry) -> Entry:
    """The entry, with its reader in the registry's own spelling."""
    if is_code_reference(entry.reader):
        return entry
    name = _SPELLINGS.get(entry.reader.lower(), entry.reader.lower())
    if name not in _READERS:
        nearest = difflib.get_close_matches(name, _READERS, n=1, cutoff=0)[0]
        raise ConfigError(
            f"source.read: nothing is read as {entry.reader!r}. Did you mean {nearest}? "
            f"There are: {', '.join(_READERS)}."
        )
    return entry if name == entry.reader else entry.changed(**{"as": name})
