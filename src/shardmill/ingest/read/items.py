"""Every item of the source, as arrays. The planner has no Python object for an item."""

from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.records.arrays import list_lengths, offsets_of, whole
from shardmill.records.grouping import narrowed
from shardmill.records.index import contents_in
from shardmill.records.stretches import in_threads
from shardmill.schema.splits import NO_SPLIT
from shardmill.sources.slabs import RawImageFile
from shardmill.targets.class_lists import ClassLists

_OPTIONAL = {"check": 0, "key": 0, "group": 0, "caseless_group": 0, "input": 0, "time": 0, "row_split": NO_SPLIT}
_OPTIONAL |= dict.fromkeys(("annotation_offset", "annotation_length", "annotation_check"), 0)
"""The columns that only some sources give, with what stands for none."""
WORTH_A_THREAD = 4096
"""On fewer items at a time, threads would only wait for the GIL."""


class Spool(NamedTuple):
    """A scratch file of bodies. With a `slab` they are still in the source, and `path` is the receipt that says so."""

    path: str
    slab: RawImageFile | None = None


@dataclass(frozen=True)
class Items:
    """The source's items as columns, in the source's order. A column that the source lacks is empty."""

    part: np.ndarray
    position: np.ndarray
    content: np.ndarray
    """A hash of all that the body is made from, as two uint64."""
    check: np.ndarray
    """A hash of the body."""
    rank: np.ndarray
    """The item's place in the seeded order."""
    spool: np.ndarray
    """Which of `spools` has the body, at `offset` and `length`, or -1 if the last version has it. A slab's offsets
    count images."""
    offset: np.ndarray
    length: np.ndarray
    label: np.ndarray
    """A number, an index into `label_names`, or a hash if the item has a list of classes."""
    key: np.ndarray
    """A hash of the path or the id."""
    group: np.ndarray
    """A hash of the group, as it is spelt."""
    caseless_group: np.ndarray
    """That of the group in lower case, or 0 if it has no capitals."""
    input: np.ndarray
    """As `Batch.inputs`."""
    time: np.ndarray
    row_split: np.ndarray
    former: np.ndarray
    """Half of the content under each of the dataset's former schemas: a column for each."""
    annotation_file: np.ndarray
    """Which of `annotation_files` has the item's annotation. The next three give its place there and its hash."""
    annotation_offset: np.ndarray
    annotation_length: np.ndarray
    annotation_check: np.ndarray
    class_lists: ClassLists | None
    """Each item's classes, as indices into `label_names`, if it can have several."""
    label_names: tuple[str, ...] | None
    spools: tuple[Spool, ...]
    annotation_files: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.part)

    def take(self, which: np.ndarray) -> "Items":
        """Some of the items."""
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        taken = {name: c[which] for name, c in columns.items() if isinstance(c, np.ndarray) and len(c)}
        return replace(self, **taken, class_lists=self.class_lists and self.class_lists.take(which))

    def without_ranks(self) -> "Items":
        """The items, once they are cut into shards and their order has served."""
        return replace(self, rank=np.empty(0, np.uint64))

    @property
    def keys(self) -> np.ndarray:
        """`key`, with 0 for each item if the source has none."""
        return self.key if len(self.key) else np.broadcast_to(np.uint64(0), len(self))

    @property
    def tied_groups(self) -> np.ndarray:
        """What the items that must share a split have in common: their group, whatever its letter case."""
        caseless = self.caseless_group
        return np.where(caseless > 0, caseless, self.group) if len(caseless) else self.group

    @property
    def subject(self) -> np.ndarray:
        """What makes two items copies of each other: their `input` where they have one, else all the content."""
        return np.where(self.input > 0, self.input, self.content[:, 0]) if len(self.input) else self.content[:, 0]


def own_splits(part_splits: np.ndarray, row_splits: np.ndarray | None) -> np.ndarray:
    """The split that the source gives each item: its row's, else its part's, else NO_SPLIT."""
    if row_splits is None or not len(row_splits):
        return part_splits
    return np.where(row_splits == NO_SPLIT, part_splits, row_splits).astype(np.int8)


class ItemCollector:
    """Gathers the workers' tables into arrays of the final size, so that they are never in memory all at once.

    The items are `listed` if each has a list of classes.
    """

    def __init__(self, most: int, listed: bool) -> None:
        self._most, self._listed, self._count = most, listed, 0
        self._columns: dict[str, np.ndarray] = {}
        self._waiting: list[tuple[str, int, np.ndarray]] = []
        self._names: dict[str, int] = {}
        self._spools: list[Spool] = []
        self._annotation_files: list[str] = []
        self._lists: list[ClassLists] = []

    def add(self, table: pa.Table, parts: np.ndarray, spool: Spool, annotation_file: str) -> None:
        """Take in one file of items. `parts` has each row's part, and the two files their bodies and annotations."""
        if not len(table):
            return
        offsets = table["body_offset"].to_numpy()
        self._put("part", narrowed(parts))
        self._put("position", narrowed(table["position"].to_numpy()))
        self._put("content", contents_in(table))
        self._put("rank", table["rank"].to_numpy())
        self._put("spool", narrowed(np.where(offsets >= 0, len(self._spools), -1)))
        self._put("offset", offsets.astype(np.uint32))
        self._put("length", table["body_length"].to_numpy())
        for name in _OPTIONAL.keys() & table.column_names:
            self._put(
                name, (table[name].fill_null(_OPTIONAL[name]) if table[name].null_count else table[name]).to_numpy()
            )
        if former := [table[name].to_numpy() for name in table.column_names if name.startswith("former ")]:
            self._put("former", np.stack(former, axis=1))
        if "label" in table.column_names:
            self._put("label", self._numbered(whole(table["label"])))
        if "annotation_offset" in table.column_names:
            self._put("annotation_file", narrowed(np.full(len(table), len(self._annotation_files))))
        if self._listed:
            self._lists.append(self._class_lists(table))
        self._spools.append(spool)
        self._annotation_files.append(annotation_file)
        self._count += len(table)

    def flush(self) -> None:
        """Copy what was added into the arrays, side by side. The tables can then be freed."""

        def copy(waiting: tuple[str, int, np.ndarray]) -> None:
            name, start, values = waiting
            self._columns[name][start : start + len(values)] = values

        in_threads(copy, self._waiting)
        self._waiting.clear()

    def items(self) -> Items:
        """All that was added."""
        self.flush()
        names = [field.name for field in fields(Items) if field.type is np.ndarray]
        columns = {name: self._columns.get(name, np.empty(0, np.uint64))[: self._count] for name in names}
        if "check" not in self._columns and self._count:  # A row's content is the hash of its body.
            columns["check"] = columns["content"][:, 1]
        items = Items(
            **columns,
            class_lists=ClassLists.joined(self._lists) if self._listed and self._count else None,
            label_names=tuple(self._names) or None,
            spools=tuple(self._spools),
            annotation_files=tuple(self._annotation_files),
        )
        in_order = (items.part[1:] >= items.part[:-1]).all()
        return items if in_order else items.take(np.argsort(items.part, kind="stable"))

    def _class_lists(self, table: pa.Table) -> ClassLists:
        """A file of unlabelled items has no such column, and gets empty lists."""
        if "classes" not in table.column_names:
            return ClassLists(np.zeros(len(table) + 1, np.int64), np.empty(0, np.int32))
        classes = whole(table["classes"])
        amounts = None
        if "amounts" in table.column_names:
            amounts = whole(table["amounts"]).filter(classes.is_valid()).flatten().to_numpy()
        return ClassLists(offsets_of(list_lengths(classes)), self._numbered(classes.flatten()), amounts)

    def _numbered(self, labels: pa.Array) -> np.ndarray:
        """Labels as numbers. An unlabelled item gets 0, which nothing reads."""
        if labels.null_count == len(labels):
            return np.zeros(len(labels), np.int8)
        if pa.types.is_integer(labels.type):
            return narrowed(labels.fill_null(0).to_numpy())
        if pa.types.is_floating(labels.type):
            return labels.fill_null(0).to_numpy()
        coded = pc.dictionary_encode(labels)
        numbers = [self._names.setdefault(name, len(self._names)) for name in coded.dictionary.to_pylist()]
        return np.array(numbers, np.int32)[coded.indices.fill_null(0).to_numpy()]

    def _put(self, name: str, values: np.ndarray) -> None:
        if name not in self._columns:
            self._columns[name] = np.zeros((self._most, *values.shape[1:]), values.dtype)
            if _OPTIONAL.get(name):
                self._columns[name].fill(_OPTIONAL[name])
        column = self._columns[name]
        self._columns[name] = column.astype(np.result_type(column, values), copy=False)
        if len(values) < WORTH_A_THREAD:
            self._columns[name][self._count : self._count + len(values)] = values
        else:
            self._waiting.append((name, self._count, values))
