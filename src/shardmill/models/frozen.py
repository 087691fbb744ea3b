"""A pretrained backbone whose features are computed once, and a new head that learns from those."""

import os

from shardmill.models.image_defaults import holds_photos, usual_side
from shardmill.models.published import published_config
from shardmill.models.spec import Default, ModelSpec, Phase, Schedule
from shardmill.schema.settings import TrainSettings
from shardmill.storage.manifest import Manifest

DEFAULT_BACKBONE = "facebook/dinov2-small"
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
    network = "shardmill.models.networks.resnet:PretrainedResNet"
    channels = 3
    stores_features = True
    _learning_rate = 1e-2
    _fine_tuning_rate = 1 / 30

    def is_named(self, model: str) -> bool:
        """By its Hugging Face id, or its folder."""
        return "/" in model or os.path.isdir(model)

    def default_for(self, manifest: Manifest) -> Default | None:
        return Default(DEFAULT_BACKBONE, "photos") if holds_photos(manifest) else None

    def of_family(self, model: str, on_gpu: bool) -> "FrozenBackbone":
        config = published_config(model)
        if "model_type" not in config:
            return self
        if config["model_type"] != "dinov2":
            return _Transformer(config.get("image_size", _SIDE_ON_GPU))
        return _Transformer(_SIDE_ON_GPU if on_gpu else _PATCHES_ON_CPU * config.get("patch_size", 14))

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


class _Transformer(FrozenBackbone):
    """DINOv2 or ViT, which sees photos at `side` pixels whatever their own size."""

    network = "shardmill.models.networks.vit:PretrainedTransformer"
    learns_positions = True
    _learning_rate = 2e-3
    _fine_tuning_rate = 1 / 100

    def __init__(self, side: int) -> None:
        self._side = side

    def image_size(self, manifest: Manifest) -> int:
        return self._side


def _goes_through(settings: TrainSettings) -> bool:
    return bool(settings.augment or settings.unfreeze)
