"""The registry of models."""

from shardmill.errors import ConfigError
from shardmill.modalities.registry import modality_of
from shardmill.models.audio import AudioModel
from shardmill.models.backbone import Backbone
from shardmill.models.cnn import Cnn
from shardmill.models.own import OwnModel
from shardmill.models.softmax import Softmax
from shardmill.models.spec import Default, ModelSpec
from shardmill.models.table import TableModel
from shardmill.models.text import TextModel
from shardmill.storage.manifest import Manifest

MODELS: list[ModelSpec] = [Softmax(), Cnn(), TableModel(), TextModel(), AudioModel(), Backbone(), OwnModel()]
"""The first that fits is taken. Backbones follow the built-in names, since a folder may have one of those."""


def spec_named(model: str) -> ModelSpec:
    """The spec that a value of `train.model` means."""
    for spec in MODELS:
        if spec.is_named(model):
            return spec
    *others, last = (spec.name for spec in MODELS)
    raise ConfigError(f"train.model: {model!r} is unknown. Choose {', '.join(others)}, or {last}.")


def default_model(manifest: Manifest) -> Default:
    """The model for a version, if the user names none."""
    subject = modality_of(manifest.layout).subject
    for spec in MODELS:
        if spec.reads == subject and (default := spec.default_for(manifest)):
            return default
    raise ConfigError(f"No built-in model reads {subject}. Give your own with --model module:function.")
