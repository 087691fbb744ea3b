"""The network for texts. Cutting them into words is a layer of it."""

from typing import Any

from keras import layers

from shardmill.errors import ConfigError
from shardmill.models.networks.base import TrunkAndHead
from shardmill.models.networks.column_features import bag_of_words
from shardmill.models.profile import require_inputs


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
