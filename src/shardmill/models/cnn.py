"""The model `cnn`: a small convolutional network, trained from scratch."""

from shardmill.models.image_defaults import holds_photos, safe_augmentation, small_size
from shardmill.models.spec import Default, ModelSpec, Schedule
from shardmill.schema.settings import TrainSettings
from shardmill.storage.manifest import Manifest


class Cnn(ModelSpec):
    """The default for small images. A dataset with few steps in an epoch gets more epochs."""

    name = "cnn"
    reads = "images"
    network = "shardmill.models.networks.cnn:SmallCnn"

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
