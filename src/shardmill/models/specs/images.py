"""The models `softmax` and `cnn`, which learn from scratch, and the defaults that all models for images share."""

from shardmill.modalities.pictures import DEFAULT_SIDE, stored_shape
from shardmill.modalities.registry import modality_of
from shardmill.models.specs.base import Default, ModelSpec, Schedule
from shardmill.schema.settings import TrainSettings
from shardmill.storage.manifest import Manifest

_SMALL_SIDE = 64


def usual_side(manifest: Manifest) -> float:
    """The mean height or the mean width of a version's images, whichever is less. Further files count as photos."""
    if modality_of(manifest.layout).subject != "images":
        return DEFAULT_SIDE
    return min(manifest.statistics[name].mean or 0 for name in ("height", "width"))


def holds_photos(manifest: Manifest) -> bool:
    """Whether a version's images are too large to learn from scratch."""
    return usual_side(manifest) > _SMALL_SIDE


def small_size(manifest: Manifest) -> int | None:
    """The side to scale to for a model that learns from scratch. None if the images can stay as they are."""
    if not holds_photos(manifest) and stored_shape(manifest):
        return None
    return min(_SMALL_SIDE, round(usual_side(manifest)))


def safe_augmentation(manifest: Manifest) -> tuple[str, ...]:
    """Changes that keep an image's label. Small or grey images may be digits or letters, which a mirror changes."""
    in_colour = manifest.statistics["depth"].maximum != 1
    return ("crop", "flip") if holds_photos(manifest) and in_colour else ("crop",)


class Softmax(ModelSpec):
    """One dense layer, at a constant learning rate."""

    name = "softmax"
    reads = "images"

    def schedule(self, steps: int, settings: TrainSettings) -> Schedule:
        return Schedule(epochs=10, learning_rate=1e-3)

    def batch_size(self, manifest: Manifest) -> int:
        return 128

    def image_size(self, manifest: Manifest) -> int | None:
        return small_size(manifest)


class Cnn(ModelSpec):
    """The default for small images. A dataset with few steps in an epoch gets more epochs."""

    name = "cnn"
    reads = "images"

    def default_for(self, manifest: Manifest) -> Default | None:
        return None if holds_photos(manifest) else Default(self.name, "images")

    def schedule(self, steps: int, settings: TrainSettings) -> Schedule:
        return Schedule(epochs=max(12, min(40, 400 // steps)), learning_rate=5e-3, anneals=True, weight_decay=0.05)

    def batch_size(self, manifest: Manifest) -> int:
        return 32 if holds_photos(manifest) else super().batch_size(manifest)

    def image_size(self, manifest: Manifest) -> int | None:
        return small_size(manifest)

    def augment(self, manifest: Manifest) -> tuple[str, ...]:
        return safe_augmentation(manifest)
