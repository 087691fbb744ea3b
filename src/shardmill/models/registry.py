"""The registry of models."""

from shardmill.errors import ConfigError
from shardmill.modalities.registry import modality_of
from shardmill.models.audio import AudioModel
from shardmill.models.cnn import Cnn
from shardmill.models.decoder import Decoder
from shardmill.models.frozen import FrozenBackbone
from shardmill.models.own import OwnModel
from shardmill.models.softmax import Softmax
from shardmill.models.spec import Default, ModelSpec
from shardmill.models.table import BlendModel, TableModel
from shardmill.models.text import TextModel
from shardmill.storage.manifest import Manifest
from shardmill.targets.registry import trainable_target_of

MODELS: list[ModelSpec] = [
    Softmax(),
    Cnn(),
    BlendModel(),
    TableModel(),
    TextModel(),
    AudioModel(),
    FrozenBackbone(),
    Decoder(),
    OwnModel(),
]
"""The first that fits is taken. Backbones follow the built-in names, since a folder may have one of those."""


def spec_named(model: str) -> ModelSpec:
    """The spec that a value of `train.model` means."""
    for spec in MODELS:
        if spec.is_named(model):
            return spec
    *others, last = (spec.name for spec in MODELS if not isinstance(spec, Decoder))
    raise ConfigError(f"train.model: {model!r} is unknown. Choose {', '.join(others)}, or {last}.")


def spec_for(model: str, manifest: Manifest) -> ModelSpec:
    """The spec that a value of `train.model` means on a version, or an error if it cannot learn from that."""
    named, subject = spec_named(model), modality_of(manifest.layout).subject
    if named.reads not in (None, subject):
        raise ConfigError(f"train.model: {model} does not read {subject}, which {manifest.reference} holds.")
    if named.reads is not None:
        _refuse_several_files(manifest)
    target = trainable_target_of(manifest)
    able = [spec for spec in MODELS if spec.reads in (None, subject) and spec.learns(target)]
    if found := next((spec for spec in able if spec.is_named(model)), None):
        return found
    raise ConfigError(
        f"train.model: {model} cannot learn {target.task}, the task of {manifest.reference}. "
        f"Choose {', or '.join(spec.name for spec in able)}."
    )


def _refuse_several_files(manifest: Manifest) -> None:
    """Where no file is the main one, a built-in model would learn from the other columns alone."""
    names = [name for name, kind in manifest.reading.files.items() if kind != "text"]
    if names and manifest.layout.kind == "table":
        raise ConfigError(
            f"The records of {manifest.reference} hold the files {', '.join(names)}, and no built-in model reads "
            "several. Give your own with --model module:function, or read them with a feed's `columns`."
        )


def default_model(manifest: Manifest, needs_loop: bool = False) -> Default:
    """The model for a version, if the user names none. With a setting such as `train.epochs`, it `needs_loop`."""
    _refuse_several_files(manifest)
    subject, target = modality_of(manifest.layout).subject, trainable_target_of(manifest)
    for spec in (spec for spec in MODELS if not (needs_loop and spec.fits_in_one_call)):
        if spec.reads == subject and spec.learns(target) and (default := spec.default_for(manifest)):
            return default
    raise ConfigError(f"No built-in model reads {subject}. Give your own with --model module:function.")
