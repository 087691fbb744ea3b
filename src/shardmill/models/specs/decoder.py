"""The model for boxes and masks, a pretrained ResNet with a light decoder, and the canvas on which it sees photos."""

import math
import os

from shardmill.models.specs.base import Default, ModelSpec, Phase, Schedule
from shardmill.models.specs.images import safe_augmentation
from shardmill.schema.settings import TrainSettings
from shardmill.storage.manifest import Manifest
from shardmill.targets.base import TrainableTarget
from shardmill.targets.spatial_task import SpatialTask

_RESNET = "timm/resnet18.a1_in1k"
_FINE_TUNING_RATE = 1 / 10
_STEPS = 700  # What a new decoder needs. A large dataset gets a few epochs, however many steps those are.
_STRIDE = 32  # Networks halve an image five times.
_LONGEST = 320


class Decoder(ModelSpec):
    """A decoder on a backbone, whose name it has. It trains alone, until `train.unfreeze` lets the last layers join."""

    name = f"a ResNet such as {_RESNET}"
    reads = "images"
    channels = 3

    def is_named(self, model: str) -> bool:
        return "/" in model or os.path.isdir(model)

    def learns(self, target: TrainableTarget) -> bool:
        return isinstance(target, SpatialTask)

    def default_for(self, manifest: Manifest) -> Default | None:
        return Default(_RESNET, "boxes and masks, with a light decoder on it")

    def schedule(self, steps: int, settings: TrainSettings) -> Schedule:
        epochs = max(5, min(100, math.ceil(_STEPS / steps)))
        return Schedule(epochs=epochs, learning_rate=4e-3, anneals=True, weight_decay=0.05)

    def batch_size(self, manifest: Manifest) -> int:
        return 8 if manifest.count("train") < 4000 else 16

    def augment(self, manifest: Manifest) -> tuple[str, ...]:
        return tuple("resized_crop" if kind == "crop" else kind for kind in safe_augmentation(manifest))

    def phases(self, schedule: Schedule, settings: TrainSettings) -> tuple[Phase, ...]:
        if not settings.unfreeze or schedule.epochs < 2:
            return super().phases(schedule, settings)
        middle, rate = schedule.epochs // 2, schedule.learning_rate
        return Phase(range(middle), rate), Phase(
            range(middle, schedule.epochs), rate * _FINE_TUNING_RATE, settings.unfreeze
        )


def canvas_for(manifest: Manifest, longer_side: int | None) -> tuple[int, int]:
    """A height and a width in the photos' usual proportions, so that little work goes into padding."""
    height, width = (manifest.statistics[name].mean or 1 for name in ("height", "width"))
    longer = longer_side or min(_LONGEST, max(2 * _STRIDE, _rounded_up(max(height, width))))
    shorter = min(longer, _rounded_up(longer * min(height, width) / max(height, width)))
    return (longer, shorter) if height > width else (shorter, longer)


def _rounded_up(side: float) -> int:
    return math.ceil(round(side) / _STRIDE) * _STRIDE or _STRIDE
