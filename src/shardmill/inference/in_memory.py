"""Input that is in memory: the bytes of files, and tables. Nothing is written to a disk.

Most rows hold numbers as numbers and text as text, so that there is nothing to decide. Those become items at once.
Any other cell, such as "1,5" or "31/01/2024", needs all that the readers know, and goes through them as a file does.
"""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shardmill.inference.items import InputItems, Needs, as_from_files, as_text
from shardmill.inference.spelling import as_learnt, may_be_respelt
from shardmill.modalities.registry import modality_of
from shardmill.records.arrays import whole
from shardmill.records.encode import FLOATS
from shardmill.schema.features import Feature
from shardmill.schema.reading import Column
from shardmill.sources.columns.arrow_types import TEXT, is_text
from shardmill.sources.columns.cells import convert, without_null_numbers
from shardmill.sources.columns.numbers import spelt_beyond_doubt
from shardmill.sources.files.listing import Listing
from shardmill.sources.parts import Part, Parts
from shardmill.sources.tables.layout.header import trimmed
from shardmill.storage.folder import Folder
from shardmill.storage.memory import MemoryFolder


def listing_of(name: str, files: Mapping[str, bytes], behind: Folder | None = None) -> Listing:
    """Files as an input that is called `name`. What they name is opened or fetched only if a folder is `behind`."""
    parts = Parts.by_path(Part(path, len(data), "") for path, data in files.items())
    return Listing(name, MemoryFolder(files, behind), parts, single=len(files) == 1, sealed=behind is None)


def listing_of_table(name: str, table: pa.Table, behind: Folder | None = None) -> Listing:
    """A table as such an input."""
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="none")
    return listing_of(name, {f"{name}.parquet": sink.getvalue().to_pybytes()}, behind)


def column_of(cells: Any) -> pa.Array:
    """NaN is an empty cell, as in pandas. Cells of several types, such as 1.5 and "NA", become text, as in a CSV."""
    with contextlib.suppress(pa.ArrowInvalid, pa.ArrowTypeError, OverflowError):
        return pa.array(cells, from_pandas=True)
    return pa.array([None if _is_empty(cell) else _spelt(cell) for cell in cells], pa.string())


def _spelt(cell: Any) -> str:
    return spelt_beyond_doubt(cell) if isinstance(cell, float) else str(cell)


def _is_empty(cell: Any) -> bool:
    return not isinstance(cell, int | list | dict) and not pa.scalar(cell, from_pandas=True).is_valid


class PlainRows:
    """Reads the tables in which no cell is in doubt. `columns` is empty for a model that can be given none such."""

    def __init__(self, needs: Needs) -> None:
        self._needs, card = needs, needs.card
        wanted, self._is_trimmed = needs.columns, bool(card.reading.columns)
        self.columns = [one for one in card.reading_for_input().columns if one.name in wanted]
        if card.inputs.files or card.reading.transform or card.beside:
            self.columns = []
        elif modality_of(card.layout).free_text:
            self.columns = [Column(name=card.layout.body[0].name, feature=card.layout.body[0])]
        self._names = {one.name for one in self.columns}
        self._features = tuple(_as_read(one.feature) for one in self.columns)
        self._may_be_respelt = may_be_respelt(card)

    def items(self, table: pa.Table, sources: Sequence[str]) -> InputItems | None:
        """None if the table lacks a column by its exact name, or has a cell that takes the readers."""
        names, card = table.column_names, self._needs.card
        if not self.columns or not len(table) or len(set(names)) < len(names) or not self._names.issubset(names):
            return None
        arrays, is_text_model = {}, modality_of(card.layout).free_text
        for column in self.columns:
            if (values := self._values(whole(table[column.name]), column)) is None:
                return None
            arrays[column.feature.name] = as_from_files(values) if is_text_model else values
        id_name = self._needs.id_among(names)
        if (ids := self._ids(whole(table[id_name]) if id_name else pa.nulls(len(table)))) is None:
            return None
        values = as_learnt(pa.table(arrays), card) if self._may_be_respelt else pa.table(arrays)
        return InputItems(pa.array(sources, TEXT), ids, id_name, values, self._features, card.layout)

    def _values(self, cells: pa.Array, column: Column) -> pa.Array | None:
        kind, types = column.feature.type, pa.types
        if column.feature.repeated or kind == "bytes":
            return None
        if types.is_null(cells.type):
            return pa.nulls(len(cells), TEXT if kind == "string" else pa.float64())
        if kind in (*FLOATS, "int64") and (types.is_integer(cells.type) or types.is_float64(cells.type)):
            numbers = without_null_numbers(cells, column).to_numpy(zero_copy_only=False).astype(np.float64)
            return None if np.isinf(numbers).any() else pa.array(numbers, from_pandas=True)  # NaN is an empty cell.
        if kind == "bool" and types.is_boolean(cells.type):
            return cells.cast(pa.int64())
        if kind == "string" and is_text(cells.type):
            if not self._is_trimmed:
                return cells
            texts = _filled(cells)
            return convert(texts if column.name in self._needs.padded else trimmed(texts), column, True)[0]
        if kind == "timestamp" and is_text(cells.type):
            for zone in (None, "UTC"):
                with contextlib.suppress(pa.ArrowInvalid):
                    return cells.cast(pa.timestamp("us", zone)).cast(pa.int64())
        return None

    def _ids(self, cells: pa.Array) -> pa.Array | None:
        if pa.types.is_integer(cells.type) or pa.types.is_null(cells.type):
            return as_text(cells, Feature(name="id", type="int64"))
        if is_text(cells.type):
            texts = trimmed(_filled(cells))
            return pc.if_else(pc.equal(texts, ""), None, texts)
        return None


def _filled(texts: pa.Array) -> pa.Array:
    return (texts.fill_null("") if texts.null_count else texts).cast(TEXT)


def _as_read(feature: Feature) -> Feature:
    """A number in the input may have decimals that the training data had not."""
    return Feature(name=feature.name, type="float64") if feature.type in (*FLOATS, "int64") else feature
