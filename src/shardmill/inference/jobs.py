"""The predicting that the training process is asked to do. TensorFlow is imported only when it is called there."""

from collections.abc import Sequence
from pathlib import Path

from shardmill.inference.answers import Answers
from shardmill.schema.secrets import set_secrets_aside
from shardmill.schema.settings import Config
from shardmill.storage.store import DatasetStore


def predict(
    dataset: DatasetStore, run: str, config: Config, whole_urls: Sequence[str], id_column: str | None, file: Path
) -> Answers:
    """Label what `config.predict` names, into `file`. `whole_urls` are the inputs with the secrets that it lacks."""
    from shardmill.inference.predictor import predict_into

    for url in whole_urls:
        set_secrets_aside(url)
    return predict_into(file, dataset, run, config, id_column)
