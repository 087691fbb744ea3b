"""Choose the columns of a join that are more than features: the label, the split, the time, the id and the group."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median

import pyarrow as pa

from shardmill.errors import ColumnError, ConfigError
from shardmill.schema.names import find_column
from shardmill.schema.settings import Config
from shardmill.schema.splits import NO_SPLIT, TEST
from shardmill.sources.base import Surveyor
from shardmill.sources.columns.split_columns import split_named
from shardmill.sources.joined.facts import Facts, as_texts
from shardmill.sources.paths import class_name

_FIRST_NAMES = ("cls", "label")
_LABEL_NAMES = (*_FIRST_NAMES, "class", "category", "target")
_CAPTION_NAME = re.compile(r"text|caption|sentence|description|prompt|comment|transcript", re.IGNORECASE)
_OF_SPLITS = re.compile(r"(partition|split|fold)s?\.\w+$", re.IGNORECASE)
_SAMPLE = 1000


@dataclass(frozen=True)
class Roles:
    """The column that has each role. `labels` has one for each table, and if none has, `candidates` could be one.

    `renamed` gives the feature's name for a column that has none of its own.
    """

    labels: tuple[str | None, ...]
    candidates: tuple[str, ...] = ()
    captions: tuple[str, ...] = ()
    renamed: dict[str, str] = field(default_factory=dict)
    split: str | None = None
    time: str | None = None
    id: str | None = None
    group: str | None = None
    tagged: bool = False
    """Whether the labels are tags, which `joined_tags` has read already."""

    @property
    def label(self) -> str | None:
        """The name of the first table's column of labels that has one."""
        return next(filter(None, self.labels), None)


def column_named(wanted: str | None, table: Facts, by_position: bool = True) -> str | None:
    """The table's column that a setting means, if it has one."""
    if wanted is None or (not by_position and wanted.strip().removeprefix("-").isdecimal()):
        return None
    try:
        return find_column(wanted, list(table.columns), "", table.name)
    except ColumnError:
        return None


def settings_name_a_column(tables: Sequence[Facts], config: Config) -> bool:
    """Whether `split.group`, `split.column`, `split.time` or `source.id` is a column of one of the tables."""
    wanted = (config.split.group, config.split.column, config.split.time, config.source.id)
    return any(column_named(name, table, by_position=False) for table in tables for name in wanted)


def find_roles(
    tables: Sequence[Facts], surveyor: Surveyor, guess: bool, bare: bool = False, tags: str | None = None
) -> Roles:
    """From the settings and the columns' names. With `guess`, the only column that could be the label is that too.

    For a `bare` join, each table is judged alone, and no column names the splits unasked. `tags` is the label's
    column, if `joined_tags` has made it.
    """
    config = surveyor.config
    if not surveyor.needs_labels:
        return Roles(labels=(None,) * len(tables))
    names = list(dict.fromkeys(name for table in tables for name in table.others))
    captions = [name for name in names if is_caption(name, tables)]
    split = _required(config.split.column, "split.column", tables) or (
        None if bare else _split_unasked(tables, surveyor)
    )
    time, id = _required(config.split.time, "split.time", tables), _required(config.source.id, "source.id", tables)
    group = next(filter(None, (column_named(config.split.group, t, by_position=False) for t in tables)), None)

    reserved = {*captions, *(name for name in names if _holds_lists(name, tables))}
    if tags:
        labels = [tags if tags in table.columns else None for table in tables]
    elif config.source.label is not None:
        labels = _asked_for(config.source.label, tables)
    elif bare:
        labels = [_unasked([table], reserved, guess=True)[0] for table in tables]
    else:
        reserved |= {name for name in (split, time, id, group) if name}
        labels = _unasked(tables, reserved, guess and not captions)
    if split and split in labels:
        raise ConfigError(f"split.column: {split} is the label, and cannot name the splits too.")
    captions = [name for name in captions if name not in labels]
    unnamed = [name for name in captions if not any(table.headed and name in table.columns for table in tables)]
    return Roles(
        labels=tuple(labels),
        candidates=() if any(labels) else tuple(name for name in names if name not in reserved),
        captions=tuple(captions),
        renamed={unnamed[0]: "text"} if unnamed and "text" not in names else {},
        split=split,
        time=time,
        id=id,
        group=group,
        tagged=bool(tags),
    )


def _required(wanted: str | None, setting: str, tables: Sequence[Facts]) -> str | None:
    if wanted is None:
        return None
    widest = max(tables, key=lambda table: len(table.columns))
    found = next(filter(None, (column_named(wanted, table) for table in tables)), None)
    return found or find_column(wanted, list(widest.columns), setting, widest.name)


def _split_unasked(tables: Sequence[Facts], surveyor: Surveyor) -> str | None:
    """A column named split that holds names of splits, unless the dataset has it as a feature or has no use for it."""
    config, earlier = surveyor.config, surveyor.earlier_reading
    name = next((name for table in tables for name in table.others if name.lower() == "split"), None)
    if name is None or name == earlier.split:
        return name
    taken = name in (earlier.label, config.source.label, *(column.name for column in earlier.columns))
    if taken or config.source.splits is False or config.split.time:
        return None
    values = {text.strip() for table in tables if name in table.columns for text in table.texts(name)} - {""}
    return name if values and all(split_named(value) != NO_SPLIT for value in values) else None


def _unasked(tables: Sequence[Facts], reserved: set[str], guess: bool) -> list[str | None]:
    chosen = [_named_as_label(table, reserved) for table in tables]
    if not guess:
        return chosen
    left = list(dict.fromkeys(n for table in tables if table.headed for n in table.others if n not in reserved))
    if len(left) > 1:
        left = _withheld_from_test(left, tables) or left
    if len(left) == 1 and not any(chosen):
        chosen = [left[0] if table.headed and left[0] in table.others else None for table in tables]
    for at, table in enumerate(tables):
        own = [name for name in table.others if name not in reserved]
        # Beside other tables, one such as partition.txt numbers the splits.
        of_splits = len(tables) > 1 and _OF_SPLITS.search(table.name) and any(other.headed for other in tables)
        if not table.headed and len(own) == 1 and not of_splits:
            chosen[at] = own[0]
    return chosen


def is_label_name(name: str) -> bool:
    """Whether a column's name says that it is the label."""
    return name.lower() in _LABEL_NAMES


def is_caption(name: str, tables: Sequence[Facts]) -> bool:
    """Whether a column's cells are sentences that mostly differ. If it is named like captions, either will do."""
    cells = [table.columns[name][:_SAMPLE] for table in tables[:_SAMPLE] if name in table.columns]
    texts = [text for some in cells for text in as_texts(some) if text]
    if not texts:
        return False
    varied = len(set(texts)) > max(1, len(texts) / 2)
    words = median(sum(any(map(str.isalpha, word)) for word in text.split()) for text in texts)
    return (
        (words >= 3 or (varied and words >= 1 and len(texts) > 4))
        if _CAPTION_NAME.search(name)
        else varied and words >= 4
    )


def column_of_classes(table: Facts, classes: set[str]) -> str | None:
    """The column whose cells are all names of these classes, if there is exactly one."""
    fitting = [
        name
        for name in table.others
        if (values := {class_name(text) for text in set(table.texts(name))} - {""}) and values <= classes
    ]
    return fitting[0] if len(fitting) == 1 else None


def _asked_for(wanted: str, tables: Sequence[Facts]) -> list[str | None]:
    chosen = [column_named(wanted, table) for table in tables]
    _required(wanted, "source.label", tables)
    for name, table in zip(chosen, tables, strict=True):
        if name and pa.types.is_nested(table.columns[name].type):
            raise ColumnError("source.label", f"{name} holds lists in {table.name}, and a label is one value.")
        if name and name == table.key:
            raise ColumnError(
                "source.label", f"{name} names the files in {table.name}. Beside it are: {', '.join(table.others)}."
            )
    return chosen


def _named_as_label(table: Facts, reserved: set[str]) -> str | None:
    plain = [name for name in table.others if not _holds_lists(name, [table])]
    named = {name.lower(): name for name in plain if name.lower() in _LABEL_NAMES}
    first = next((named[name] for name in _FIRST_NAMES if name in named), None)
    rest = [name for name in named.values() if name not in reserved]
    rest = rest or [name for name in plain if name in table.classes and name not in reserved]
    return first or (rest[0] if len(rest) == 1 else None)


def _withheld_from_test(names: list[str], tables: Sequence[Facts]) -> list[str]:
    """A competition's test table has every column but the label."""
    tests = [table for table in tables if table.split == TEST and table.headed and set(table.others) & set(names)]
    return [name for name in names if not any(name in table.columns for table in tests)] if tests else []


def _holds_lists(name: str, tables: Sequence[Facts]) -> bool:
    return any(pa.types.is_nested(table.columns[name].type) for table in tables if name in table.columns)
