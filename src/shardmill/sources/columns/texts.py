"""Columns as text, for keys and for the names of classes."""

import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from shardmill.records.arrays import spelt, whole
from shardmill.sources.columns.arrow_types import TEXT, is_bytes, simplified


def as_texts(cells: pa.Array) -> pa.Array:
    """Cells as text. A null, and whatever is no plain value, is the empty text."""
    if isinstance(cells, pa.ExtensionArray):
        cells = simplified(cells)
    if pa.types.is_nested(cells.type) or is_bytes(cells.type):
        return pa.repeat(pa.scalar("", TEXT), len(cells))
    return spelt(cells).fill_null("")


def coded(cells: pa.Array) -> tuple[np.ndarray, list[str]]:
    """Each cell's place among the column's distinct texts, and those texts."""
    if not isinstance(cells, pa.DictionaryArray):
        cells = as_texts(cells).dictionary_encode()
    texts = [*as_texts(cells.dictionary).to_pylist(), ""]
    return cells.indices.fill_null(len(texts) - 1).to_numpy(), texts


def stacked(pieces: Sequence[pa.Array]) -> pa.Array:
    """Pieces of a column, end to end. If no one type holds them all, they become text."""
    if len(pieces) < 2:
        return pieces[0] if pieces else pa.nulls(0)
    try:
        tables = [pa.table({"cells": piece}) for piece in pieces]
        return whole(pa.concat_tables(tables, promote_options="permissive")["cells"])
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        return pa.concat_arrays([spelled_out(piece) for piece in pieces])


def spelled_out(cells: pa.Array) -> pa.Array:
    """Any cells as text, with lists and objects as JSON."""
    cells = simplified(cells)
    if pa.types.is_nested(cells.type) or is_bytes(cells.type):
        return pa.array([cell if cell is None else json.dumps(cell, default=str) for cell in cells.to_pylist()], TEXT)
    return spelt(cells)
