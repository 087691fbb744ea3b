"""A pretrained timm ResNet with a new head.

It is rebuilt from its weights' names and shapes in plain Keras layers. keras-hub could load it, but does
not import with every Keras release, and a model made with it would need keras-hub wherever it is used.
"""

import json
import os
from typing import Any

import keras
import numpy as np
from keras import layers
from safetensors import SafetensorError
from safetensors.numpy import load_file

from shardmill.errors import ConfigError, TrainingError
from shardmill.models.card import Card
from shardmill.models.networks.base import TrunkAndHead

_PLAIN = ("resnet", "resnext", "wide_resnet")
_WAY_OUT = (
    "Give a folder that holds the model's config.json and model.safetensors with --model FOLDER, "
    "or train from scratch with --model cnn."
)


def fetch_backbone(name: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Its config and weights, from a folder or from Hugging Face."""
    from huggingface_hub import hf_hub_download

    def path(file: str) -> str:
        if os.path.isdir(name):
            return os.path.join(name, file)
        repository = name.removeprefix("hf://")
        try:  # What is cached needs no network, and stays the same for a resumed run.
            return str(hf_hub_download(repository, file, local_files_only=True))
        except OSError:
            return str(hf_hub_download(repository, file))

    try:
        with open(path("config.json"), encoding="utf-8") as file:
            config = json.load(file)
        if not str(config.get("architecture")).startswith(_PLAIN):
            raise _unsupported(name)
        return config, load_file(path("model.safetensors"))
    except ConfigError:
        raise
    except (Exception, SafetensorError) as error:
        raise TrainingError(
            f"The pretrained weights of {name} cannot be had ({type(error).__name__}). {_WAY_OUT}"
        ) from error


def _unsupported(name: str) -> ConfigError:
    return ConfigError(
        f"train.model: {name} is not one of timm's plain ResNets or ResNeXts, such as timm/resnet50.a1_in1k. "
        "Build another architecture in your own module:function."
    )


class PretrainedResNet(TrunkAndHead):
    """The trunk is frozen. Its last convolutions can be trained in a later phase."""

    name = "backbone"

    def __init__(self, card: Card) -> None:
        super().__init__(card)
        self._dropout = layers.Dropout(0.2)  # Made first, so that its seed does not depend on the trunk's depth.

    def trunk(self) -> tuple[Any, Any]:
        image = self.image_input()
        return image, _ResNetBuilder(self.card.model).features(image)

    def head(self, features: Any) -> Any:
        return layers.Dense(self.outputs, kernel_initializer="zeros")(self._dropout(features))

    def unfreeze(self, model: keras.Model, count: int) -> None:
        """Normalisation stays frozen: small batches would spoil its statistics."""
        for layer in [layer for layer in model.layers if isinstance(layer, layers.Conv2D)][-count:]:
            layer.trainable = True


class _ResNetBuilder:
    """Makes a layer for each of a checkpoint's weights. One that is missing or left over means another network."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._config, self._weights = fetch_backbone(name)
        self._unused = {key for key in self._weights if not key.startswith("fc.") and not key.endswith("_tracked")}

    def features(self, image: Any) -> Any:
        """The pooled features of uint8 images."""
        mean, deviation = (np.array(self._config["pretrained_cfg"][key]) for key in ("mean", "std"))
        x = layers.Rescaling((1 / 255 / deviation).tolist(), (-mean / deviation).tolist())(image)
        x = layers.ReLU()(self._convolved(x, "conv1", "bn1", stride=2))
        x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
        places = (key.removeprefix("layer").split(".") for key in self._weights if key.startswith("layer"))
        for stage, number in sorted({(int(stage), int(number)) for stage, number, *_ in places}):
            x = self._block(x, f"layer{stage}.{number}", stride=2 if stage > 1 and number == 0 else 1)
        if self._unused:
            raise _unsupported(self._name)
        return layers.GlobalAveragePooling2D()(x)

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
        convolution.set_weights([kernel.transpose(2, 3, 1, 0)])
        normalisation.set_weights(statistics)
        return x
