"""A pretrained backbone's files, from a folder or from Hugging Face."""

import contextlib
import json
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from safetensors.numpy import load_file

from shardmill.errors import ConfigError, TrainingError

_WAY_OUT = (
    "Give a folder that holds the model's config.json and model.safetensors with --model FOLDER, "
    "or train from scratch with --model cnn."
)


def published_config(name: str, file: str = "config.json") -> dict[str, Any]:
    """One of a backbone's JSON files."""
    with _fetching(name, file), open(_path(name, file), encoding="utf-8") as text:
        return dict(json.load(text))


def published_weights(name: str) -> dict[str, np.ndarray]:
    """A backbone's weights, under its publisher's names."""
    with _fetching(name, "model.safetensors"):
        return load_file(_path(name, "model.safetensors"))


def not_rebuilt(name: str, reason: str) -> ConfigError:
    """The refusal of a backbone whose network would not be exactly its publisher's."""
    return ConfigError(
        f"train.model: {name} cannot be rebuilt exactly, since {reason}. Choose one of timm's plain ResNets or "
        "ResNeXts (timm/resnet50.a1_in1k), or for classes, numbers and tags a DINOv2 (facebook/dinov2-small) or a ViT "
        "(google/vit-base-patch16-224). Build another architecture in your own module:function."
    )


def _path(name: str, file: str) -> str:
    from huggingface_hub import hf_hub_download

    if os.path.isdir(name):
        return os.path.join(name, file)
    repository = name.removeprefix("hf://")
    try:  # What is cached needs no network, and stays the same for a resumed run.
        return str(hf_hub_download(repository, file, local_files_only=True))
    except OSError:
        return str(hf_hub_download(repository, file))


@contextlib.contextmanager
def _fetching(name: str, file: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise TrainingError(
            f"The pretrained weights of {name} cannot be had ({file}: {type(error).__name__}). {_WAY_OUT}"
        ) from error
