"""A *piece* is some parts of a raw input, with all that any process needs to read them as a model's items."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from shardmill.errors import ConfigError, DataError
from shardmill.inference.items import InputItems, Needs
from shardmill.inference.spelling import as_learnt, with_learnt_nulls
from shardmill.modalities.raw_image import without_alpha
from shardmill.records.arrays import list_lengths, whole
from shardmill.records.decode import decode_bodies
from shardmill.records.index import source_names
from shardmill.schema.features import Layout
from shardmill.schema.reading import Reading
from shardmill.sources.base import Batch, Problem, Reader
from shardmill.sources.parts import Part, printable
from shardmill.sources.tables.encode.reader import TableReader
from shardmill.storage.locations import is_url

NO_ITEMS = "It holds no items of the model's kind."


@dataclass(frozen=True)
class InputOrigin:
    """The input that some items come from. Their paths lead from `folder`, but for its `own_file`, if it is one."""

    name: str
    folder: str
    own_file: str | None = None
    has_links: bool = False
    is_alone: bool = True
    """One of several inputs that cannot be read is a reject, and no error."""

    def in_full(self, source: str) -> str:
        """An item's name within the input, as a path that the user can open."""
        if self.has_links and is_url(source):
            return source
        if self.own_file and (source == self.own_file or source.startswith(f"{self.own_file}:")):
            return printable(self.name) + source.removeprefix(self.own_file)
        return os.path.join(self.folder, source)


@dataclass(frozen=True)
class Piece:
    """It takes the path that the training data took: the same reader and encoder."""

    origin: InputOrigin
    reader: Reader
    parts: tuple[Part, ...]
    layout: Layout
    reading: Reading
    text_column: str | None

    def read(self, needs: Needs) -> Iterator[InputItems | Problem]:
        """Its items, some megabytes at a time, and those that cannot be read."""
        needs = replace(needs, text_column=self.text_column)
        names = pa.array([self.origin.in_full(part.name) for part in self.parts], pa.large_string())
        for found in self.reader.read(self.parts, lambda contents: np.zeros(len(contents), bool)):
            if isinstance(found, Batch):
                sources, are_files = source_names(names.take(found.part), found.positions), not found.positions.any()
                table = decode_bodies(found.bodies, self.layout.body)
                items = needs.items(table, sources, self.layout, self.reading, self.origin.name, are_files)
                if isinstance(self.reader, TableReader) and self.reader.written_id and found.keys:
                    items = replace(items, ids=found.keys.cast(items.ids.type))  # 7.10 is not the id 7.1.
                yield from _with_whole_lists(replace(items, table=_as_in_training(items, needs)), needs)
            else:
                _, problem = found
                yield problem._replace(source=self.origin.in_full(problem.source))


def read_pieces(pieces: Iterable[Piece | Problem], needs: Needs, filled: set[str]) -> Iterator[InputItems | Problem]:
    """The items of some pieces. `filled` gains the names of the inputs that give an item or a reject."""
    for piece in pieces:
        if isinstance(piece, Problem):
            yield piece
            continue
        try:
            for found in piece.read(needs):
                if isinstance(found, InputItems) or found.reason:
                    filled.add(piece.origin.name)
                yield found
        except (DataError, ConfigError) as error:
            if piece.origin.is_alone:
                raise
            filled.add(piece.origin.name)
            yield Problem(printable(piece.origin.name), str(error))


def _with_whole_lists(items: InputItems, needs: Needs) -> Iterator[InputItems | Problem]:
    """The items whose lists have the lengths that the model takes, and a reject for each other."""
    lists = {feature.name for feature in items.columns if feature.repeated}
    for learnt in (one for one in needs.card.profile.inputs if one.width and one.name in lists):
        fits = list_lengths(whole(items.table[learnt.name])) == learnt.width
        if not fits.all():
            reason = f"{learnt.name} is not a list of {learnt.width} numbers"
            yield from (Problem(source, reason) for source in items.sources.filter(~fits).to_pylist())
            items = items.where(fits)
    if len(items):
        yield items


def _as_in_training(items: InputItems, needs: Needs) -> pa.Table:
    shape = needs.card.image_shape
    if items.layout.kind == "raw_image" and shape and shape.depth < 4:
        return without_alpha(items.table)
    return as_learnt(with_learnt_nulls(items.table, needs.card), needs.card)
