"""The network for texts. Cutting them into words is a layer of it."""

from typing import Any

import keras
from keras import layers, ops

from shardmill.models.networks.base import TrunkAndHead
from shardmill.models.profile import Input, require_inputs


class BagOfWords(TrunkAndHead):
    """One hidden layer, on which words and pairs of words a text has."""

    name = "text"

    def trunk(self) -> tuple[Any, Any]:
        require_inputs(self.card.profile)
        texts = keras.Input((), dtype="string", name="text")
        return texts, bag_of_words(self.card.profile.inputs[0], texts)

    def head(self, features: Any) -> Any:
        return super().head(layers.Dropout(0.5)(layers.Dense(32, activation="relu")(features)))


def bag_of_words(column: Input, texts: Any) -> Any:
    """For each term of the column's vocabulary, whether a text has it."""
    vectorise = layers.TextVectorization(ngrams=2, output_mode="multi_hot", vocabulary=list(column.vocabulary))
    return ops.cast(vectorise(texts), "float32")
