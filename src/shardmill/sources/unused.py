"""A setting that had no effect is never silent. Each format says which of those that concern sources it reads."""

from collections.abc import Collection

from shardmill.errors import ConfigError
from shardmill.schema.notice import Notice
from shardmill.schema.settings import Config
from shardmill.sources.base import Survey, Surveyor
from shardmill.sources.read.tables.reader import TableReader

_READ_BY_ALL = {"source.uri", "source.format", "source.exclude", "source.splits"}
_READ_BY_ALL |= {"split.validation", "split.test", "split.seed"}
_IMAGE = {"image.size", "image.quality"}
_SHAPE_THE_DATASET = {
    "source.label": "no table is joined to its items. If one holds the labels, name it in source.labels",
    "source.labels": "only files that are one item each can be joined to a table",
    "source.transform": "it has no table to change",
    "split.group": "its items have no column or path to go by",
    "split.column": "its items have no columns",
    "split.time": "its items have no columns",
}
"""To go on without one of these would give another dataset than was asked for. With each, why it is not read."""


def check_settings(format: str, reads: Collection[str], survey: Survey, surveyor: Surveyor) -> list[Notice]:
    """Warn of each setting that was given and not read, or refuse it if the dataset would be wrong without it."""
    read = {*_READ_BY_ALL, *reads}
    if survey.layout.kind == "image":
        read |= _IMAGE
    if survey.layout.kind == "audio":
        read.add("audio.sample_rate")
    read.discard("source.tag_separator")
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
            # A dataset remembers its settings, and one that the first release ignored must not stop it for good.
            if not (key in ("source.label", "split.group") and surveyor.earlier):
                raise ConfigError(f"{message}. To go on without it, leave the setting out.")
        elif key in _IMAGE:
            message += ", and only image files are resized or encoded (train.image_size scales any image for a model)"
        elif key == "source.tag_separator":
            message += ', and no cell is read as tags (source.task="multilabel")'
        elif key == "source.task":
            message += ", with no labels"
        warnings.append(Notice(code="unused_setting", message=f"{message}."))
    return warnings


def _given(config: Config) -> list[str]:
    """The keys that are not at their defaults."""
    sections = config.model_dump(include={"source", "split", "image", "audio"}, exclude_defaults=True)
    return [f"{section}.{key}" for section, values in sections.items() for key, value in values.items() if value != ""]
