"""How a version is trained: the settings that the user gave, and for the rest the model's defaults."""

import math
from dataclasses import dataclass, replace
from typing import Any

from shardmill.errors import ConfigError, DataError
from shardmill.modalities.base import AudioShape, ImageShape
from shardmill.modalities.pictures import DEFAULT_SIDE
from shardmill.modalities.registry import modality_of
from shardmill.models.named import NamedInputs, inputs_for
from shardmill.models.specs.base import ModelSpec, Phase, Schedule
from shardmill.models.specs.decoder import canvas_for
from shardmill.models.specs.registry import default_model, not_readable, spec_for
from shardmill.schema.settings import TrainSettings
from shardmill.storage.manifest import Manifest
from shardmill.targets.registry import trainable_target_of
from shardmill.targets.spatial_task import SpatialTask

_MOST_AUDIO_SECONDS = 30
_FURTHER_AUDIO = AudioShape(16_000, 160_000)  # No statistics tell the rate and the length of further recordings.


@dataclass(frozen=True)
class TrainingSetup:
    """Every choice of a run that could be left to the data. `note` tells the user which model it is, and why."""

    model: str
    spec: ModelSpec
    inputs: NamedInputs
    schedule: Schedule
    phases: tuple[Phase, ...]
    batch_size: int
    image_size: int | None
    image_shape: ImageShape | None
    audio_shape: AudioShape | None
    augment: tuple[str, ...]
    note: str
    head_schedule: Schedule | None = None
    revision: str | None = None

    @property
    def trains_head_alone(self) -> bool:
        """Whether its epochs are over stored features, and never go through the trunk."""
        return self.spec.stores_features and self.head_schedule is None

    def as_settings(self) -> dict[str, Any]:
        """The train settings that would give this setup, whatever the defaults."""
        if self.spec.fits_in_one_call:
            return {"model": self.model} | ({"image_size": self.image_size} if self.image_size else {})
        return {
            "model": self.model,
            "epochs": self.schedule.epochs,
            "batch_size": self.batch_size,
            "learning_rate": self.schedule.learning_rate,
            "patience": self.schedule.patience,
            "image_size": self.image_size,
            "augment": self.augment,
        }


def loop_settings(settings: TrainSettings) -> list[str]:
    """The keys that are set, of those that only the training loop has a use for."""
    given = [
        key
        for key in ("epochs", "batch_size", "learning_rate", "patience", "xla")
        if getattr(settings, key) is not None
    ]
    return given + ["hosts"] * (settings.hosts > 1)


def choose_setup(
    manifest: Manifest, settings: TrainSettings, devices: int = 1, on_gpu: bool | None = None
) -> TrainingSetup:
    """The setup for a version on so many devices, or an error that says why it cannot be trained on.

    Once it is known whether those are GPUs, a backbone's config is fetched, for the defaults of its family.
    """
    target = trainable_target_of(manifest, manifest.reference)
    if not manifest.count("train"):
        raise DataError(f"{manifest.reference} has no train split. Ingest it with --set source.splits=false.")
    target.check_trainable(manifest, settings)

    inputs, needs_loop = inputs_for(manifest, settings), bool(loop_settings(settings))
    if settings.model:
        model, note = settings.model, f"The model is {settings.model}."
    else:
        model, chosen_for = default_model(manifest, inputs, needs_loop)
        note = f"The model is {model}, the default for {chosen_for}. --model picks another."
    spec = spec_for(model, manifest, inputs, needs_loop or bool(settings.augment or settings.unfreeze))
    if on_gpu is not None and not (spec := spec.of_family(model, on_gpu)).can_read(inputs):
        raise not_readable(model, manifest, inputs)
    if settings.backend != "tensorflow" and (not inputs.numeric or spec.fits_in_one_call):
        raise ConfigError(
            f"train.backend: {settings.backend} trains on images and recordings, and {manifest.reference} holds "
            f"{inputs.subject}{' with more beside them' * bool(inputs.beside)}, whose models need TensorFlow."
        )

    if spec.fits_in_one_call and (keys := loop_settings(settings)):
        raise ConfigError(
            f"train.{keys[0]}: {model} is fitted in one call, on one host. Unset it, or use --model "
            f"{'text' if inputs.subject == 'texts' else 'table'}."
        )

    batch_size = settings.batch_size or spec.batch_size(manifest) * devices
    given = settings.model_dump(include={"epochs", "learning_rate", "patience"}, exclude_none=True)
    schedule = replace(spec.schedule(math.ceil(manifest.count("train") / batch_size), settings), **given)
    image_size, image_shape = _image_size_and_shape(manifest, settings, spec, inputs)
    usual_augment = spec.augment(manifest) if image_shape and len(inputs.files) == 1 else ()
    augment = usual_augment if settings.augment is None else tuple(settings.augment)
    return TrainingSetup(
        model=model,
        spec=spec,
        inputs=inputs,
        schedule=schedule,
        phases=spec.phases(schedule, settings),
        batch_size=batch_size,
        image_size=image_size,
        image_shape=image_shape,
        audio_shape=_audio_shape(manifest, settings, spec, inputs),
        augment=augment if image_shape else (),
        note=note,
        head_schedule=spec.head_schedule(schedule, settings),
    )


def _image_size_and_shape(
    manifest: Manifest, settings: TrainSettings, spec: ModelSpec, inputs: NamedInputs
) -> tuple[int | None, ImageShape | None]:
    if not {"images", "masks"} & set(inputs.files.values()):
        return None, None
    side = settings.image_size or spec.image_size(manifest)
    size = canvas_for(manifest, side) if isinstance(trainable_target_of(manifest), SpatialTask) else side
    of_main_image = modality_of(manifest.layout).image_shape(manifest, size, spec.channels)
    return side, of_main_image or ImageShape(side or DEFAULT_SIDE, side or DEFAULT_SIDE, 3)


def _audio_shape(
    manifest: Manifest, settings: TrainSettings, spec: ModelSpec, inputs: NamedInputs
) -> AudioShape | None:
    if "recordings" not in inputs.files.values():
        return None
    shape = modality_of(manifest.layout).audio_shape(manifest, _MOST_AUDIO_SECONDS) or _FURTHER_AUDIO
    if settings.audio_seconds:
        shape = shape._replace(samples=math.ceil(settings.audio_seconds * shape.sample_rate))
    return spec.audio_shape(shape)
