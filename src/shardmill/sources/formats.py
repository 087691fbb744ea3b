"""The formats by name, and the choice of one for a source that has no `source.format`."""

import difflib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from shardmill.errors import ConfigError, DataError
from shardmill.schema.reading import Reading
from shardmill.schema.settings import Config, SourceSettings, is_code_reference
from shardmill.sources import folders
from shardmill.sources.base import Survey, Surveyor
from shardmill.sources.census import Census, take_census
from shardmill.sources.fetch.links import tables as links
from shardmill.sources.joined import choice
from shardmill.sources.joined import surveys as joined
from shardmill.sources.joined.webdataset import is_webdataset
from shardmill.sources.listing import Listing
from shardmill.sources.read import audio, fixed, idx, lines, numpy_arrays
from shardmill.sources.read.annotations import choice as annotated
from shardmill.sources.read.tables import survey as tables
from shardmill.sources.read.tables.registry import TABLE_KINDS
from shardmill.sources.surveyor import PlainSurveyor
from shardmill.sources.tree import read_tree, with_any_splits
from shardmill.sources.unread import unread_files
from shardmill.sources.unused import check_settings


class Format(NamedTuple):
    """A way to read a source: its survey, and the settings that it reads besides those that every format does."""

    survey: Callable[[Listing, Surveyor], Survey]
    reads: frozenset[str] = frozenset()


def _source(*keys: str) -> frozenset[str]:
    return frozenset(f"source.{key}" for key in keys)


_PATHS = frozenset({"split.group"})
_TEXT = _PATHS | _source("encoding")
_COLUMNS = _PATHS | {"split.column", "split.time"} | _source("label", "id", "types", "nulls", "decimal", "day_first")
_FIXED = _source("shape", "channels_first", "header_bytes", "footer_bytes", "label_bytes")
_TABLE = (
    (_COLUMNS | _source(*SourceSettings.model_fields)) - _FIXED - _source("labels", "options", "upright", "url_column")
)
_ANNOTATED = _TEXT | _source("labels", "upright")
_BOX_TABLE = _source("label", "sheet", "delimiter", "skip_lines", "quotes", "decimal", "nulls")
_TYPED_TABLE = _COLUMNS | _source("transform")

FORMATS = {
    "idx": Format(idx.survey),
    "images": Format(joined.survey_images, _PATHS),
    "texts": Format(partial(folders.survey, "texts"), _TEXT),
    "audio": Format(partial(folders.survey, "audio"), _PATHS),
    "files": Format(partial(folders.survey, "files"), _PATHS),
    "list": Format(joined.survey_list, (_TABLE | _source("labels")) - _source("transform", "quotes")),
    "urls": Format(links.survey, (_TABLE | _source("url_column")) - _source("transform")),
    "sidecars": Format(joined.survey_sidecars, _COLUMNS | _TEXT),
    "webdataset": Format(joined.survey_webdataset, _COLUMNS | _TEXT),
    **{name: Format(partial(annotated.survey, name), _ANNOTATED) for name in ("coco", "voc", "yolo", "masks")},
    "boxes": Format(partial(annotated.survey, "boxes"), _ANNOTATED | _BOX_TABLE),
    "table": Format(partial(tables.survey, TABLE_KINDS), _TABLE),
    "tfrecord": Format(partial(tables.survey, ["tfrecord"]), _TYPED_TABLE),
    "lines": Format(lines.survey, _TEXT),
    "fixed": Format(fixed.survey, _FIXED),
    "cifar10": Format(fixed.survey_cifar10),
    "cifar100": Format(fixed.survey_cifar100, _source("label")),
    "numpy": Format(numpy_arrays.survey, _source("label", "channels_first")),
}
_USER_CLASS = Format(tables.survey_user_class, _TYPED_TABLE | _source("options"))
_ALIASES = dict.fromkeys(["csv", "tsv", "parquet", "jsonl", "json", "xlsx"], "table") | {"npy": "numpy", "npz": "numpy"}
_LOOKED_FOR = (
    "images, lists of images, audio, tables (CSV, TSV, Parquet, JSON, Excel), text, IDX, CIFAR, NumPy arrays and "
    "TFRecords"
)
_JOIN_NOTES = {
    "list": 'Detected files and a table that names them. To store its cells alone, set source.format="table".',
    "sidecars": "Detected files with sidecar files beside them.",
}


class _Detection(NamedTuple):
    """A format, a note that says so, and the survey if it had to be made to tell."""

    name: str
    note: str
    survey: Survey | None = None


def survey_source(listing: Listing, surveyor: Surveyor) -> tuple[str, Survey]:
    """The format's name and what it found, with warnings of the files and settings that it did not read."""
    name = _format_asked_for(surveyor.config)
    if not len(listing.files) and not is_code_reference(name):
        left_out = len(listing.skipped) + listing.dropped
        aside = f" ({left_out} were skipped or excluded)" if left_out else ""
        raise DataError(f"{listing.location} is empty: it has no data files{aside}. Looked for {_LOOKED_FOR}.")
    found = _Detection(name, "") if name else _detect(listing, surveyor)
    format = FORMATS.get(found.name, _USER_CLASS)
    survey = found.survey or format.survey(listing, surveyor)
    if found.note:
        survey = replace(survey, notes=(found.note, *survey.notes))
    if surveyor.needs_labels:
        unused = check_settings(found.name, format.reads, survey, surveyor)
        survey = replace(survey, warnings=(*survey.warnings, *unread_files(survey), *unused))
    return found.name, survey


def detect(listing: Listing, config: Config) -> tuple[str, str]:
    """The format in which to read items that need no labels, and a note that says so."""
    name, note, _ = _detect(listing, PlainSurveyor(config, Reading(), needs_labels=False))
    return name, note


def _format_asked_for(config: Config) -> str:
    name = config.source.format or ""
    if not name or is_code_reference(name):
        return name
    name = _ALIASES.get(name.lower(), name.lower())
    if name not in FORMATS:
        nearest = difflib.get_close_matches(name, FORMATS, n=1, cutoff=0)[0]
        raise ConfigError(
            f"source.format: {name!r} is unknown. Did you mean {nearest}? There are: {', '.join(FORMATS)}."
        )
    return name


def _detect(listing: Listing, surveyor: Surveyor) -> _Detection:
    config = surveyor.config
    census = take_census(listing, config.source.encoding)
    if config.source.shape:
        return _Detection("fixed", "Read as fixed-length records, since source.shape is set.")
    if surveyor.needs_labels and census.counts["image"] and (found := annotated.detect(listing, surveyor)):
        name, survey = found
        return _Detection(name, f"Detected the format {name}, for {survey.layout.task} (source.task).", survey)
    if census.counts.keys() == {"image"} and not config.source.labels:
        return _Detection("images", "Detected images.")
    if is_webdataset(listing, config):
        return _Detection("webdataset", "Detected WebDataset tars.")
    for kind in ("idx", "cifar10", "cifar100", "tfrecord", "numpy"):
        if census.is_mostly(kind):
            return _Detection(kind, f"Detected the format {kind}.")
    if surveyor.needs_labels and (join := choice.detect(listing, surveyor)):
        name, survey = join
        return _Detection(name, _JOIN_NOTES[name], survey)
    if census.of_images:
        return _Detection("images", "Detected images.")
    if (surveyor.earlier is None or surveyor.earlier.layout.kind == "audio") and audio.are_recordings(listing.files):
        return _Detection("audio", 'Detected recordings. To store each file as it is, set source.format="files".')
    if links.has_links(listing, surveyor):
        return _Detection("urls", 'Detected URLs of images. To store the cells alone, set source.format="table".')
    if not surveyor.needs_labels and choice.is_list(listing, surveyor):
        return _Detection("list", _JOIN_NOTES["list"])
    return _detect_tables_or_texts(listing, census, config)


def _detect_tables_or_texts(listing: Listing, census: Census, config: Config) -> _Detection:
    counts, sizes = census.counts.copy(), census.sizes.copy()
    in_classes = len(read_tree(census.folders, with_any_splits(config)).classes) > 1
    if in_classes and config.source.label is None:  # In class folders, such a file is one item and no table.
        for tally in (counts, sizes):
            tally["text"] += tally.pop("aligned", 0)
            tally["document"] += tally.pop("json_array", 0) + tally.pop("workbook", 0)
    if counts["text"] > counts.total() / 2 and in_classes and config.source.label is None:
        return _Detection("texts", 'Detected one text in each file. For one on each line, set source.format="lines".')
    tabular = sum(sizes[kind] for kind in TABLE_KINDS)
    if tabular > sizes["text"] / 2 + sizes["binary"] or (config.source.label is not None and sizes["text"]):
        return _Detection("table", "Detected a table.")
    if sizes["text"] > sizes["binary"]:
        note = 'Detected one text on each line. source.format may also be "texts" (one a file) or "table".'
        return _Detection("lines", note)
    if in_classes and counts["binary"] + counts["document"]:
        return _Detection("files", "Detected files in class folders, of no known format. Each is stored whole.")
    first = next(iter(listing.files))
    if census.counts["empty"] == census.counts.total():
        raise DataError(f"{listing.folder.url(first.name)} is empty. Looked for {_LOOKED_FOR}.")
    raise DataError(
        f"Cannot tell the format of {listing.location}, with files such as {first.name}. Looked for {_LOOKED_FOR}. "
        'To store each file whole, set source.format="files". For records of one length, set source.shape.'
    )
