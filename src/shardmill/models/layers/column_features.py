"""A table's columns as one matrix for a network. Scaling, lookups and missing values are layers of it.

All the columns of a kind go through the same few layers. With layers for each, a wide table takes minutes to trace.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from keras import layers, ops

from shardmill.models.layers.columns import numbers_of, picked, side_by_side
from shardmill.models.profile import Input

_FURTHEST = 10  # In deviations. One wild value must not decide a prediction.


def column_features(columns: Sequence[Input], inputs: dict[str, Any]) -> Any:
    """Each column's features side by side, in the order of the columns."""
    blocks = [
        block
        for role, encode in (("number", _numbers), ("category", _categories), ("words", _words))
        if (some := [column for column in columns if column.role == role])
        for block in encode(some, inputs)
    ]
    places: dict[str | None, int] = {column.name: at for at, column in enumerate(columns)}
    owners = np.array([places.get(owner, -1) for block in blocks for owner in block.owners])
    order = np.argsort(owners, kind="stable")[(owners < 0).sum() :]
    return picked(side_by_side([block.features for block in blocks]), order)


def bag_of_words(column: Input, texts: Any) -> Any:
    """For each term of the column's vocabulary, whether a text has it."""
    vectorise = layers.TextVectorization(ngrams=2, output_mode="multi_hot", vocabulary=list(column.vocabulary))
    return ops.cast(vectorise(texts), "float32")


class _Block(NamedTuple):
    """A matrix of features, and the column that each comes from, or None for one that is not needed."""

    features: Any
    owners: list[str | None]


def _numbers(columns: Sequence[Input], inputs: dict[str, Any]) -> list[_Block]:
    """The numbers, standardised, and whether each is missing."""
    values, missing, owners = numbers_of(columns, inputs)
    in_order = list({column.name: column for column in owners}.values())
    scale = 1 / np.concatenate([column.deviation for column in in_order])
    mean = np.concatenate([column.mean for column in in_order])
    scaled = layers.Rescaling(scale.tolist(), (-mean * scale).tolist())(values)
    return [
        _Block(ops.clip(ops.where(missing, 0.0, scaled), -_FURTHEST, _FURTHEST), [column.name for column in owners]),
        _Block(ops.cast(missing, "float32"), [column.name if column.has_nulls else None for column in owners]),
    ]


def _categories(columns: Sequence[Input], inputs: dict[str, Any]) -> list[_Block]:
    """For each column, whether its value is unknown, and for each value of its vocabulary, whether it is that one."""
    values = [value for column in columns for value in column.vocabulary]
    ids = {value: at for at, value in enumerate(dict.fromkeys(values), start=1)}  # 0 is for the unknown ones.
    found = layers.StringLookup(vocabulary=list(ids))(ops.stack([inputs[column.name] for column in columns], axis=1))
    sizes = np.array([len(column.vocabulary) for column in columns])
    for_each_value = picked(found, np.repeat(np.arange(len(columns)), sizes))
    matches = ops.cast(ops.equal(for_each_value, np.array([ids[value] for value in values])), "float32")

    so_far, ends = ops.cumsum(ops.pad(matches, [[0, 0], [1, 0]]), axis=1), np.cumsum(sizes)
    unknown = ops.cast(ops.equal(picked(so_far, ends), picked(so_far, ends - sizes)), "float32")
    return [
        _Block(unknown, [column.name for column in columns]),
        _Block(matches, [column.name for column in columns for _ in column.vocabulary]),
    ]


def _words(columns: Sequence[Input], inputs: dict[str, Any]) -> list[_Block]:
    bags = {column.name: bag_of_words(column, inputs[column.name]) for column in columns}
    return [_Block(bag, [name] * bag.shape[1]) for name, bag in bags.items()]
