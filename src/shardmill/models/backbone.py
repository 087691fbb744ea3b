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
from shardmill.models.head import finished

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
        with open(path("config.json")) as file:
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


def features(image: Any, name: str) -> Any:
    """The pooled features of uint8 images, from frozen layers."""
    config, weights = fetch_backbone(name)
    unused = {key for key in weights if not key.startswith("fc.") and not key.endswith("num_batches_tracked")}

    def convolved(x: Any, conv: str, norm: str, stride: int = 1) -> Any:
        keys = [f"{conv}.weight", *(f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var"))]
        if not unused.issuperset(keys):
            raise _unsupported(name)
        unused.difference_update(keys)
        kernel, *statistics = (weights[key] for key in keys)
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

    mean, deviation = (np.array(config["pretrained_cfg"][key]) for key in ("mean", "std"))
    x = layers.Rescaling((1 / 255 / deviation).tolist(), (-mean / deviation).tolist())(image)
    x = layers.ReLU()(convolved(x, "conv1", "bn1", stride=2))
    x = layers.MaxPooling2D(3, 2)(layers.ZeroPadding2D(1)(x))
    blocks = sorted({tuple(map(int, key[5:].split(".")[:2])) for key in weights if key.startswith("layer")})
    for stage, number in blocks:
        block, stride = f"layer{stage}.{number}", 2 if stage > 1 and number == 0 else 1
        strides = (1, stride, 1) if f"{block}.conv3.weight" in weights else (stride, 1)
        shortcut = x
        if f"{block}.downsample.0.weight" in weights:
            shortcut = convolved(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        for at, step in enumerate(strides, start=1):
            x = convolved(x, f"{block}.conv{at}", f"{block}.bn{at}", step)
            x = layers.ReLU()(x) if at < len(strides) else x
        x = layers.ReLU()(layers.Add()([x, shortcut]))
    if unused:
        raise _unsupported(name)
    return layers.GlobalAveragePooling2D()(x)


def backbone(card: Card) -> keras.Model:
    image = keras.Input(card.image_shape, dtype="uint8", name="image")
    scores = layers.Dense(card.outputs, kernel_initializer="zeros")(layers.Dropout(0.2)(features(image, card.model)))
    return keras.Model(image, finished(scores, card), name="backbone")


def unfreeze(model: keras.Model, count: int) -> None:
    """Normalisation stays frozen: small batches would spoil its statistics."""
    for layer in [layer for layer in model.layers if isinstance(layer, layers.Conv2D)][-count:]:
        layer.trainable = True
