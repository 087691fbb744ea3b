"""The model `audio`: a small convolutional network on log-mel spectrograms, trained from scratch."""

from shardmill.models.specs.base import Default, ModelSpec, Schedule
from shardmill.schema.settings import TrainSettings
from shardmill.storage.manifest import Manifest


class AudioModel(ModelSpec):
    """For recordings, where no encoder is used. A dataset with few steps in an epoch gets more epochs."""

    name = "audio"
    reads = "recordings"

    def default_for(self, manifest: Manifest) -> Default:
        return Default(self.name, "recordings")

    def schedule(self, steps: int, settings: TrainSettings) -> Schedule:
        return Schedule(epochs=max(10, min(40, 600 // steps)), learning_rate=5e-3, anneals=True, weight_decay=0.05)

    def batch_size(self, manifest: Manifest) -> int:
        return 32
