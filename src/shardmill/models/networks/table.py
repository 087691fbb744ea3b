"""The network of the model `table`."""

from typing import Any

from keras import layers

from shardmill.models.networks.base import TrunkAndHead
from shardmill.models.networks.column_features import column_features
from shardmill.models.networks.columns import inputs_of
from shardmill.models.profile import require_inputs


class LinearAndDeep(TrunkAndHead):
    """A linear model with a small network beside it. The network starts at zero, and learns what a line cannot."""

    name = "table_model"
    output_layers = 2

    def trunk(self) -> tuple[Any, Any]:
        require_inputs(self.card.profile)
        inputs = inputs_of(self.card.profile.inputs)
        return inputs, column_features(self.card.profile.inputs, inputs)

    def head(self, features: Any) -> Any:
        hidden = layers.Dropout(0.1)(layers.Dense(128, activation="relu")(features))
        hidden = layers.Dense(64, activation="relu")(hidden)
        scores = [layers.Dense(self.outputs, kernel_initializer="zeros")(x) for x in (features, hidden)]
        return layers.Add()(scores)
