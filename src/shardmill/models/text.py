"""The model `text`: a small network on words and pairs of words."""

from shardmill.models.named import NamedInputs
from shardmill.models.spec import Default, ModelSpec, Schedule
from shardmill.schema.settings import TrainSettings
from shardmill.storage.manifest import Manifest


class TextModel(ModelSpec):
    """For texts that no blend suits. A dataset with few steps in an epoch gets more epochs."""

    name = "text"
    reads = "texts"
    network = "shardmill.models.networks.text:BagOfWords"

    def can_read(self, inputs: NamedInputs) -> bool:
        return not inputs.files

    def default_for(self, manifest: Manifest) -> Default:
        return Default(
            self.name, "very few texts, for tags, and where a setting such as train.epochs asks for a network"
        )

    def schedule(self, steps: int, settings: TrainSettings) -> Schedule:
        epochs = max(4, min(30, 600 // steps))
        return Schedule(epochs, learning_rate=3e-3, anneals=True, weight_decay=0.01, patience=5)
