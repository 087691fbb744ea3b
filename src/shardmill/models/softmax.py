"""The model `softmax`: a linear model on pixels, as a quick baseline."""

from shardmill.models.image_defaults import small_size
from shardmill.models.spec import ModelSpec, Schedule
from shardmill.schema.settings import TrainSettings
from shardmill.storage.manifest import Manifest


class Softmax(ModelSpec):
    """One dense layer, at a constant learning rate."""

    name = "softmax"
    reads = "images"
    network = "shardmill.models.networks.softmax:Linear"

    def schedule(self, steps: int, settings: TrainSettings) -> Schedule:
        return Schedule(epochs=10, learning_rate=1e-3)

    def batch_size(self, manifest: Manifest) -> int:
        return 128

    def image_size(self, manifest: Manifest) -> int | None:
        return small_size(manifest)
