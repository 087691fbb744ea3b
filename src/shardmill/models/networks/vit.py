"""A pretrained vision transformer, DINOv2 or ViT, with a new head.

It is rebuilt from the weights that `transformers` publishes, in Keras's own layers, so the saved model loads anywhere.
"""

import math
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from shardmill.errors import ConfigError
from shardmill.models.encoders.weights import Weights, checked_config, frozen, with_positions
from shardmill.models.networks.base import TrunkAndHead
from shardmill.models.published import not_rebuilt, published_config

_HEADS = ("classifier.", "pooler.")
_MASK_TOKEN = "embeddings.mask_token"  # It stands in for hidden patches, in pretraining only.


@dataclass(frozen=True)
class _Family:
    """What a `model_type` calls the parts of a block, and the epsilon that its config may leave unsaid."""

    first_norm: str
    second_norm: str
    widen: str
    narrow: str
    scales_branches: bool
    epsilon: float


_FAMILIES = {
    "dinov2": _Family("norm1", "norm2", "mlp.fc1", "mlp.fc2", scales_branches=True, epsilon=1e-6),
    "vit": _Family(
        "layernorm_before",
        "layernorm_after",
        "intermediate.dense",
        "output.dense",
        scales_branches=False,
        epsilon=1e-12,
    ),
}


class PretrainedTransformer(TrunkAndHead):
    """A transformer whose trunk is frozen, and gives the class token beside the mean patch token.

    Its last blocks can be unfrozen.
    """

    name = "backbone"

    def trunk(self) -> tuple[Any, Any]:
        image = self.image_input()
        return image, transformer_features(self.card.backbone, image)

    def head(self, features: Any) -> Any:
        """The normalisation only standardises, by statistics that are set once from the train split."""
        standardised = layers.BatchNormalization(center=False, scale=False, epsilon=1e-6, trainable=False)
        return layers.Dense(self.outputs, kernel_initializer="zeros")(layers.Dropout(0.2)(standardised(features)))

    def unfreeze(self, model: keras.Model, count: int) -> None:
        parts = [part for one in model.layers for part in (one.layers if isinstance(one, keras.Model) else [one])]
        blocks = [layer.name.removesuffix("attention") for layer in parts if layer.name.endswith("_attention")]
        for layer in parts:
            if layer.name.startswith(tuple(blocks[-count:])):
                layer.trainable = True


def transformer_features(name: str, image: Any) -> Any:
    """The features that the backbone of this Hugging Face id or folder gives for uint8 images."""
    return _TransformerBuilder(name).features(image)


class _TransformerBuilder:
    def __init__(self, name: str) -> None:
        self._name, self._config = name, checked_config(name, *_FAMILIES)
        model_type = self._config["model_type"]
        self._family = _FAMILIES[model_type]
        self._preprocessing = published_config(name, "preprocessor_config.json")
        epsilon = self._config.get("layer_norm_eps", self._family.epsilon)
        self._weights = Weights(name, f"{model_type}.", (*_HEADS, _MASK_TOKEN), epsilon)

    def features(self, image: Any) -> Any:
        x = self._tokens(self._normalised(image))
        for number in range(self._config.get("num_hidden_layers", 12)):
            x = self._block(x, f"encoder.layer.{number}", f"block{number}")
        x = self._weights.norm(x, "layernorm", "last_norm")
        self._weights.check_all_taken()
        return layers.Concatenate(name="features")([x[:, 0], layers.GlobalAveragePooling1D()(x[:, 1:])])

    def _normalised(self, image: Any) -> Any:
        given = self._preprocessing
        scale = given.get("rescale_factor", 1 / 255) if given.get("do_rescale", True) else 1.0
        if not given.get("do_normalize", True):
            return layers.Rescaling(scale)(image)
        if not {"image_mean", "image_std"} <= given.keys():
            raise not_rebuilt(self._name, "its preprocessor_config.json lacks image_mean or image_std")
        mean, deviation = np.array(given["image_mean"]), np.array(given["image_std"])
        return layers.Rescaling((scale / deviation).tolist(), (-mean / deviation).tolist())(image)

    def _tokens(self, image: Any) -> Any:
        """A token for each patch, after one of zeros. The class token is added to that, as part of its position."""
        kernel, bias = (
            self._weights.take(f"embeddings.patch_embeddings.projection.{part}") for part in ("weight", "bias")
        )
        width, channels, *patch = kernel.shape
        if channels != image.shape[-1]:
            raise not_rebuilt(self._name, f"it reads images of {channels} channels")
        rows, columns = image.shape[1] // patch[0], image.shape[2] // patch[1]
        if not rows * columns:
            raise ConfigError(f"train.image_size: {self._name} needs {max(patch)} pixels or more, for one patch.")
        projection = layers.Conv2D(width, patch, patch, kernel_initializer="zeros", name="patches")
        patches = frozen(projection, [kernel.transpose(2, 3, 1, 0), bias], image)
        tokens = layers.ZeroPadding1D((1, 0))(layers.Reshape((rows * columns, width))(patches))

        learnt = self._weights.take("embeddings.position_embeddings")[0]
        side = math.isqrt(len(learnt) - 1)
        if self._config.get("image_size", 224) // patch[0] != side or side * side != len(learnt) - 1:
            raise not_rebuilt(self._name, "its positions are not those of a square image")
        grid = _bicubic(learnt[1:].reshape(side, side, width), rows, columns).reshape(-1, width)
        positions = np.concatenate([learnt[:1] + self._weights.take("embeddings.cls_token")[0], grid])
        return with_positions(tokens, positions)

    def _block(self, x: Any, key: str, name: str) -> Any:
        normed = self._weights.norm(x, f"{key}.{self._family.first_norm}", f"{name}_norm1")
        x = self._joined(x, self._attention(normed, f"{key}.attention", f"{name}_attention"), f"{key}.layer_scale1")
        normed = self._weights.norm(x, f"{key}.{self._family.second_norm}", f"{name}_norm2")
        return self._joined(x, self._feed_forward(normed, key, name), f"{key}.layer_scale2")

    def _joined(self, x: Any, branch: Any, key: str) -> Any:
        if self._family.scales_branches:
            branch = layers.Rescaling(self._weights.take(f"{key}.lambda1").tolist())(branch)
        return layers.Add()([x, branch])

    def _attention(self, x: Any, key: str, name: str) -> Any:
        keys = [*(f"{key}.attention.{part}" for part in ("query", "key", "value")), f"{key}.output.dense"]
        unbiased = [] if self._config.get("qkv_bias", True) else keys[:3]
        return self._weights.attention(x, keys, self._config.get("num_attention_heads", 12), name, unbiased)

    def _feed_forward(self, x: Any, key: str, name: str) -> Any:
        if self._config.get("use_swiglu_ffn"):  # As in DINOv2's giant.
            gate, value = ops.split(self._weights.dense(x, f"{key}.mlp.weights_in", f"{name}_widen"), 2, axis=-1)
            return self._weights.dense(ops.silu(gate) * value, f"{key}.mlp.weights_out", f"{name}_narrow")
        wide = self._weights.dense(x, f"{key}.{self._family.widen}", f"{name}_widen", "gelu")
        return self._weights.dense(wide, f"{key}.{self._family.narrow}", f"{name}_narrow")


def _bicubic(grid: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Positions for another number of patches, as PyTorch interpolates them. Keras's bicubic has another kernel."""
    down, across = _cubic_weights(grid.shape[0], rows), _cubic_weights(grid.shape[1], columns)
    return np.einsum("ri,cj,ijw->rcw", down, across, grid.astype(np.float64), optimize=True).astype(np.float32)


def _cubic_weights(old: int, new: int) -> np.ndarray:
    """What each of `new` points takes from each of `old`: Keys's kernel with a = -0.75, and the edges repeated."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int)[:, None] + np.arange(-1, 3)
    a, d = -0.75, np.abs(taps - centres[:, None])
    shares = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))
    weights = np.zeros((new, old))
    np.add.at(weights, (np.arange(new)[:, None], taps.clip(0, old - 1)), shares)
    return weights
