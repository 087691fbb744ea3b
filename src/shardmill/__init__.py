"""Shardmill takes raw data to sharded, validated TFRecords and a trained model.

The public names are loaded when first used, so that the command line and the workers start quickly.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shardmill.dataset import Dataset, open_dataset
    from shardmill.errors import ShardmillError
    from shardmill.inference.model import Model, load_model
    from shardmill.schema.settings import Config
    from shardmill.sources.custom import Source

__version__ = "0.2.0"
__all__ = ["Config", "Dataset", "Model", "ShardmillError", "Source", "load_model", "open_dataset"]

_HOMES = {
    "Config": "schema.settings",
    "Dataset": "dataset",
    "open_dataset": "dataset",
    "Model": "inference.model",
    "load_model": "inference.model",
    "ShardmillError": "errors",
    "Source": "sources.custom",
}


def __getattr__(name: str) -> Any:
    if name in ("flows", "tasks"):
        return importlib.import_module(f"shardmill.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'shardmill' has no attribute {name!r}")
    return getattr(importlib.import_module(f"shardmill.{_HOMES[name]}"), name)
