"""The network for tables. Scaling, lookups and missing values are layers of it.

All the columns of a kind go through the same few layers. With layers for each, a wide table takes minutes to trace.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from keras import layers, ops

from shardmill.models.networks.base import TrunkAndHead
from shardmill.models.networks.columns import inputs_of, numbers_of, picked, side_by_side
from shardmill.models.networks.text import bag_of_words
from shardmill.models.profile import Input, require_inputs

_FURTHEST = 10  # In deviations. One wild value must not decide a prediction.


class LinearAndDeep(TrunkAndHead):
    """A linear model with a small network beside it. The network starts at zero, and learns what a line cannot."""

    name = "table_model"
    output_layers = 2

    def trunk(self) -> tuple[Any, Any]:
        require_inputs(self.card.profile)
        columns = self.card.profile.inputs
        inputs = inputs_of(columns)
        blocks = [
            block
            for role, encode in (("number", _numbers), ("category", _categories), ("words", _words))
            if (some := [column for column in columns if column.role == role])
            for block in encode(some, inputs)
        ]
        # The weights expect each column's features side by side, in the order of the columns.
        places: dict[str | None, int] = {column.name: at for at, column in enumerate(columns)}
        owners = np.array([places.get(owner, -1) for block in blocks for owner in block.owners])
        order = np.argsort(owners, kind="stable")[(owners < 0).sum() :]
        return inputs, picked(side_by_side([block.features for block in blocks]), order)

    def head(self, features: Any) -> Any:
        hidden = layers.Dropout(0.1)(layers.Dense(128, activation="relu")(features))
        hidden = layers.Dense(64, activation="relu")(hidden)
        scores = [layers.Dense(self.outputs, kernel_initializer="zeros")(x) for x in (features, hidden)]
        return layers.Add()(scores)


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
