"""The model `table`: a linear model with a small network beside it."""

from shardmill.models.spec import Default, ModelSpec, Schedule
from shardmill.schema.settings import TrainSettings
from shardmill.storage.manifest import Manifest


class TableModel(ModelSpec):
    """The default for tables. One with few steps in an epoch gets more epochs."""

    name = "table"
    reads = "tables"
    network = "shardmill.models.networks.table:LinearAndDeep"

    def default_for(self, manifest: Manifest) -> Default:
        return Default(self.name, "tables")

    def schedule(self, steps: int, settings: TrainSettings) -> Schedule:
        epochs = max(12, min(60, 2000 // steps))
        return Schedule(epochs, learning_rate=5e-3, anneals=True, weight_decay=0.01, patience=20)
