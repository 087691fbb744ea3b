"""Ask a model what it would say if a record had another's values in some of its inputs.

A column is swapped with its flag of missing values, and with its part of any stored features.
"""

from collections.abc import Collection, Mapping

import numpy as np

from shardmill.modalities.table import MISSING_SUFFIX
from shardmill.models.card import Card
from shardmill.models.inputs import FEATURES

Rows = dict[str, np.ndarray]


def swappable(card: Card, taken: Collection[str]) -> list[str]:
    """The inputs of a model or a head that has `taken` these arrays, in the records' order."""
    names = {*taken, *(card.trunk_inputs if FEATURES in taken else ())}
    return [name for name in (*card.inputs.files, *(one.name for one in card.inputs.columns)) if name in names]


def swapped(card: Card, rows: Rows, donors: Rows, is_swapped: Mapping[str, np.ndarray]) -> Rows:
    """The rows, with the donors' values where an input `is_swapped`."""
    mixed = dict(rows)
    for name, marks in is_swapped.items():
        for key in {name, name + MISSING_SUFFIX} & rows.keys():
            mixed[key] = np.where(marks.reshape(-1, *[1] * (rows[key].ndim - 1)), donors[key], rows[key])
    if FEATURES in rows:
        never = np.zeros(len(rows[FEATURES]), bool)
        marks = np.stack([is_swapped.get(name, never) for name in card.trunk_inputs], axis=1)
        width = rows[FEATURES].shape[1] // marks.shape[1]
        mixed[FEATURES] = np.where(np.repeat(marks, width, axis=1), donors[FEATURES], rows[FEATURES])
    return mixed


def rows_at(rows: Rows, places: np.ndarray) -> Rows:
    """Some of the rows."""
    return {name: values[places] for name, values in rows.items()}
