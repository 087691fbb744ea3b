"""train → evaluate → promote, if it is the dataset's first model"""

from typing import Any

from shardmill.evaluation.runs import FinishedRun
from shardmill.execution.pools import require_backend
from shardmill.ingest.publish.version import Version
from shardmill.orchestration.decorators import flow
from shardmill.orchestration.deployment import trains_on_pool
from shardmill.orchestration.outcomes import trained
from shardmill.schema.settings import Config
from shardmill.tasks import evaluate
from shardmill.tasks import train as train_model
from shardmill.tasks.promote import promote_first
from shardmill.tasks.track import track_if_asked
from shardmill.tasks.train import check_gpu, train_on_pool
from shardmill.training.runs import check_model_name


@flow("train", trains=True)
def train(config: Config) -> Any:
    """Train on a version, evaluate the model, and write its report."""
    model = train_model(config)
    finished = evaluate(model)
    promote_first(finished)
    finished = track_if_asked(finished)
    return trained(finished.describe(), finished)


def check_training(config: Config) -> None:
    """Fail before any conversion on what is already known to stop training."""
    check_model_name(config)
    if trains_on_pool(config):
        return
    require_backend(config.train.backend)
    if config.train.device == "gpu":
        check_gpu(config)


def train_and_evaluate(config: Config, version: Version, warm_start: bool = False) -> FinishedRun:
    """The training of a flow that has ingested: here, or on the work pool that trains."""
    if trains_on_pool(config):
        return train_on_pool(config, version, warm_start)
    model = train_model(config, version, warm_start=warm_start)
    return evaluate(model)
