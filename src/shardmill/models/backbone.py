"""A pretrained backbone with a new head, named by its Hugging Face id or its folder."""

import os

from shardmill.models.image_defaults import holds_photos, safe_augmentation, usual_side
from shardmill.models.spec import Default, ModelSpec, Phase, Schedule
from shardmill.schema.settings import TrainSettings
from shardmill.storage.manifest import Manifest

DEFAULT_BACKBONE = "timm/resnet18.a1_in1k"
_FINE_TUNING_RATE = 1 / 30


class Backbone(ModelSpec):
    """The default for photos. The head trains alone, and with `train.unfreeze` the last layers join it half way."""

    name = f"a backbone such as {DEFAULT_BACKBONE}"
    reads = "images"
    network = "shardmill.models.networks.resnet:PretrainedResNet"
    channels = 3

    def is_named(self, model: str) -> bool:
        return "/" in model or os.path.isdir(model)

    def default_for(self, manifest: Manifest) -> Default | None:
        return Default(DEFAULT_BACKBONE, "photos") if holds_photos(manifest) else None

    def schedule(self, steps: int, settings: TrainSettings) -> Schedule:
        return Schedule(epochs=8 if settings.unfreeze else 5, learning_rate=1e-2, anneals=True, weight_decay=0.01)

    def batch_size(self, manifest: Manifest) -> int:
        """A new head needs some hundreds of steps, and small batches give them at no cost."""
        return max(8, min(32, manifest.count("train") // 60))

    def image_size(self, manifest: Manifest) -> int:
        return max(64, min(224, round(usual_side(manifest))))

    def augment(self, manifest: Manifest) -> tuple[str, ...]:
        return safe_augmentation(manifest)

    def phases(self, schedule: Schedule, settings: TrainSettings) -> tuple[Phase, ...]:
        if not settings.unfreeze or schedule.epochs < 2:
            return super().phases(schedule, settings)
        middle = schedule.epochs // 2
        return (
            Phase(range(middle), schedule.learning_rate),
            Phase(range(middle, schedule.epochs), schedule.learning_rate * _FINE_TUNING_RATE, settings.unfreeze),
        )
