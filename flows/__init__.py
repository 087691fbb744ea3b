"""The Prefect flows, one to a file. Each takes a `shardmill.Config` and returns what `--json` prints."""

from typing import TYPE_CHECKING

from shardmill.execution.lazy import export_lazily

if TYPE_CHECKING:
    from shardmill.flows.audit import audit
    from shardmill.flows.evaluate import evaluate
    from shardmill.flows.ingest import ingest
    from shardmill.flows.pipeline import pipeline
    from shardmill.flows.predict import predict
    from shardmill.flows.retrain import retrain
    from shardmill.flows.train import train
    from shardmill.flows.tune import tune

__all__ = ["audit", "evaluate", "ingest", "pipeline", "predict", "retrain", "train", "tune"]

export_lazily(__name__, {name: name for name in __all__})
