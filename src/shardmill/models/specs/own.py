"""A user's own model: `--model module:function`."""

from shardmill.modalities.registry import modality_of
from shardmill.models.specs.base import ModelSpec, Schedule
from shardmill.models.specs.images import holds_photos
from shardmill.schema.settings import TrainSettings, is_code_reference
from shardmill.storage.manifest import Manifest
from shardmill.targets.base import TrainableTarget


class OwnModel(ModelSpec):
    """A user's own model. It reads any modality, gets every column, and trains with Keras's usual settings."""

    name = "your own module:function"
    reads = None
    uses_profile = False

    def is_named(self, model: str) -> bool:
        return is_code_reference(model)

    def learns(self, target: TrainableTarget) -> bool:
        return True

    def schedule(self, steps: int, settings: TrainSettings) -> Schedule:
        return Schedule(epochs=10, learning_rate=1e-3)

    def batch_size(self, manifest: Manifest) -> int:
        photos = modality_of(manifest.layout).image_shape(manifest) and holds_photos(manifest)
        return 32 if photos else super().batch_size(manifest)
