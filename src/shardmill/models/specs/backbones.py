"""A pretrained backbone whose features are computed once, and a new head that learns from those."""

import math
import os

from shardmill.modalities.base import AudioShape
from shardmill.models.named import NamedInputs
from shardmill.models.published import published_config
from shardmill.models.specs.base import Default, ModelSpec, Phase, Schedule
from shardmill.models.specs.images import holds_photos, usual_side
from shardmill.models.specs.tables import BlendModel
from shardmill.schema.settings import TrainSettings
from shardmill.storage.manifest import Manifest

DEFAULT_BACKBONE = "facebook/dinov2-small"
_WHISPER_RATE, _WHISPER_STEP, _WHISPER_SECONDS = 16_000, 320, (1, 2, 3, 4, 6, 10, 15, 20, 30)
_HEAD_EPOCHS, _EPOCHS_THROUGH_THE_BACKBONE = 10, 4
_AUGMENTED_RATE = 1 / 10
_PATCHES_ON_CPU, _SIDE_ON_GPU = 9, 224  # 9 by 9 patches are about the arithmetic of ResNet-18 at 224 pixels.


class FrozenBackbone(ModelSpec):
    """The default for photos. This class has a ResNet's defaults, and `of_family` finds those of another backbone.

    With augmentation or `train.unfreeze`, the head is first fitted by `head_schedule`, and the epochs then go through
    the backbone.
    """

    name = f"a backbone such as {DEFAULT_BACKBONE}"
    reads = "images"
    channels = 3
    stores_features = True
    _learning_rate = 1e-2
    _fine_tuning_rate = 1 / 30

    def is_named(self, model: str) -> bool:
        """By its Hugging Face id, or its folder."""
        return "/" in model or os.path.isdir(model)

    def can_read(self, inputs: NamedInputs) -> bool:
        """Until its family is known, a backbone may be of any subject."""
        return inputs.subject in ("images", "recordings", "texts", "tables")

    def default_for(self, manifest: Manifest) -> Default | None:
        return Default(DEFAULT_BACKBONE, "photos") if holds_photos(manifest) else None

    def of_family(self, model: str, on_gpu: bool) -> "FrozenBackbone":
        config = published_config(model)
        if "model_type" not in config:
            return _OfImages()
        if config["model_type"] in _ENCODERS:
            return _ENCODERS[config["model_type"]]()
        if config["model_type"] != "dinov2":
            return TransformerBackbone(config.get("image_size", _SIDE_ON_GPU))
        return TransformerBackbone(_SIDE_ON_GPU if on_gpu else _PATCHES_ON_CPU * config.get("patch_size", 14))

    def schedule(self, steps: int, settings: TrainSettings) -> Schedule:
        epochs = _EPOCHS_THROUGH_THE_BACKBONE if _goes_through(settings) else _HEAD_EPOCHS
        return Schedule(epochs=epochs, learning_rate=self._learning_rate, anneals=True, weight_decay=0.01)

    def head_schedule(self, schedule: Schedule, settings: TrainSettings) -> Schedule | None:
        if not _goes_through(settings):
            return None
        return Schedule(_HEAD_EPOCHS, schedule.learning_rate, schedule.anneals, schedule.weight_decay)

    def batch_size(self, manifest: Manifest) -> int:
        """A new head needs some hundreds of steps, and small batches give them at no cost."""
        return max(8, min(32, manifest.count("train") // 60))

    def image_size(self, manifest: Manifest) -> int:
        return max(64, min(224, round(usual_side(manifest))))

    def augment(self, manifest: Manifest) -> tuple[str, ...]:
        """None, since stored features are of the photos as they are."""
        return ()

    def phases(self, schedule: Schedule, settings: TrainSettings) -> tuple[Phase, ...]:
        share = self._fine_tuning_rate if settings.unfreeze else _AUGMENTED_RATE if settings.augment else 1
        return (Phase(range(schedule.epochs), schedule.learning_rate * share, settings.unfreeze),)


class _OfImages(FrozenBackbone):
    def can_read(self, inputs: NamedInputs) -> bool:
        return inputs.subject == "images"


class TransformerBackbone(_OfImages):
    """DINOv2 or ViT, which sees photos at `side` pixels whatever their own size."""

    learns_positions = True
    _learning_rate = 2e-3
    _fine_tuning_rate = 1 / 100

    def __init__(self, side: int) -> None:
        self._side = side

    def image_size(self, manifest: Manifest) -> int:
        return self._side


class SentenceBackbone(FrozenBackbone):
    """A BERT, which reads documents and a table's columns of text."""

    _learning_rate = 3e-3
    _fine_tuning_rate = 1 / 100

    def can_read(self, inputs: NamedInputs) -> bool:
        return not inputs.files


class SoundBackbone(FrozenBackbone):
    """Whisper's encoder, which reads recordings."""

    _learning_rate = 2e-3
    _fine_tuning_rate = 1 / 100

    def can_read(self, inputs: NamedInputs) -> bool:
        return inputs.subject == "recordings"

    def audio_shape(self, usual: AudioShape) -> AudioShape:
        """One of a few lengths, so that a slightly longer recording does not have all features computed again."""
        seconds = next((length for length in _WHISPER_SECONDS if length >= usual.seconds), usual.seconds)
        return AudioShape(_WHISPER_RATE, math.ceil(seconds * _WHISPER_RATE / _WHISPER_STEP) * _WHISPER_STEP)


_ENCODERS: dict[str, type[FrozenBackbone]] = {"bert": SentenceBackbone, "whisper": SoundBackbone}


class BackboneBlend(BlendModel):
    """A blend on a backbone's stored features and on columns. A text is a column too, which gives its n-grams."""

    name = FrozenBackbone.name
    stores_features = True
    channels = 3
    backbone: FrozenBackbone

    def __init__(self, backbone: FrozenBackbone) -> None:
        self.backbone = backbone

    def is_named(self, model: str) -> bool:
        return self.backbone.is_named(model)

    def can_read(self, inputs: NamedInputs) -> bool:
        return bool(inputs.columns or len(inputs.files) > 1) and self.backbone.can_read(inputs)

    def default_for(self, manifest: Manifest) -> None:
        return None

    def of_family(self, model: str, on_gpu: bool) -> "BackboneBlend":
        return BackboneBlend(self.backbone.of_family(model, on_gpu))

    def image_size(self, manifest: Manifest) -> int:
        return self.backbone.image_size(manifest)

    def audio_shape(self, usual: AudioShape) -> AudioShape:
        return self.backbone.audio_shape(usual)


def _goes_through(settings: TrainSettings) -> bool:
    return bool(settings.augment or settings.unfreeze)
