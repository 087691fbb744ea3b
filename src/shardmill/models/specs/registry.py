"""The registry of models."""

from shardmill.errors import ConfigError
from shardmill.models.named import NamedInputs
from shardmill.models.specs.audio import AudioModel
from shardmill.models.specs.backbones import BackboneBlend, FrozenBackbone
from shardmill.models.specs.base import Default, ModelSpec
from shardmill.models.specs.decoder import Decoder
from shardmill.models.specs.images import Cnn, Softmax
from shardmill.models.specs.own import OwnModel
from shardmill.models.specs.tables import FEWEST_FOR_FOLDS, BlendModel, TableModel, TextModel
from shardmill.storage.manifest import Manifest
from shardmill.targets.registry import trainable_target_of
from shardmill.targets.spatial_task import SpatialTask

MODELS: list[ModelSpec] = [
    Softmax(),
    Cnn(),
    BlendModel(),
    TableModel(),
    TextModel(),
    AudioModel(),
    BackboneBlend(FrozenBackbone()),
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
    *others, last = dict.fromkeys(spec.name for spec in MODELS if not isinstance(spec, Decoder))
    raise ConfigError(f"train.model: {model!r} is unknown. Choose {', '.join(others)}, or {last}.")


def spec_for(model: str, manifest: Manifest, inputs: NamedInputs, needs_loop: bool) -> ModelSpec:
    """The spec that a value of `train.model` means on a version, or an error if it cannot learn from that.

    A backbone's name means a blend on its features, unless the run `needs_loop` or has too few records for folds.
    """
    if spec_named(model).reads is not None:
        _refuse_mixed_files(manifest, inputs)
    if not any(spec.is_named(model) and spec.can_read(inputs) for spec in MODELS):
        raise not_readable(model, manifest, inputs)
    target = trainable_target_of(manifest)
    able = [spec for spec in MODELS if spec.can_read(inputs) and spec.learns(target)]
    if named := [spec for spec in able if spec.is_named(model)]:
        suits_folds = not needs_loop and manifest.count("train") >= FEWEST_FOR_FOLDS
        return next((spec for spec in named if suits_folds or not spec.fits_in_one_call), named[0])
    raise ConfigError(
        f"train.model: {model} cannot learn {target.task}, the task of {manifest.reference}. "
        f"Choose {', or '.join(dict.fromkeys(spec.name for spec in able))}."
    )


def not_readable(model: str, manifest: Manifest, inputs: NamedInputs) -> ConfigError:
    """The refusal of a model that is made for other data."""
    return ConfigError(f"train.model: {model} does not read {inputs.subject}, which {manifest.reference} holds.")


def _refuse_mixed_files(manifest: Manifest, inputs: NamedInputs) -> None:
    """Refuse files of two subjects, as a built-in model has one trunk, and for boxes and masks a second photo."""
    undecoded = [one.name for one in inputs.columns if manifest.reading.files.get(one.name) == "file"]
    is_spatial = isinstance(trainable_target_of(manifest), SpatialTask)
    if undecoded or len(set(inputs.files.values())) > 1 or (inputs.beside and is_spatial):
        names = dict.fromkeys([*inputs.files, *undecoded, *inputs.beside])
        raise ConfigError(
            f"No built-in model reads {', '.join(names)} of {manifest.reference} together. Give your own with "
            "--model module:function, or choose among them with train.include and train.exclude."
        )


def default_model(manifest: Manifest, inputs: NamedInputs, needs_loop: bool) -> Default:
    """The model for a version, if the user names none. With a setting such as `train.epochs`, it `needs_loop`.

    Texts and recordings get a pretrained encoder in its place, if the training process can afford and fetch one.
    """
    _refuse_mixed_files(manifest, inputs)
    target = trainable_target_of(manifest)
    for spec in (spec for spec in MODELS if not (needs_loop and spec.fits_in_one_call)):
        is_made_for_them = spec.can_read(inputs) if spec.fits_in_one_call else spec.reads == inputs.subject
        if is_made_for_them and spec.learns(target) and (default := spec.default_for(manifest)):
            return default
    raise ConfigError(f"No built-in model reads {inputs.subject}. Give your own with --model module:function.")
