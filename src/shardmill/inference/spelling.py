"""A model's input is spelt as its training data was, whether it comes from a CSV, from Parquet or from Python."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from shardmill.errors import DataError
from shardmill.models.card import Card
from shardmill.records.arrays import whole
from shardmill.schema.recipe import FORMAT_SETTINGS, Recipe
from shardmill.sources.columns.arrow_types import TEXT, is_text
from shardmill.sources.columns.categories import as_known, have_other_spellings
from shardmill.sources.columns.cells import numbers_among, without_null_numbers
from shardmill.sources.files.selection import SKIP, SUBMISSION
from shardmill.sources.read.registry import CLASSES
from shardmill.sources.read.rows import FILE_KINDS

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
    """A category that the model lacks gets back the spelling that it was learnt with."""
    for learnt in card.profile.inputs:
        if learnt.role == "category" and learnt.name in table.column_names and is_text(table[learnt.name].type):
            cells = whole(table[learnt.name]).cast(TEXT)
            if (spelled := as_known(cells, pa.array(learnt.vocabulary, TEXT))) is not cells:
                table = table.set_column(table.column_names.index(learnt.name), learnt.name, spelled)
    return table


def may_be_respelt(card: Card) -> bool:
    """Whether `as_learnt` can change anything."""
    return any(have_other_spellings(learnt.vocabulary) for learnt in card.profile.inputs if learnt.role == "category")


def check_as_learnt(tables: Iterable[pa.Table], own_tables: Iterable[pa.Table], card: Card) -> None:
    """Refuse records to score on whose categories `predict` would read another way.

    They reach the model as they are stored. A spelling that its `own_tables` have too is a rare code of its own.
    """
    nulls = {one.feature.name: one.nulls for one in card.reading_for_input().columns}
    strange = {(name, written): meant for table in tables for name, written, meant in _respellings(table, card, nulls)}
    if not strange:
        return
    for table in own_tables:
        for name, written, _ in _respellings(table, card, nulls):
            strange.pop((name, written), None)
        if not strange:
            return
    (name, written), meant = next(iter(strange.items()))
    learnt = repr(meant) if meant else "an empty cell"
    raise DataError(
        f"The input spells {name} another way than the model learnt it, such as {written!r} for {learnt}, "
        "so its score would mislead. Spell it as the dataset's source does."
    )


def _respellings(table: pa.Table, card: Card, nulls: dict[str, tuple[str, ...]]) -> Iterator[tuple[str, str, str]]:
    """Each column and value that `predict` changes, with what it becomes. It reads a typed N/A as an empty cell."""
    for learnt in card.profile.inputs:
        if learnt.role == "category" and (name := learnt.name) in table.column_names and is_text(table[name].type):
            written = pa.table({name: table[name].drop_null().unique()})
            for value, meant in zip(written[name].to_pylist(), as_learnt(written, card)[name].to_pylist(), strict=True):
                if value != meant:
                    yield name, value, meant
                elif value and value.strip() in nulls.get(name, ()) and "" in learnt.vocabulary:
                    yield name, value, ""
