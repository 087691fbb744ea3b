"""A setting that had no effect is never silent."""

from shardmill.errors import ConfigError
from shardmill.schema.notice import Notice, WarningCode
from shardmill.schema.secrets import is_http
from shardmill.schema.settings import Config, is_code_reference
from shardmill.sources.base import Survey
from shardmill.sources.fetch.databases.snapshot import database_at
from shardmill.sources.files.patterns import pattern_of
from shardmill.sources.read.registry import with_known_reader
from shardmill.sources.surveyor import Surveyor
from shardmill.sources.tables.encode.reader import TableReader

_READ_BY_ALL = {"source.uri", "source.read", "source.rename", "source.format", "source.exclude", "source.splits"}
_READ_BY_ALL |= {"split.validation", "split.test", "split.seed"}
_IMAGE = {"image.size", "image.quality"}
_SHAPE_THE_DATASET = {
    "source.label": "no table is joined to its items. If one holds the labels, name it in source.labels",
    "source.labels": "only files that are one item each can be joined to a table",
    "source.query": "it is no database",
    "source.transform": "it has no table to change",
    "split.group": "its items have no column or path to go by",
    "split.column": "its items have no columns",
    "split.time": "its items have no columns",
}
"""To go on without one of these would give another dataset than was asked for. With each, why it is not read."""


def _source(*keys: str) -> set[str]:
    return {f"source.{key}" for key in keys}


_PATHS = {"split.group"}
_TEXT = _PATHS | _source("encoding")
_COLUMNS = _TEXT | {"split.column", "split.time"} | _source("label", "id", "types", "nulls", "decimal", "day_first")
_SPELLING = _source("header", "skip_lines", "delimiter", "quotes", "sheet")
_BOXES = _TEXT | _source("labels", "upright")
_READS = {
    **dict.fromkeys(["image", "audio", "file"], _PATHS),
    "text": _TEXT,
    **dict.fromkeys(["sidecar", "webdataset", "map"], _COLUMNS),
    "lines": _COLUMNS | _SPELLING,
    "table": _COLUMNS | _SPELLING,
    "urls": _COLUMNS | _SPELLING | _source("url_column"),
    **dict.fromkeys(["coco", "coco_masks", "voc", "yolo", "labelme", "labelme_embedded", "cvat"], _BOXES),
    **dict.fromkeys(["boxes", "rle_columns", "rle_rows"], _BOXES | _SPELLING | _source("label", "decimal", "nulls")),
    "mask": _BOXES | _source("colours", "label"),
    "fixed": _source("shape", "channels_first", "header_bytes", "footer_bytes", "label_bytes"),
    "cifar100": _source("label"),
    "numpy": _source("label", "channels_first"),
    "tfrecord": _COLUMNS,
}
"""The settings that an entry reads, by what it is read as."""


def check_settings(survey: Survey, surveyor: Surveyor) -> list[Notice]:
    """Warn of each setting that was given and not read, or refuse it if the dataset would be wrong without it."""
    assert survey.recipe
    format, entries = survey.format, [with_known_reader(entry) for entry in survey.recipe.read]
    read = _READ_BY_ALL.union(*(_READS.get(entry.reader, ()) for entry in entries))
    if is_code_reference(format):
        read |= _COLUMNS | _source("options")
    if any(pattern_of(text).names - {"split", "label"} for entry in entries for text in entry.patterns):
        read |= _COLUMNS
    if survey.label_in_paths:
        read.add("source.label")
    if isinstance(survey.reader, TableReader):
        read.add("source.transform")
        if database_at(surveyor.config.source.uri or "") or is_http(surveyor.config.source.uri or ""):
            read |= _source("query", "cursor")
    elif len(entries) > 1 or surveyor.config.source.read:
        read.add("source.labels")
    if survey.layout.kind == "image" or "image" in survey.reading.files.values():
        read |= _IMAGE
    if survey.layout.kind == "audio":
        read.add("audio.sample_rate")
    if survey.reading.tag_separator:
        read.add("source.tag_separator")
    if survey.layout.task:
        read.add("source.task")
    if isinstance(survey.reader, TableReader) and not survey.reader.format.untyped:
        read.discard("source.delimiter")
    warnings = []
    for key in (key for key in _given(surveyor.config) if key not in read):
        name = "--label (source.label)" if key == "source.label" else key
        message = f"{name} has no effect: the source is read as the format {format}"
        if key in _SHAPE_THE_DATASET:
            message += f", and {_SHAPE_THE_DATASET[key]}"
            raise ConfigError(f"{message}. To go on without it, leave the setting out, or set it to none.")
        if key in _IMAGE:
            message += ", and only image files are resized or encoded (train.image_size scales any image for a model)"
        elif key == "source.tag_separator":
            message += ', and no cell is read as tags (source.task="multilabel")'
        elif key == "source.task":
            message += ", with no labels"
        warnings.append(Notice(code=WarningCode.UNUSED_SETTING, message=f"{message}."))
    return warnings


def _given(config: Config) -> list[str]:
    """The keys that are not at their defaults."""
    sections = config.model_dump(include={"source", "split", "image", "audio"}, exclude_defaults=True)
    return [f"{section}.{key}" for section, values in sections.items() for key, value in values.items() if value != ""]
