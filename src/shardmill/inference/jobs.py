"""The predicting that the training process is asked to do. TensorFlow is imported only when it is called there."""

from collections.abc import Sequence
from typing import Any

from shardmill.schema.settings import Config
from shardmill.storage.store import DatasetStore


def predict(
    dataset: DatasetStore, run: str, inputs: Sequence[str], config: Config, threshold: float | None = None
) -> dict[str, Any]:
    """Label raw input with a run's model. Returns what `predict --json` prints."""
    from shardmill.inference.predict import predict_inputs

    return predict_inputs(dataset, run, inputs, config, threshold)
