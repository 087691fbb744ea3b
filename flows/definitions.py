"""The flows, under the module path that deployments of the first release name as their entrypoint."""

from shardmill.flows import ingest, pipeline, retrain, train
from shardmill.flows.train_step import train_step

__all__ = ["ingest", "pipeline", "retrain", "train", "train_step"]
