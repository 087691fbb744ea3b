"""The predicting that the training process is asked to do. TensorFlow is imported only when it is called there."""

from collections.abc import Mapping
from pathlib import Path

from shardmill.inference.answers import Answers
from shardmill.schema.secrets import take_secrets
from shardmill.schema.settings import Config
from shardmill.storage.store import DatasetStore


def predict(
    dataset: DatasetStore, run: str, config: Config, whole_urls: Mapping[str, str], id_column: str | None, file: Path
) -> Answers:
    """Label what `config.predict` names, into `file`. `whole_urls` has the secrets that its inputs lack."""
    from shardmill.inference.predictor import predict_into

    take_secrets(whole_urls)
    return predict_into(file, dataset, run, config, id_column)
