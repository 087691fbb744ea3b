"""The network for tables. Scaling, lookups and missing values are layers of it.

All the columns of a kind go through the same few layers. With layers for each, a wide table takes minutes to trace.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers, ops

from shardmill.models.networks.base import TrunkAndHead
from shardmill.models.networks.text import bag_of_words
from shardmill.models.profile import Input, require_inputs

_UNUSABLE_NAME = re.compile(
    r"/|^(value|probabilities|input|dense|dropout|add|concatenate|reshape|rescaling|cast|clip|where|isnan"
    r"|logical_or|string_lookup|text_vectorization|stack|take|pad|equal|greater|cumsum)(_\d+)?$"
)
_FURTHEST = 10  # In deviations. One wild value must not decide a prediction.


class LinearAndDeep(TrunkAndHead):
    """A linear model with a small network beside it. The network starts at zero, and learns what a line cannot."""

    name = "table_model"
    output_layers = 2

    def trunk(self) -> tuple[Any, Any]:
        require_inputs(self.card.profile)
        columns = self.card.profile.inputs
        inputs = _inputs(columns)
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
        return inputs, _picked(_side_by_side([block.features for block in blocks]), order)

    def head(self, features: Any) -> Any:
        hidden = layers.Dropout(0.1)(layers.Dense(128, activation="relu")(features))
        hidden = layers.Dense(64, activation="relu")(hidden)
        scores = [layers.Dense(self.outputs, kernel_initializer="zeros")(x) for x in (features, hidden)]
        return layers.Add()(scores)


class _Block(NamedTuple):
    """A matrix of features, and the column that each comes from, or None for one that is not needed."""

    features: Any
    owners: list[str | None]


def _inputs(columns: Sequence[Input]) -> dict[str, Any]:
    inputs: dict[str, Any] = {}

    def declare(name: str, dtype: str, width: int | None = None) -> None:
        # The key is always the column's name. A layer's may not hold a slash, or be that of another layer.
        layer_name = f"input_{len(inputs)}" if _UNUSABLE_NAME.search(name) else name
        inputs[name] = keras.Input((width,) if width else (), dtype=dtype, name=layer_name)

    for column in columns:
        declare(column.name, "float32" if column.role == "number" else "string", column.width)
        if column.flag:
            declare(column.flag, "bool")
    return inputs


def _numbers(columns: Sequence[Input], inputs: dict[str, Any]) -> list[_Block]:
    """The numbers, standardised, and whether each is missing."""
    singles, lists = [c for c in columns if not c.width], [c for c in columns if c.width]
    stacked = [ops.stack([inputs[column.name] for column in singles], axis=1)] if singles else []
    values = _side_by_side([*stacked, *(inputs[column.name] for column in lists)])
    owners = [column for column in (*singles, *lists) for _ in column.mean]

    missing = ops.isnan(values)
    if flags := [inputs[column.flag] for column in owners if column.flag]:
        flagged = np.array([column.flag is not None for column in owners])
        after_a_zero = ops.pad(ops.cast(ops.stack(flags, axis=1), "float32"), [[0, 0], [1, 0]])
        missing = ops.logical_or(missing, ops.greater(_picked(after_a_zero, np.cumsum(flagged) * flagged), 0))
    scale = 1 / np.concatenate([column.deviation for column in (*singles, *lists)])
    mean = np.concatenate([column.mean for column in (*singles, *lists)])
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
    for_each_value = _picked(found, np.repeat(np.arange(len(columns)), sizes))
    matches = ops.cast(ops.equal(for_each_value, np.array([ids[value] for value in values])), "float32")

    so_far, ends = ops.cumsum(ops.pad(matches, [[0, 0], [1, 0]]), axis=1), np.cumsum(sizes)
    unknown = ops.cast(ops.equal(_picked(so_far, ends), _picked(so_far, ends - sizes)), "float32")
    return [
        _Block(unknown, [column.name for column in columns]),
        _Block(matches, [column.name for column in columns for _ in column.vocabulary]),
    ]


def _words(columns: Sequence[Input], inputs: dict[str, Any]) -> list[_Block]:
    bags = {column.name: bag_of_words(column, inputs[column.name]) for column in columns}
    return [_Block(bag, [name] * bag.shape[1]) for name, bag in bags.items()]


def _picked(matrix: Any, places: np.ndarray) -> Any:
    return ops.take(matrix, places.astype(np.int32), axis=1)


def _side_by_side(matrices: list[Any]) -> Any:
    return layers.Concatenate()(matrices) if len(matrices) > 1 else matrices[0]
