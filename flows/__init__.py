"""The Prefect flows. Each takes a `shardmill.Config` and returns what `--json` prints."""

from shardmill.flows.definitions import ingest, pipeline, retrain, train

__all__ = ["ingest", "pipeline", "retrain", "train"]
