"""The scoring that the training process is asked to do. These functions import TensorFlow only when called in it."""

from shardmill.evaluation.report import RunReport
from shardmill.schema.settings import Config
from shardmill.storage.manifest import Manifest
from shardmill.storage.store import DatasetStore
from shardmill.targets.predictions import Predictions
from shardmill.training.plan.job import TrainedModel


def finish(trained: TrainedModel) -> RunReport:
    """Score a trained model and finish its run."""
    from shardmill.evaluation.finish import finish_run

    return finish_run(trained)


def predict_split(dataset: DatasetStore, run: str, manifest: Manifest, split: str, config: Config) -> Predictions:
    """A finished run's predictions on a split of any version."""
    from shardmill.training.scoring.scorer import predictions_of_run

    return predictions_of_run(dataset, run, manifest, split, config)
