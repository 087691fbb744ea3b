"""The models for columns of numbers, categories and texts: `blend`, and the networks `table` and `text`."""

from shardmill.modalities.registry import modality_of
from shardmill.models.named import NamedInputs
from shardmill.models.specs.base import Default, ModelSpec, Schedule
from shardmill.schema.settings import TrainSettings
from shardmill.storage.manifest import Manifest
from shardmill.targets.base import TrainableTarget

FEWEST_FOR_FOLDS = 100


class BlendModel(ModelSpec):
    """The default for a table or a text with one class or one number."""

    name = "blend"
    reads = "tables"
    fits_in_one_call = True

    def can_read(self, inputs: NamedInputs) -> bool:
        return not inputs.files

    def learns(self, target: TrainableTarget) -> bool:
        return target.task in ("classification", "regression")

    def default_for(self, manifest: Manifest) -> Default | None:
        subject = modality_of(manifest.layout).subject
        return Default(self.name, subject) if manifest.count("train") >= FEWEST_FOR_FOLDS else None

    def schedule(self, steps: int, settings: TrainSettings) -> Schedule:
        return Schedule(epochs=0, learning_rate=0)

    def batch_size(self, manifest: Manifest) -> int:
        """It only scores in batches, and each has a fixed cost. Narrow records go in larger ones."""
        record_bytes = sum(shard.size for shard in manifest.shards) // manifest.count()
        return 4096 if record_bytes < 1024 else 512


class TableModel(ModelSpec):
    """A linear model with a small network beside it. A table with few steps in an epoch gets more epochs."""

    name = "table"
    reads = "tables"

    def default_for(self, manifest: Manifest) -> Default:
        return Default(
            self.name, "very small tables, for tags, and where a setting such as train.epochs asks for a network"
        )

    def schedule(self, steps: int, settings: TrainSettings) -> Schedule:
        epochs = max(12, min(60, 2000 // steps))
        return Schedule(epochs, learning_rate=5e-3, anneals=True, weight_decay=0.01, patience=20)


class TextModel(ModelSpec):
    """For texts that no blend suits. A dataset with few steps in an epoch gets more epochs."""

    name = "text"
    reads = "texts"

    def can_read(self, inputs: NamedInputs) -> bool:
        return not inputs.files

    def default_for(self, manifest: Manifest) -> Default:
        return Default(
            self.name, "very few texts, for tags, and where a setting such as train.epochs asks for a network"
        )

    def schedule(self, steps: int, settings: TrainSettings) -> Schedule:
        epochs = max(4, min(30, 600 // steps))
        return Schedule(epochs, learning_rate=3e-3, anneals=True, weight_decay=0.01, patience=5)
