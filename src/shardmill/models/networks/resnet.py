"""A pretrained timm ResNet with a new head.

It is rebuilt from its weights' names and shapes in plain Keras layers. keras-hub could load it, but does
not import with every Keras release, and a model made with it would need keras-hub wherever it is used.
"""

import re
from typing import Any

import keras
import numpy as np
from keras import layers

from shardmill.errors import ConfigError
from shardmill.models.card import Card
from shardmill.models.networks.base import TrunkAndHead
from shardmill.models.published import not_rebuilt, published_config, published_weights

# A suffix or an infix, as in resnet50d and resnetaa50, changes the network, and not always its weights' names.
_PLAIN = re.compile(r"resnet\d+|resnext\d+_\d+x\d+d|wide_resnet\d+_2")


def fetch_backbone(name: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """A plain timm ResNet's config and weights. Any other is refused before its weights are fetched."""
    config = published_config(name)
    architecture = config.get("architecture", config.get("model_type"))
    if "architecture" not in config or not _PLAIN.fullmatch(str(architecture)):
        raise not_rebuilt(name, f"its architecture, {architecture}, is not one of timm's plain ResNets")
    if changes := sorted(set(config.get("model_args") or ()) - {"num_classes"}):
        raise not_rebuilt(name, f"its model_args set {', '.join(changes)}")
    return config, published_weights(name)


def _unsupported(name: str) -> ConfigError:
    return not_rebuilt(name, "its weights are not those of a plain ResNet")


class PretrainedResNet(TrunkAndHead):
    """A ResNet whose trunk is frozen. Its last convolutions can be trained in a later phase."""

    name = "backbone"

    def __init__(self, card: Card) -> None:
        super().__init__(card)
        self._dropout = layers.Dropout(0.2)  # Made first, so that its seed does not depend on the trunk's depth.
        self._trunk_convolutions: list[layers.Conv2D] = []

    def trunk(self) -> tuple[Any, Any]:
        image = self.image_input()
        return image, layers.GlobalAveragePooling2D(name="features")(self.stages(image)[-1])

    def stages(self, image: Any) -> list[Any]:
        """The features after each stage: at a quarter of the image's size, an eighth, and so on."""
        builder = _ResNetBuilder(self.card.backbone)
        stages = builder.stages(image)
        self._trunk_convolutions = builder.convolutions
        return stages

    def head(self, features: Any) -> Any:
        return layers.Dense(self.outputs, kernel_initializer="zeros")(self._dropout(features))

    def unfreeze(self, model: keras.Model, count: int) -> None:
        """Normalisation stays frozen: small batches would spoil its statistics."""
        for layer in [layer for layer in model.layers if layer in self._trunk_convolutions][-count:]:
            layer.trainable = True


class _ResNetBuilder:
    """Makes a layer for each of a checkpoint's weights. One that is missing or left over means another network."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._config, self._weights = fetch_backbone(name)
        self.convolutions: list[layers.Conv2D] = []
        self._unused = {key for key in self._weights if not key.startswith("fc.") and not key.endswith("_tracked")}

    def stages(self, image: Any) -> list[Any]:
        """The features of uint8 images after each stage."""
        mean, deviation = (np.array(self._config["pretrained_cfg"][key]) for key in ("mean", "std"))
        x = layers.Rescaling((1 / 255 / deviation).tolist(), (-mean / deviation).tolist())(image)
        x = layers.ReLU()(self._convolved(x, "conv1", "bn1", stride=2))
        x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
        places = (key.removeprefix("layer").split(".") for key in self._weights if key.startswith("layer"))
        after: dict[int, Any] = {}
        for stage, number in sorted({(int(stage), int(number)) for stage, number, *_ in places}):
            x = after[stage] = self._block(x, f"layer{stage}.{number}", stride=2 if stage > 1 and number == 0 else 1)
        if self._unused:
            raise _unsupported(self._name)
        return list(after.values())

    def _block(self, x: Any, block: str, stride: int) -> Any:
        is_bottleneck = f"{block}.conv3.weight" in self._weights
        strides = (1, stride, 1) if is_bottleneck else (stride, 1)
        shortcut = x
        if f"{block}.downsample.0.weight" in self._weights:
            shortcut = self._convolved(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        for at, step in enumerate(strides, start=1):
            x = self._convolved(x, f"{block}.conv{at}", f"{block}.bn{at}", step)
            x = layers.ReLU()(x) if at < len(strides) else x
        return layers.ReLU()(layers.Add()([x, shortcut]))

    def _convolved(self, x: Any, conv: str, norm: str, stride: int) -> Any:
        keys = [f"{conv}.weight", *(f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var"))]
        if not self._unused.issuperset(keys):
            raise _unsupported(self._name)
        self._unused.difference_update(keys)
        kernel, *statistics = (self._weights[key] for key in keys)
        filters, inputs, size, _ = kernel.shape
        if stride > 1 and size > 1:  # PyTorch pads both sides alike, and "same" does not when it strides.
            x = layers.ZeroPadding2D(size // 2)(x)
        padding = "same" if stride == 1 else "valid"
        convolution = layers.Conv2D(
            filters, size, stride, padding, groups=x.shape[-1] // inputs, use_bias=False, trainable=False
        )
        normalisation = layers.BatchNormalization(epsilon=1e-5, trainable=False)
        x = normalisation(convolution(x))
        self.convolutions.append(convolution)
        convolution.set_weights([kernel.transpose(2, 3, 1, 0)])
        normalisation.set_weights(statistics)
        return x
