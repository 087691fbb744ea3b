"""A pretrained backbone's files, from a folder or from Hugging Face. There a name may end in `@` and a revision."""

import contextlib
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from shardmill.errors import ConfigError, NoBackboneError
from shardmill.records.hashes import checksum

_WEIGHTS = "model.safetensors"
_DTYPES = {f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "FIU" for size in (1, 2, 4, 8)} | {"BOOL": "?"}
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
    with _fetching(name, _WEIGHTS):
        return read_safetensors(_path(name, _WEIGHTS))


def read_safetensors(path: Path) -> dict[str, np.ndarray]:
    """A file's arrays. It has a header's size in 8 bytes, the header as JSON, and then the arrays end to end."""
    with path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
        if size > path.stat().st_size:
            raise ValueError("the header is longer than the file")
        header = json.loads(file.read(size))
        header.pop("__metadata__", None)
        arrays = {}
        for key, one in sorted(header.items(), key=lambda pair: pair[1]["data_offsets"]):
            start = file.tell() - 8 - size
            arrays[key] = np.fromfile(file, _DTYPES[one["dtype"]], math.prod(one["shape"])).reshape(one["shape"])
            if one["data_offsets"] != [start, start + arrays[key].nbytes]:
                raise ValueError(f"{key} does not lie where the header says")
        if file.read(1):
            raise ValueError("bytes follow the last array")
    return arrays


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
