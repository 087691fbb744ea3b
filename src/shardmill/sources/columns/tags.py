"""Several labels to a row: find the columns that hold them, and read their cells as lists of class names.

a list        ["sea", "boat"]
one cell      sea boat        sea|boat        ['sea', 'boat']
0/1 columns   sea=1  boat=1  car=0

Where every row has a 1 in just one of its columns, they are *one-hot*: that tag is the row's class.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import ConfigError, DataError
from shardmill.records.arrays import list_lengths, offsets_of, spelt
from shardmill.schema.names import column_named, find_column
from shardmill.sources.columns.arrow_types import TEXT, is_list, simplified
from shardmill.sources.columns.chooser import null_words
from shardmill.sources.columns.evidence import Evidence
from shardmill.sources.columns.tag_cells import IN_BRACKETS, is_object, tags_in
from shardmill.sources.files.paths import class_name
from shardmill.sources.parts import some_of
from shardmill.sources.surveyor import Surveyor

TASK = "multilabel"

_USUAL_NAMES = ("label", "labels", "tags")
_SEPARATORS = "|;,"  # The first of these that any cell has is taken, and else blanks.
_YES, _NO = ("1", "1.0", "true", "yes"), ("0", "0.0", "false", "no", "")
_BITS = {"0", "1", "0.0", "1.0", "0.", "1."}
_AS_TAGS = f'source.task="{TASK}"'
_AS_VECTOR = "repeats a number, as a vector of 0 and 1 does. Give ids, or a column for each tag"


class RowTags(NamedTuple):
    """Each row's tags, sorted and without repeats, and the reason for each row whose tags cannot be read."""

    lists: pa.Array
    rejects: dict[int, str]


@dataclass(frozen=True)
class TagColumns:
    """The columns that hold a table's tags, and in which way. `nulls` are the cells that mean no tags.

    With `one_tag`, a row has just one, which is its class. `is_given` is as in `tags_in`.
    """

    names: tuple[str, ...]
    style: Literal["list", "cell", "flags"]
    separator: str | None = None
    nulls: tuple[str, ...] = ()
    one_tag: bool = False
    is_given: bool = False

    @property
    def task(self) -> str:
        """What such labels are for."""
        return "classification" if self.one_tag else TASK

    @property
    def label(self) -> str:
        """As `source.label` names them."""
        return ",".join(self.names)

    @property
    def classes(self) -> tuple[str, ...]:
        """The classes that are known without reading a row."""
        return tuple(map(class_name, self.names)) if self.style == "flags" else ()

    @property
    def note(self) -> str:
        """What the user is told."""
        if self.one_tag:
            return f"Each row has one tag in {some_of(self.names, 20)}, which is its class ({_AS_TAGS} keeps tags)."
        if self.style == "flags":
            return f"Each of the columns {some_of(self.names, 20)} is a tag."
        if self.style == "list":
            return f"The tags are the lists in the column {self.label}."
        between = "blanks" if self.separator == " " else repr(self.separator)
        return f"The tags are in the column {self.label}, with {between} between them (source.tag_separator)."

    def require_all(self, present: Collection[str], table: str) -> None:
        """A table that has tags must have every column of them. One that it lacks would pass for 0 in every row."""
        if absent := [name for name in self.names if name not in present]:
            raise DataError(
                f"There are tags in {table}, but no column {some_of(absent, 20)}. Add it there, with 0 where the tag "
                "does not apply, or leave it out of --label."
            )

    def signs_in(self, columns: Mapping[str, pa.Array], count: int) -> list[str]:
        """What some rows show of how to read all: the marks between the tags in a cell, or else how many each has."""
        cells = [simplified(columns[name]) for name in self.names if name in columns]
        if self.style == "cell":
            return _separators_in(cells[0]) if cells else []
        lists, rejects = self.read(columns, count)
        counted = np.any([np.zeros(count, bool), *(one.is_valid() for one in cells)], axis=0)
        counted[list(rejects)] = False
        numbers = np.unique(list_lengths(lists)[counted])
        return list(map(str, numbers)) if numbers.any() else []  # Rows that all have none may be unlabelled.

    def labels(self, columns: Mapping[str, pa.Array], count: int, declared: Sequence[str] = ()) -> RowTags:
        """As `read`, but with `one_tag` a row has its class, or a null, in place of a list.

        One of the `classes` is given by its id, since a column that is named 1 need not be the second.
        """
        lists, rejects = self.read(columns, count, declared)
        if not self.one_tag:
            return RowTags(lists, rejects)
        lengths = list_lengths(lists)
        several = dict.fromkeys(np.flatnonzero(lengths > 1).tolist(), f"has several classes, as only {_AS_TAGS} allows")
        names = lists.flatten().take(pa.array(offsets_of(lengths)[:-1], mask=lengths != 1))
        ids = pc.index_in(names, pa.array(self.classes, TEXT)).cast(TEXT) if self.classes else names
        return RowTags(ids, several | rejects)

    def read(self, columns: Mapping[str, pa.Array], count: int, declared: Sequence[str] = ()) -> RowTags:
        """The tags of `count` rows. A list's numbers are positions in the `declared` classes, if there are any."""
        cells = [simplified(columns.get(name, pa.nulls(count, TEXT))) for name in self.names]
        if self.style == "flags":
            return self._flagged(cells)
        if is_list(cells[0].type):
            return self._listed(cells[0], declared)
        distinct = spelt(cells[0]).fill_null("").dictionary_encode()
        texts = [cell.strip() for cell in distinct.dictionary.to_pylist()]
        cuts = list(map(self._cut, texts))
        lists = pa.array([sorted(set(tags)) for tags in cuts], pa.large_list(TEXT)).take(distinct.indices)
        faults = np.array(list(map(_fault_of, texts, cuts)), object)[distinct.indices.to_numpy()]
        return RowTags(lists, {at: f"{self.label} {faults[at]}" for at in np.flatnonzero(faults).tolist()})

    def _cut(self, cell: str) -> list[str]:
        tags = [] if cell in self.nulls or is_object(cell) else tags_in(cell, self.separator, self.is_given)
        return list(filter(None, map(class_name, tags)))

    def _listed(self, cells: pa.Array, declared: Sequence[str]) -> RowTags:
        values = cells.flatten()
        distinct = spelt(values).fill_null("").dictionary_encode()
        by_id = {str(at): name for at, name in enumerate(declared)}
        spelled = [class_name(by_id.get(text, text)) for text in distinct.dictionary.to_pylist()]
        names, ranks = np.unique(np.array(["", *spelled], object), return_inverse=True)
        rows = np.repeat(np.arange(len(cells)), list_lengths(cells))
        pairs, repeats = np.unique(rows * len(names) + ranks[1:][distinct.indices.to_numpy()], return_counts=True)
        rows, ids = np.divmod(pairs, len(names))
        as_vector = np.isin(names, ("0", "1"))[ids] & (repeats > 1)
        lists = _lists(rows[ids > 0], pa.array(names, TEXT).take(ids[ids > 0]), len(cells))
        return RowTags(lists, dict.fromkeys(rows[as_vector].tolist(), f"{self.label} {_AS_VECTOR}"))

    def _flagged(self, cells: Sequence[pa.Array]) -> RowTags:
        flags, rejects = {}, dict[int, str]()
        for name, column in zip(self.classes, cells, strict=True):
            texts = pc.utf8_lower(pc.utf8_trim_whitespace(column.cast(TEXT).fill_null("")))
            flags[name] = pc.is_in(texts, pa.array(_YES, TEXT)).to_numpy(zero_copy_only=False)
            for at in np.flatnonzero(pc.invert(pc.is_in(texts, pa.array(_YES + _NO, TEXT)))).tolist():
                rejects.setdefault(at, f"{name} is not 0 or 1: {texts[at].as_py()[:40]!r}")
        names = sorted(flags)
        rows, ids = np.nonzero(np.stack([flags[name] for name in names], axis=1))
        return RowTags(_lists(rows, pa.array(names, TEXT).take(ids), len(cells[0])), rejects)


def find_tags(
    names: Sequence[str],
    lists: Mapping[str, bool],
    signs: Callable[[TagColumns], set[str]],
    surveyor: Surveyor,
    where: str,
    always_listed: bool = False,
) -> TagColumns | None:
    """The columns of tags among `names`, if the settings ask for tags.

    `lists` has the columns of lists, and whether each could hold tags. `signs` gives `signs_in` all the rows.
    A label that is `always_listed` is a list even where the table has a class for each row.
    """
    source, label = surveyor.config.source, surveyor.label
    if not surveyor.needs_labels or (label is None and source.task != TASK):
        return None
    chosen = _named(label, names, where) if label is not None else _unasked(names, where)
    in_lists = [name for name in chosen if name in lists]
    if not chosen or (len(chosen) == 1 and not in_lists and source.task != TASK):
        return None
    may_be_class = len(chosen) > 1 or always_listed
    if source.task not in ("auto", TASK) and not (may_be_class and source.task == "classification"):
        held = "holds lists" if len(chosen) == 1 else "names several columns"
        raise ConfigError(f"source.label: {label} {held}, and for {source.task} a label is one value.")
    if len(chosen) > 1 and in_lists:
        raise ConfigError(f"source.label: {in_lists[0]} holds lists. Several columns must each hold 0 or 1.")
    if in_lists and not lists[chosen[0]]:
        raise ConfigError(f"source.label: {chosen[0]} holds lists, but not of names or ids, so they are no tags.")
    if in_lists or len(chosen) > 1:
        tags = TagColumns(chosen, "list" if in_lists else "flags")
        return replace(tags, one_tag=may_be_class and _has_one_tag(tags, signs, surveyor))
    # A cell is cut as in the last version, whatever the new ones hold.
    earlier = surveyor.earlier_reading
    separator = source.tag_separator or (earlier.tag_separator if earlier.label == chosen[0] else None)
    if separator is None:
        found = signs(TagColumns(chosen, "cell"))
        separator = next((mark for mark in _SEPARATORS if mark in found), " ")
    return TagColumns(chosen, "cell", separator, null_words(source), is_given=bool(source.tag_separator))


def _has_one_tag(tags: TagColumns, signs: Callable[[TagColumns], set[str]], surveyor: Surveyor) -> bool:
    """As the task says, else as in the last version, else as the rows show. A row of zeros has no tag, and no class."""
    task, earlier = surveyor.config.source.task, surveyor.earlier_reading
    if task != "auto":
        return task != TASK
    if set((earlier.label or "").split(",")) & set(tags.names):
        return earlier.one_tag
    return signs(tags) - ({"0"} if tags.style == "list" else set()) == {"1"}


def holds_names_or_ids(found: Evidence) -> bool:
    """Whether a column of lists could hold tags."""
    kinds = {fit.partition("/")[0] for fit in found.fits or ["string"]}
    return "int64" in kinds or ("string" in kinds and kinds.isdisjoint({"float", "float32", "float64", "bool"}))


def _separators_in(cells: pa.Array) -> list[str]:
    """The marks that could part tags, of those that the cells have. A list in brackets needs none."""
    texts = cells.cast(TEXT)
    texts = texts.filter(pc.invert(pc.match_substring_regex(texts, IN_BRACKETS.pattern)))
    return [mark for mark in _SEPARATORS if pc.match_substring(texts, mark).true_count]


def _named(label: str, names: Sequence[str], where: str) -> tuple[str, ...]:
    """A column's own name may have a comma. One that is not found is left to whoever looks for a single label."""
    if name := column_named(label, names):
        return (name,)
    pieces = label.split(",") if "," in label else []
    return tuple(dict.fromkeys(find_column(piece, names, "source.label", where) for piece in pieces))


def _unasked(names: Sequence[str], where: str) -> tuple[str, ...]:
    usual = tuple(name for name in names if name.lower() in _USUAL_NAMES)
    if len(usual) != 1 and len(names) != 1:
        raise ConfigError(f"Name the column of tags with --label. {where} has: {some_of(names, 100)}.")
    return usual or tuple(names)


def _fault_of(cell: str, tags: list[str]) -> str:
    """Why a cell's tags cannot be read, or nothing."""
    if is_object(cell):
        return "has keys and values. Give a list of names, or a column for each tag"
    return _AS_VECTOR if len(tags) > len(set(tags)) and set(tags) <= _BITS else ""


def _lists(rows: np.ndarray, tags: pa.Array, count: int) -> pa.Array:
    """From each tag's row, in order, to each row's tags."""
    return pa.LargeListArray.from_arrays(offsets_of(np.bincount(rows, minlength=count)), tags)
