"""A pretrained backbone that every epoch goes through, named by its Hugging Face id or its folder."""

import os

from shardmill.models.image_defaults import safe_augmentation, usual_side
from shardmill.models.spec import ModelSpec, Phase, Schedule
from shardmill.schema.settings import TrainSettings
from shardmill.storage.manifest import Manifest

RELEASED_DEFAULT = "timm/resnet18.a1_in1k"
_FINE_TUNING_RATE = 1 / 30


class Backbone(ModelSpec):
    """The head trains alone, and with `train.unfreeze` the last layers join it half way.

    Release 0.1 trained photos so, and a run of that release resumes so. New runs on photos use `FrozenBackbone`.
    """

    name = f"a backbone such as {RELEASED_DEFAULT}"
    reads = "images"
    network = "shardmill.models.networks.resnet:PretrainedResNet"
    channels = 3

    def is_named(self, model: str) -> bool:
        return "/" in model or os.path.isdir(model)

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
