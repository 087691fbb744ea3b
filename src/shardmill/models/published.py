"""A pretrained backbone's files, from a folder or from Hugging Face. There a name may end in `@` and a revision."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from shardmill.errors import ConfigError, NoBackboneError
from shardmill.records.checksums import checksum

_WEIGHTS = "model.safetensors"
_WAY_OUT = (
    "Give a folder that holds the model's files with --model FOLDER, or train without a backbone: "
    "--model cnn for images, audio for recordings, and blend for texts and tables."
)


def published_config(name: str, file: str = "config.json", optional: bool = False) -> Any:
    """One of a backbone's JSON files. An `optional` one that it does not have is empty."""
    with _fetching(name, file):
        try:
            return json.loads(_path(name, file).read_bytes())
        except FileNotFoundError:
            if optional:
                return {}
            raise


def published_weights(name: str) -> dict[str, np.ndarray]:
    """A backbone's weights, under its publisher's names."""
    from safetensors.numpy import load_file

    with _fetching(name, _WEIGHTS):
        return load_file(_path(name, _WEIGHTS))


def revision_of(name: str) -> str:
    """The commit that a name stands for now, or the checksum of a folder's weights. It fetches the weights."""
    with _fetching(name, _WEIGHTS):
        weights = _path(name, _WEIGHTS)
        return checksum(weights.read_bytes()) if os.path.isdir(name) else weights.parent.name


def at_revision(name: str, revision: str | None) -> str:
    """The name under which every file comes from that commit."""
    return name if revision is None or os.path.isdir(name) else f"{name.partition('@')[0]}@{revision}"


def not_rebuilt(name: str, reason: str) -> ConfigError:
    """The refusal of a backbone whose network would not be exactly its publisher's."""
    return ConfigError(
        f"train.model: {_shown(name)} cannot be rebuilt exactly, since {reason}. For images, choose one of timm's "
        "plain ResNets or ResNeXts (timm/resnet50.a1_in1k), or for classes, numbers and tags a DINOv2 "
        "(facebook/dinov2-small) or a ViT (google/vit-base-patch16-224). For texts choose a BERT "
        "(sentence-transformers/all-MiniLM-L12-v2), and for recordings a Whisper (openai/whisper-base). "
        "Build another architecture in your own module:function."
    )


def _shown(name: str) -> str:
    return name if os.path.isdir(name) else name.partition("@")[0]


def _path(name: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    if os.path.isdir(name):
        return Path(name, file)
    repository, _, revision = name.removeprefix("hf://").partition("@")
    # What is cached needs no network, and stays the same for a resumed run. The cache knows what is absent too.
    cached = try_to_load_from_cache(repository, file, revision=revision or None)
    with contextlib.suppress(RemoteEntryNotFoundError):
        if isinstance(found := cached or hf_hub_download(repository, file, revision=revision or None), str):
            return Path(found)
    raise FileNotFoundError(file)


@contextlib.contextmanager
def _fetching(name: str, file: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise NoBackboneError(
            f"The pretrained weights of {name} cannot be had ({file}: {type(error).__name__}). {_WAY_OUT}"
        ) from error
