"""Items as a model takes them, whether they come from raw input or from a stored split, and the id of each."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import ColumnError, DataError
from shardmill.modalities.registry import modality_of
from shardmill.models.card import Card
from shardmill.records.arrays import spelt, whole
from shardmill.records.hashes import with_plain_line_ends
from shardmill.schema.features import Feature, Layout
from shardmill.schema.names import find_column, plain
from shardmill.schema.reading import Reading
from shardmill.sources.base import Problem
from shardmill.sources.columns.arrow_types import TEXT
from shardmill.sources.files.kinds import extension_of, kind_of
from shardmill.storage.manifest import Manifest

FILE_ID = "id"
_FEW = 32


@dataclass(frozen=True)
class InputItems:
    """Some items. `table` has the model's files and its `columns`, under the model's names for them.

    `id_name` is what their ids are called, if they have any. Only stored ones may have `labels`.
    """

    sources: pa.Array
    ids: pa.Array
    id_name: str | None
    table: pa.Table
    columns: tuple[Feature, ...]
    layout: Layout
    labels: list[str | float | None] | None = None

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, rows: slice) -> "InputItems":
        table, labels = self.table.slice(rows.start, rows.stop - rows.start), self.labels and self.labels[rows]
        return InputItems(self.sources[rows], self.ids[rows], self.id_name, table, self.columns, self.layout, labels)

    def where(self, kept: np.ndarray) -> "InputItems":
        """Some items of raw input, by a mask."""
        return replace(
            self, sources=self.sources.filter(kept), ids=self.ids.filter(kept), table=self.table.filter(kept)
        )

    def is_like(self, other: "InputItems") -> bool:
        """Whether the two can be `joined`."""
        return (self.layout, self.id_name) == (other.layout, other.id_name) and self.table.schema == other.table.schema


def joined(some: Sequence[InputItems]) -> InputItems:
    """Items of raw input that are alike, end to end."""
    if len(some) == 1:
        return some[0]
    sources, ids = (pa.concat_arrays([getattr(one, name) for one in some]) for name in ("sources", "ids"))
    return replace(
        some[0], sources=sources, ids=ids, table=pa.concat_tables(one.table for one in some).combine_chunks()
    )


@dataclass(frozen=True)
class Needs:
    """What is taken from an input: the `features` that a model reads, and the `id_column` that a user names.

    `version` is the one that the model was trained on. A model of texts finds them in a table's `text_column`.
    A table of more than `most_rows` is refused as soon as that shows. Files newer than `settle_seconds` are left out.
    """

    card: Card
    version: Manifest
    features: frozenset[str] = frozenset()
    id_column: str | None = None
    text_column: str | None = None
    most_rows: int | None = None
    settle_seconds: float = 0

    def is_table(self, path: str) -> bool:
        """Whether a file holds rows, for a model of texts. It does not if the model's own documents were such files."""
        patterns = self.version.recipe.read[0].patterns if self.version.recipe and self.card.format == "texts" else ()
        return kind_of(path) in ("table", "json") and extension_of(path) not in map(extension_of, patterns)

    @property
    def columns(self) -> dict[str, Feature]:
        """The model's features, by the names of the columns that they were read from."""
        return {one.name: one.feature for one in self.card.reading.columns if one.feature.name in self.features}

    @cached_property
    def padded(self) -> frozenset[str]:
        """The columns in which the model tells categories apart by spaces alone, and which must not be trimmed."""
        inputs = self.card.profile.inputs
        names = {one.name for one in inputs if len({*map(str.strip, one.vocabulary)}) < len(one.vocabulary)}
        return frozenset(one.name for one in self.card.reading.columns if one.feature.name in names)

    def check_kind(self, layout: Layout, where: str) -> None:
        """Refuse images for a model of something else, and the reverse."""
        found, own = modality_of(layout), modality_of(self.card.layout)
        if (found.pictured or own.pictured) and found.subject != own.subject:
            raise DataError(
                f"{where} holds another kind of data than the model was trained on ({self.card.layout.kind})."
            )

    def check_files(self, lacking: Mapping[str, str]) -> None:
        """Refuse a file that lacks one of the model's columns, also beside files that have it."""
        reading = self.card.reading
        given = [one.name for one in reading.transform.columns] if reading.transform else []
        spare = {reading.label, reading.split, self.id_among(given)}
        needed = {plain(name).casefold() for name in {*self.columns, *(set(given) - spare)}}
        for name, file in lacking.items():
            if plain(name).casefold() in needed:
                raise DataError(
                    f"The model needs a column that is missing: {file} has no {name}. Add it, empty if it has no "
                    "values, or leave that file out."
                )

    def items(
        self, table: pa.Table, sources: pa.Array, layout: Layout, reading: Reading, where: str, are_files: bool
    ) -> InputItems:
        """From decoded records. A file's id is its name without the extension, unless a column gives it one."""
        read = {column.name: column.feature for column in reading.columns if column.feature.name in table.column_names}
        ids = pa.nulls(len(sources), TEXT)
        if id_name := self.id_among(list(read)):
            ids = as_text(table[read[id_name].name], read[id_name])
        elif are_files:
            stems = [posixpath.splitext(posixpath.basename(source))[0] for source in sources.to_pylist()]
            id_name, ids = FILE_ID, pa.array(stems, TEXT)
        card, modality = self.card, modality_of(self.card.layout)
        # Files, and all that a source without columns gives, have their names already.
        as_named = [one for one in layout.body if one.name in card.reading.files or not card.reading.columns]
        arrays = {one.name: table[one.name] for one in (layout.body if modality.single else as_named)}
        undecoded = set(self.features).difference(card.inputs.files)
        inputs = [one for one in as_named if one.name in undecoded]
        if self.text_column:
            self._refuse_file_names(table[read[self.text_column].name], where)
        if modality.free_text:
            inputs = [card.layout.body[0], *(one for one in inputs if one.name in card.beside)]
            texts = table[(read[self.text_column] if self.text_column else layout.body[0]).name]
            arrays[inputs[0].name] = as_from_files(whole(texts))
        for name, wanted in self.columns.items():
            try:
                found = read[find_column(name, read, "predict", where)]
            except ColumnError as error:
                raise missing_column(error) from None
            inputs.append(found.model_copy(update={"name": wanted.name}))
            arrays[wanted.name] = table[found.name]
        return InputItems(sources, ids, id_name, pa.table(arrays), tuple(inputs), layout)

    def _refuse_file_names(self, texts: pa.ChunkedArray, where: str) -> None:
        """A table whose files were not found would otherwise have their names read as the texts."""
        patterns = self.version.recipe.read[0].patterns if self.version.recipe else ()
        extensions = {"txt", *map(extension_of, patterns)} - {""}
        cells = texts.drop_null()[:_FEW].to_pylist()
        if cells and all(extension_of(cell) in extensions for cell in cells):
            raise DataError(
                f"{self.text_column} in {where} holds names of files, such as {cells[0][:200]}, and no texts. Give a "
                "table that lies in the folder from which those paths lead."
            )

    def id_among(self, names: Sequence[str]) -> str | None:
        """The one that is asked for, else the dataset's `source.id`, else what training took for an id."""
        card = self.card
        left_out = [one.name for one in card.reading.columns if card.profile.left_out.get(one.feature.name) == "an id"]
        by_spelling = {plain(name).casefold(): name for name in names}
        for wanted in filter(None, [self.id_column, card.settings.source.id, card.reading.id, FILE_ID, *left_out]):
            if wanted in names:
                return wanted
            if found := by_spelling.get(plain(wanted).casefold()) or by_spelling.get(f"column_{wanted}"):
                return found
        return None


def as_from_files(texts: pa.Array) -> pa.Array:
    """Texts as the reader of files gives them to a model: with plain line ends, and no byte order mark."""
    return pc.utf8_ltrim(with_plain_line_ends(texts.cast(TEXT).fill_null("")), "\ufeff")


def missing_column(error: ColumnError) -> DataError:
    """The error for input that lacks one of the model's columns."""
    return DataError(f"The model needs a column that is missing: {error.args[1]}")


def in_fuller_batches(found: Iterable[InputItems | Problem]) -> Iterator[InputItems | Problem]:
    """Join neighbours that are few and alike, as files that are named one by one are."""
    held: InputItems | None = None
    for items in found:
        if isinstance(items, Problem):
            yield items
        elif held and len(held) < _FEW and held.is_like(items):
            held = joined([held, items])
        else:
            if held:
                yield held
            held = items
    if held:
        yield held


def as_text(column: pa.Array | pa.ChunkedArray, feature: Feature) -> pa.Array:
    """A column's values as ids."""
    if feature.type == "timestamp":
        times = column.cast(pa.timestamp("us")).to_pylist()
        return pa.array([time and time.isoformat(" ").removesuffix(" 00:00:00") for time in times], TEXT)
    if feature.repeated:
        return pa.array([None if value is None else str(value) for value in column.to_pylist()], TEXT)
    if feature.type == "bytes":
        return pa.array([value and value.decode(errors="backslashreplace") for value in column.to_pylist()], TEXT)
    return spelt(whole(column))  # Arrow writes a float32 with the digits that it was read with.
