"""The functions that are called in the training process. Each imports Keras only there, so any process can name it."""

from shardmill.schema.settings import TrainSettings
from shardmill.training.backends.devices import Devices
from shardmill.training.plan.job import TrainedModel, TrainingJob, TriedModel


def devices_for(settings: TrainSettings) -> Devices:
    """The devices that would train, or an error if those that are asked for are not there."""
    from shardmill.training.backends.registry import backend_of

    return backend_of(settings).devices


def fit(job: TrainingJob) -> TrainedModel:
    """Train from the start or from a checkpoint, and save the model."""
    from shardmill.training.trainer import train_model

    return train_model(job)


def try_out(job: TrainingJob) -> TriedModel:
    """Train a `trial`, and score it."""
    from shardmill.training.trainer import try_model

    return try_model(job)


def export(job: TrainingJob) -> list[str]:
    """Write the SavedModel of a model that another process has trained. Returns its paths."""
    from shardmill.training.export.saved_model import export_stored

    return export_stored(job)
