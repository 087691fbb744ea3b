"""A checkpoint's weights, as frozen layers. One that is missing or left over means another network."""

from collections.abc import Collection, Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from shardmill.models.layers.sequences import places_in
from shardmill.models.published import not_rebuilt, published_config, published_weights


class Weights:
    """The weights of the backbone `name`, without a `prefix` to their keys, and without the `unused` ones."""

    def __init__(self, name: str, prefix: str, unused: tuple[str, ...], epsilon: float) -> None:
        self._name, self._epsilon = name, epsilon
        found = {key.removeprefix(prefix): value for key, value in published_weights(name).items()}
        self._left = {
            key.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias"): value
            for key, value in found.items()
            if not key.startswith(unused)
        }

    def take(self, key: str) -> np.ndarray:
        """A weight, which is then used up."""
        if key not in self._left:
            raise not_rebuilt(self._name, f"it lacks the weight {key}")
        return self._left.pop(key).astype(np.float32, copy=False)

    def check_all_taken(self) -> None:
        """Call it once the network is built."""
        if self._left:
            raise not_rebuilt(self._name, f"it has the unknown weight {min(self._left)}")

    def dense(self, x: Any, key: str, name: str, activation: str | None = None) -> Any:
        """A linear layer."""
        kernel, bias = self.take(f"{key}.weight"), self.take(f"{key}.bias")
        return frozen(layers.Dense(len(bias), activation, kernel_initializer="zeros", name=name), [kernel.T, bias], x)

    def norm(self, x: Any, key: str, name: str) -> Any:
        """A layer normalisation."""
        norm = layers.LayerNormalization(epsilon=self._epsilon, name=name)
        return frozen(norm, [self.take(f"{key}.weight"), self.take(f"{key}.bias")], x)

    def attention(
        self, x: Any, keys: Sequence[str], heads: int, name: str, unbiased: Collection[str] = (), **call: Any
    ) -> Any:
        """Self-attention. The `keys` are of its query, key, value and output, and the `unbiased` ones have no bias."""
        width, weights = x.shape[-1], []
        for key in keys[:3]:
            bias = np.zeros(width, np.float32) if key in unbiased else self.take(f"{key}.bias")
            weights += [self.take(f"{key}.weight").T.reshape(width, heads, -1), bias.reshape(heads, -1)]
        weights += [self.take(f"{keys[3]}.weight").T.reshape(heads, -1, width), self.take(f"{keys[3]}.bias")]
        attention = layers.MultiHeadAttention(heads, width // heads, kernel_initializer="zeros", name=name)
        return frozen(attention, weights, x, x, **call)


def checked_config(name: str, *model_types: str) -> dict[str, Any]:
    """The config of a transformer of one of these types. Any other is refused before its weights are fetched."""
    config: dict[str, Any] = published_config(name)
    if config.get("model_type") not in model_types:
        raise not_rebuilt(name, f"its model_type is {config.get('model_type')}")
    usual = {"hidden_act": "gelu", "activation_function": "gelu", "position_embedding_type": "absolute"}
    for key, value in usual.items():
        if config.get(key, value) != value:
            raise not_rebuilt(name, f"its {key} is {config[key]}")
    return config


def frozen(layer: keras.Layer, weights: list[np.ndarray], *inputs: Any, **call: Any) -> Any:
    """What a layer with these weights gives."""
    outputs = layer(*inputs, **call)
    layer.set_weights(weights)
    layer.trainable = False
    return outputs


def with_positions(tokens: Any, positions: np.ndarray) -> Any:
    """Each token, plus the row of `positions` for its place."""
    places = places_in(tokens[:, :, 0])
    table = layers.Embedding(*positions.shape, embeddings_initializer="zeros", name="token_positions")
    return layers.Add()([tokens, frozen(table, [positions], places)])


def mean_where(tokens: Any, counts: Any) -> Any:
    """The mean of each record's tokens, of those for which `counts` is true."""
    shares = ops.expand_dims(ops.cast(counts, tokens.dtype), 2)
    return ops.sum(tokens * shares, axis=1) / ops.maximum(ops.sum(shares, axis=1), 1)
