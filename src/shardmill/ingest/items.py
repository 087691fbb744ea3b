"""Every item of the source, as arrays. The planner has no Python object for an item."""

from dataclasses import dataclass, fields, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.records.arrays import whole
from shardmill.records.grouping import narrowed
from shardmill.records.index import contents_in


@dataclass(frozen=True)
class Items:
    """The source's items as columns, in the source's order. A column that the source lacks is empty.

    `spool` indexes `spools`, and is -1 where the body is in the last version. `label` is a number, or
    an index into `label_names`. `former` is half of the content under the last version's schema.
    """

    part: np.ndarray
    position: np.ndarray
    content: np.ndarray
    check: np.ndarray
    rank: np.ndarray
    spool: np.ndarray
    offset: np.ndarray
    length: np.ndarray
    label: np.ndarray
    key: np.ndarray
    group: np.ndarray
    former: np.ndarray
    label_names: tuple[str, ...] | None
    spools: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.part)

    def take(self, which: np.ndarray) -> "Items":
        """Some of the items."""
        columns = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: c[which] for name, c in columns.items() if isinstance(c, np.ndarray) and len(c)})


class ItemCollector:
    """Gathers the workers' tables into arrays of the final size, so that they are never in memory all at once."""

    def __init__(self, most: int) -> None:
        self._most, self._count = most, 0
        self._columns: dict[str, np.ndarray] = {}
        self._names: dict[str, int] = {}
        self._spools: list[str] = []

    def add(self, spool: str, parts: np.ndarray, table: pa.Table) -> None:
        """Take in one file of items. `parts` has each row's part, and `spool` is the file of their bodies."""
        offsets = table["offset"].to_numpy()
        self._put("part", narrowed(parts))
        self._put("content", contents_in(table))
        self._put("spool", narrowed(np.where(offsets >= 0, len(self._spools), -1)))
        self._put("position", narrowed(table["position"].to_numpy()))
        self._put("offset", offsets.astype(np.uint32))
        for name in {"check", "rank", "length", "key", "group", "former"} & set(table.column_names):
            self._put(name, (table[name].fill_null(0) if table[name].null_count else table[name]).to_numpy())
        if "label" in table.column_names:
            self._put("label", self._numbered(whole(table["label"])))
        self._spools.append(spool)
        self._count += len(table)

    def _numbered(self, labels: pa.Array) -> np.ndarray:
        if pa.types.is_integer(labels.type):
            return narrowed(labels.to_numpy())
        if pa.types.is_floating(labels.type):
            return labels.to_numpy()
        coded = pc.dictionary_encode(labels)
        numbers = [self._names.setdefault(name, len(self._names)) for name in coded.dictionary.to_pylist()]
        return np.array(numbers, np.int32)[coded.indices.to_numpy()]

    def _put(self, name: str, values: np.ndarray) -> None:
        if name not in self._columns:
            self._columns[name] = np.zeros((self._most, *values.shape[1:]), values.dtype)
        column = self._columns[name]
        self._columns[name] = column = column.astype(np.result_type(column, values), copy=False)
        column[self._count : self._count + len(values)] = values

    def items(self) -> Items:
        """All that was added."""
        names = [field.name for field in fields(Items)[:-2]]
        columns = {name: self._columns.get(name, np.empty(0, np.uint64))[: self._count] for name in names}
        if "check" not in self._columns and self._count:  # A row's content is the hash of its body.
            columns["check"] = columns["content"][:, 1]
        items = Items(**columns, label_names=tuple(self._names) or None, spools=tuple(self._spools))
        in_order = (items.part[1:] >= items.part[:-1]).all()
        return items if in_order else items.take(np.argsort(items.part, kind="stable"))
