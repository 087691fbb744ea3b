"""A model's input is spelt as its training data was, whether it comes from a CSV, from Parquet or from Python."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.models.card import Card
from shardmill.records.arrays import whole
from shardmill.schema.recipe import FORMAT_SETTINGS, Recipe
from shardmill.sources.columns.arrow_types import TEXT, is_text
from shardmill.sources.columns.cells import numbers_among, without_null_numbers
from shardmill.sources.files.selection import SKIP, SUBMISSION
from shardmill.sources.read.registry import CLASSES
from shardmill.sources.read.rows import FILE_KINDS
from shardmill.sources.tables.layout.header import trimmed

_OF_ENTRIES = {"nulls", "day_first", "quotes", "shape", "channels_first", "header_bytes", "footer_bytes", "label_bytes"}
_OF_SOURCE = {*_OF_ENTRIES, "header", "transform", "url_column", "options"}
_OF_CALLER = {*FORMAT_SETTINGS, "transform", "options"}
"""What a caller may say of its input. What the input means is the model's to say."""


def source_for_input(card: Card, recipe: Recipe | None, given: dict[str, Any]) -> dict[str, Any]:
    """The [source] settings for an input: the `given`, else what all the recipe's entries say, else the dataset's."""
    trained = card.settings.source
    source = trained.model_dump(include=_OF_SOURCE)
    entries = [
        one for one in (recipe.read if recipe else ()) if one.reader not in (*FILE_KINDS, SKIP, SUBMISSION, CLASSES)
    ]
    for key in _OF_ENTRIES:
        values = [entry.settings.get(key, source[key]) for entry in entries]
        if values and values.count(values[0]) == len(values):
            source[key] = values[0]
    return source | {key: value for key, value in given.items() if key in _OF_CALLER} | {"splits": False}


def with_learnt_nulls(table: pa.Table, card: Card) -> pa.Table:
    """A number such as -999 is a null in just the columns where it was one. Joined tables may differ in that."""
    for column in card.reading.columns:
        if numbers_among(column.nulls) and (name := column.feature.name) in table.column_names:
            cells = without_null_numbers(whole(table[name]), column)
            table = table.set_column(table.column_names.index(name), name, cells)
    return table


def as_learnt(table: pa.Table, card: Card) -> pa.Table:
    """Input is trimmed, and typed training data was not. So a category gets back the spaces that it was learnt with."""
    for learnt in card.profile.inputs:
        if learnt.role != "category" or learnt.name not in table.column_names or not is_text(table[learnt.name].type):
            continue
        known = pa.array(learnt.vocabulary, TEXT)
        if (bare := trimmed(known)) != known:
            cells = whole(table[learnt.name]).cast(TEXT)
            spelled = pc.coalesce(known.take(pc.index_in(cells, bare)), cells)
            table = table.set_column(table.column_names.index(learnt.name), learnt.name, spelled)
    return table
