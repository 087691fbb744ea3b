"""The predicting that the training process is asked to do. TensorFlow is imported only when it is called there."""

from pathlib import Path

from shardmill.inference.answers import Answers
from shardmill.schema.settings import Config
from shardmill.storage.store import DatasetStore


def predict(dataset: DatasetStore, run: str, config: Config, id_column: str | None, file: Path) -> Answers:
    """Label what `config.predict` names with a run's model. The answers go into `file`."""
    from shardmill.inference.predictor import predict_into

    return predict_into(file, dataset, run, config, id_column)
