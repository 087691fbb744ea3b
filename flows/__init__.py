"""The Prefect flows, one to a file. Each takes a `shardmill.Config` and returns what `--json` prints."""

from shardmill.flows.audit import audit
from shardmill.flows.evaluate import evaluate
from shardmill.flows.ingest import ingest
from shardmill.flows.pipeline import pipeline
from shardmill.flows.predict import predict
from shardmill.flows.retrain import retrain
from shardmill.flows.train import train
from shardmill.flows.tune import tune

__all__ = ["audit", "evaluate", "ingest", "pipeline", "predict", "retrain", "train", "tune"]
