"""The network for tables. Scaling, lookups and missing values are layers of it."""

import re
from typing import Any

import keras
from keras import layers, ops

from shardmill.models.networks.base import TrunkAndHead
from shardmill.models.networks.text import bag_of_words
from shardmill.models.profile import Input, require_inputs

_UNUSABLE_NAME = re.compile(
    r"/|^(value|probabilities|input|dense|dropout|add|concatenate|reshape|rescaling|cast|clip|where|isnan|one_hot"
    r"|logical_or|expand_dims|string_lookup|text_vectorization)(_\d+)?$"
)
_FURTHEST = 10  # In deviations. One wild value must not decide a prediction.


class LinearAndDeep(TrunkAndHead):
    """A linear model with a small network beside it. The network starts at zero, and learns what a line cannot."""

    name = "table_model"
    output_layers = 2

    def trunk(self) -> tuple[Any, Any]:
        require_inputs(self.card.profile)
        inputs: dict[str, Any] = {}
        encoded = [piece for column in self.card.profile.inputs for piece in _encoded(column, inputs)]
        return inputs, layers.Concatenate()(encoded) if len(encoded) > 1 else encoded[0]

    def head(self, features: Any) -> Any:
        hidden = layers.Dropout(0.1)(layers.Dense(128, activation="relu")(features))
        hidden = layers.Dense(64, activation="relu")(hidden)
        scores = [layers.Dense(self.outputs, kernel_initializer="zeros")(x) for x in (features, hidden)]
        return layers.Add()(scores)


def _encoded(column: Input, inputs: dict[str, Any]) -> list[Any]:
    """A column as numbers. The `keras.Input`s that it needs are added to `inputs`."""

    def declare(name: str, dtype: str) -> Any:
        # The key is always the column's name. A layer's may not hold a slash, or be that of another layer.
        layer_name = f"input_{len(inputs)}" if _UNUSABLE_NAME.search(name) else name
        inputs[name] = keras.Input((column.width,) if column.width else (), dtype=dtype, name=layer_name)
        return inputs[name]

    if column.role == "words":
        return [bag_of_words(column, declare(column.name, "string"))]
    if column.role == "category":
        ids = layers.StringLookup(vocabulary=list(column.vocabulary))(declare(column.name, "string"))
        return [ops.one_hot(ids, len(column.vocabulary) + 1)]

    shape = (column.width or 1,)
    values = layers.Reshape(shape)(declare(column.name, "float32"))
    missing = ops.isnan(values)
    if column.flag:
        missing = ops.logical_or(missing, ops.expand_dims(declare(column.flag, "bool"), 1))
    scale = [1 / deviation for deviation in column.deviation]
    scaled = layers.Rescaling(scale, [-mean * factor for mean, factor in zip(column.mean, scale, strict=True)])(values)
    scaled = ops.clip(ops.where(missing, 0.0, scaled), -_FURTHEST, _FURTHEST)
    return [scaled, ops.cast(missing, "float32")] if column.has_nulls else [scaled]
