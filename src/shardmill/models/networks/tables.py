"""The networks of the models `table` and `text`. Scaling numbers and cutting texts into words are layers of them."""

from typing import Any

from keras import layers

from shardmill.errors import ConfigError
from shardmill.models.layers.column_features import bag_of_words, column_features
from shardmill.models.layers.columns import inputs_of
from shardmill.models.networks.base import TrunkAndHead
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


class BagOfWords(TrunkAndHead):
    """One hidden layer, on which words and pairs of words a text has."""

    name = "text"

    def trunk(self) -> tuple[Any, Any]:
        require_inputs(self.card.profile)
        first = next((column for column in self.card.profile.inputs if column.role == "words"), None)
        if first is None:
            raise ConfigError("train.model: text does not read tables that have no column of text.")
        texts = self.named_input(first.name)
        return {first.name: texts}, bag_of_words(first, texts)

    def head(self, features: Any) -> Any:
        return super().head(layers.Dropout(0.5)(layers.Dense(32, activation="relu")(features)))
