"""The columns that a table's paths give it: those of its entry's pattern, and Hive's folders named `key=value`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

import pyarrow as pa

from shardmill.errors import DataError
from shardmill.schema.names import column_named, plain
from shardmill.schema.reading import Column
from shardmill.schema.settings import ColumnType, SourceSettings
from shardmill.schema.splits import NO_SPLIT, SPLITS, TEST, TRAIN, VALIDATION
from shardmill.sources.base import Problem
from shardmill.sources.columns.arrow_types import TEXT
from shardmill.sources.columns.categories import bare
from shardmill.sources.columns.cells import convert, natural
from shardmill.sources.columns.chooser import BY_HAND, ColumnChooser
from shardmill.sources.columns.evidence import weigh_text
from shardmill.sources.columns.split_columns import may_name_splits, split_named
from shardmill.sources.files.paths import composed
from shardmill.sources.files.patterns import cut_by_first, pattern_of
from shardmill.sources.parts import Part
from shardmill.sources.surveyor import Surveyor
from shardmill.sources.tables.frames import Frame, TableFormat, WrappedFormat

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def path_values(part: Part, patterns: Sequence[str]) -> dict[str, str]:
    """The columns in a file's path. A null is empty."""
    pairs = (folder.partition("=") for folder in part.name.split("/")[:-1])
    values = {
        plain(unquote(key)): "" if value == _HIVE_NULL else unquote(value)
        for key, sign, value in pairs
        if sign and plain(unquote(key))
    }
    _, cut = cut_by_first([*map(pattern_of, patterns)], composed(pa.array([part.name]))) if patterns else (None, {})
    return values | {name: (cells[0].as_py() or "").strip() for name, cells in cut.items() if name != "split"}


@dataclass(frozen=True)
class Partitioned(WrappedFormat):
    """A format whose frames gain a column for each of the `keys`, unless the file has that column itself."""

    keys: tuple[Column, ...]
    patterns: tuple[str, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        if any("label" in pattern_of(text).names for text in self.patterns):  # A class may be called NA, or 01.
            object.__setattr__(self, "verbatim", self.verbatim | {"label"})

    def frames(self, part: Part) -> Iterator[Frame | Problem]:
        texts = path_values(part, self.patterns)
        values = {key.name: self._value(texts.get(key.name, ""), key) for key in self.keys}
        for frame in self.inner.frames(part):
            if isinstance(frame, Problem):
                yield frame
                continue
            added = {n: pa.repeat(value, len(frame.positions)) for n, value in values.items() if n not in frame.columns}
            yield frame._replace(columns=frame.columns | added)

    def _value(self, text: str, key: Column) -> pa.Scalar:
        cells = pa.array([text], TEXT)
        return (
            cells[0]
            if self.untyped or key.name in self.verbatim
            else natural(convert(cells, key, untyped=True)[0], key)[0]
        )


def with_path_columns(
    format: TableFormat, parts: Sequence[Part], patterns: Sequence[str], surveyor: Surveyor, where: str
) -> TableFormat:
    """The format with the columns in these parts' paths, or itself if there are none."""
    config = surveyor.config
    patterns = tuple(patterns) if any(pattern_of(text).names - {"split"} for text in patterns) else ()
    values: dict[str, dict[str, set[int]]] = {}
    for part in parts:
        for key, value in path_values(part, patterns).items():
            values.setdefault(key, {}).setdefault(value, set()).add(part.split)
    if surveyor.needs_labels and not surveyor.for_model and not config.source.splits:
        for key, splits in values.items():
            _check_held_out(key, splits, where)
    asked = {name.strip().casefold() for name in (config.source.label, config.split.column) if name}
    evidence = {
        key: weigh_text(pa.array(sorted(texts), TEXT), ())
        for key, texts in values.items()
        if key.casefold() in asked or config.source.splits is False or not _are_splits(texts)
    }
    if not evidence:
        return format
    # Programs write these names, so a point is the decimal mark, and no word is a null.
    types: dict[str, ColumnType] = dict.fromkeys(_known_as_text(evidence, surveyor), "string")
    settings = SourceSettings(decimal=".", nulls=[], day_first=config.source.day_first, types=types)
    chooser = ColumnChooser(evidence, settings, {}, where)
    partitioned = Partitioned.around(format, keys=tuple(map(chooser.column, evidence)), patterns=patterns)
    typed = {column_named(name, evidence) for name in config.source.types}
    for column in partitioned.keys:
        if column.feature.type != "string" and column.name not in (*typed, *partitioned.verbatim):
            _check_apart(column, sorted(values[column.name]), where)
    return partitioned


def _check_apart(key: Column, texts: list[str], where: str) -> None:
    """Refuse to make one value of ver=1.1 and ver=1.10. Spellings of one whole number, as 1 and 1.0, may be one."""
    cells, first = pa.array(texts, TEXT), dict[object, tuple[str, str]]()
    values = convert(cells, key, untyped=True)[0].to_pylist()
    for text, spelling, value in zip(texts, bare(cells).to_pylist(), values, strict=True):
        other, its_spelling = first.setdefault(value, (text, spelling))
        if value is not None and spelling != its_spelling:
            raise DataError(
                f"In {where}, {key.name}={other} and {key.name}={text} would be read as one value. To keep them apart, "
                f'set source.types.{key.name}="string". If they are one, set it to "{BY_HAND[key.feature.type]}".'
            )


def _known_as_text(keys: Collection[str], surveyor: Surveyor) -> list[str]:
    """The keys that are text by the settings or the last version. Alone, the folder ver=1.10 would be 1.1."""
    earlier = surveyor.earlier_columns(keys)
    names = [name for name, column in earlier.items() if column.feature.type == "string" and not column.empty]
    names += [name for name, kind in surveyor.config.source.types.items() if kind == "string"]
    wanted = {plain(name).casefold() for name in names}
    return [key for key in keys if key.casefold() in wanted]


def _check_held_out(key: str, splits: Mapping[str, set[int]], where: str) -> None:
    """Refuse to hold out arm=test beside arm=control. `splits` has those of the files with each value."""
    named = {value: split_named(value) for value in splits}
    held_out = [value for value, split in named.items() if split in (VALIDATION, TEST) and splits[value] == {split}]
    others = [value for value, split in named.items() if value and split == NO_SPLIT]
    if held_out and others and TRAIN not in named.values() and not may_name_splits(key):
        raise DataError(
            f"In {where}, {key}={held_out[0]} would be held out as a split, though {key} may also be {others[0]}. "
            "If that is right, set source.splits=true. If it is only a column, set source.splits=false, or write a "
            "pattern in source.read that has {split} elsewhere."
        )


def _are_splits(texts: Collection[str]) -> bool:
    """Folders such as `split=train` already give their files' splits, and must not become a feature."""
    return all(NO_SPLIT < split_named(text) < len(SPLITS) for text in texts)
