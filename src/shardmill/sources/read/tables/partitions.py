"""Hive partitions: folders named `key=value`, each of which stands for a column that its files leave out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

import pyarrow as pa

from shardmill.schema.names import plain
from shardmill.schema.reading import Column
from shardmill.schema.settings import Config, SourceSettings
from shardmill.schema.splits import NO_SPLIT, SPLITS
from shardmill.sources.base import Problem
from shardmill.sources.columns.arrow_types import TEXT
from shardmill.sources.columns.cells import convert, natural
from shardmill.sources.columns.chooser import ColumnChooser
from shardmill.sources.columns.evidence import Evidence, weigh_text
from shardmill.sources.columns.split_columns import split_named
from shardmill.sources.parts import Part
from shardmill.sources.read.tables.frames import Frame, TableFormat, WrappedFormat

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def partition_values(part: Part) -> dict[str, str]:
    """The keys and values in a file's path. A null is empty."""
    pairs = (folder.partition("=") for folder in part.name.split("/")[:-1])
    return {
        plain(unquote(key)): "" if value == _HIVE_NULL else unquote(value)
        for key, sign, value in pairs
        if sign and plain(unquote(key))
    }


@dataclass(frozen=True)
class Partitioned(WrappedFormat):
    """A format whose frames gain a column for each of the `keys`, unless the file has that column itself."""

    keys: tuple[Column, ...]

    def frames(self, part: Part) -> Iterator[Frame | Problem]:
        texts = partition_values(part)
        values = {key.name: self._value(texts.get(key.name, ""), key) for key in self.keys}
        for frame in self.inner.frames(part):
            if isinstance(frame, Problem):
                yield frame
                continue
            added = {n: pa.repeat(value, len(frame.positions)) for n, value in values.items() if n not in frame.columns}
            declared = {**frame.declared, **dict.fromkeys(added, Evidence(misread=True))}
            yield frame._replace(columns=frame.columns | added, declared=declared)

    def _value(self, text: str, key: Column) -> pa.Scalar:
        cells = pa.array([text], TEXT)
        return cells[0] if self.untyped else natural(convert(cells, key, untyped=True)[0], key)[0]


def with_partitions(format: TableFormat, parts: Sequence[Part], config: Config, where: str) -> TableFormat:
    """The format with the partitions in these parts' paths as columns, or itself if there are none."""
    values: dict[str, set[str]] = {}
    for part in parts:
        for key, value in partition_values(part).items():
            values.setdefault(key, set()).add(value)
    asked = {name.strip().casefold() for name in (config.source.label, config.split.column) if name}
    evidence = {
        key: weigh_text(pa.array(sorted(texts), TEXT), ())
        for key, texts in values.items()
        if key.casefold() in asked or config.source.splits is False or not _are_splits(texts)
    }
    if not evidence:
        return format
    # Programs write these names, so a point is the decimal mark, and no word is a null.
    settings = SourceSettings(decimal=".", nulls=[], day_first=config.source.day_first)
    chooser = ColumnChooser(evidence, settings, {}, where)
    return Partitioned.around(format, keys=tuple(map(chooser.column, evidence)))


def _are_splits(texts: set[str]) -> bool:
    """Folders such as `split=train` already give their files' splits, and must not become a feature."""
    return all(NO_SPLIT < split_named(text) < len(SPLITS) for text in texts)
