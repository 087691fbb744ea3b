"""Which of the columns beside some files is their label."""

import re
from collections.abc import Mapping, Sequence
from statistics import median
from typing import NamedTuple

from shardmill.schema.names import column_named
from shardmill.schema.splits import NO_SPLIT
from shardmill.sources.columns.roles import LABEL_NAMES
from shardmill.sources.columns.split_columns import may_name_splits, split_named
from shardmill.sources.guess.census import Census
from shardmill.sources.parts import some_of

_FIRST_NAMES = ("cls", *LABEL_NAMES)
_OTHER_NAMES = ("class", "category", "target")
_CAPTION_NAME = re.compile(r"text|caption|sentence|description|prompt|comment|transcript", re.IGNORECASE)


class LabelChoice(NamedTuple):
    """The label, or else the columns that could each be one. It is `named` if its name or a setting says so."""

    label: str | None = None
    named: bool = False
    candidates: Sequence[str] = ()
    captions: Sequence[str] = ()

    def doubts(self, where: str) -> list[str]:
        """Where several columns could be the label, none is guessed."""
        if self.label or not self.candidates or self.captions:
            return []
        return [
            f"Name the label's column with --label. {where} has: {some_of(self.candidates, 100)}. The draft has none."
        ]


def columns_with_roles(census: Census, names: Sequence[str]) -> set[str]:
    """The columns that `split.group`, `split.column`, `split.time` or `source.id` names."""
    config = census.config
    wanted = (config.split.group, config.split.column, config.split.time, config.source.id)
    return {found for name in wanted if name and not name.isdecimal() and (found := column_named(name, names))}


def gives_splits(name: str, cells: Sequence[str]) -> bool:
    """Whether a column names its rows' splits, and so is no label."""
    named = {split_named(cell) for cell in cells if cell}
    return name.lower() == "split" or (may_name_splits(name) and bool(named) and NO_SPLIT not in named)


def choose_label(
    census: Census, columns: Mapping[str, list[str]], declared: Sequence[str] = (), in_test: Sequence[str] = ()
) -> LabelChoice:
    """Choose the label from the settings, the columns' names, and which columns are left.

    `declared` are the columns whose classes the file names, and `in_test` those that a test table has too.
    """
    if census.surveyor.label is not None or census.config.source.task == "multilabel":
        return LabelChoice(census.surveyor.label, named=True)
    by_name = {name.lower(): name for name in columns}
    captions = [name for name, cells in columns.items() if _is_caption(name, cells)]
    left = [name for name in columns if name not in {*captions, *columns_with_roles(census, list(columns))}]
    left = [name for name in left if not gives_splits(name, columns[name]) or census.config.source.splits is False]
    first = [by_name[name] for name in _FIRST_NAMES if name in by_name][:1]
    named = first or [name for name in left if name.lower() in _OTHER_NAMES] or [n for n in left if n in declared]
    if len(named) == 1:
        return LabelChoice(named[0], named=True, captions=captions)
    withheld = [name for name in left if name not in in_test] if in_test and len(left) > 1 else left
    label = withheld[0] if len(withheld) == 1 and not captions else None
    return LabelChoice(label, False, left, captions)


def _is_caption(name: str, cells: list[str]) -> bool:
    """Whether a column's cells are sentences that mostly differ. If it is named like captions, either will do."""
    texts = list(filter(None, cells))
    if not texts:
        return False
    varied = len(set(texts)) > max(1, len(texts) / 2)
    words = median(sum(any(map(str.isalpha, word)) for word in text.split()) for text in texts)
    if _CAPTION_NAME.search(name):
        return words >= 3 or (varied and words >= 1 and len(texts) > 4)
    return varied and words >= 4


def repeats_folders(pairs: Sequence[tuple[str | None, str]]) -> bool:
    """Whether labels are just other names for the class folders. Each pair is a file's folder and its label."""
    distinct = {(folder, label) for folder, label in pairs if folder and label}
    return len(distinct) == len({folder for folder, _ in distinct}) == len({label for _, label in distinct})
