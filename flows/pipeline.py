"""ingest → train → evaluate → promote, if it is the dataset's first model"""

from typing import Any

from shardmill.execution.pools import start_training_process
from shardmill.flows.ingest import ingest_source
from shardmill.flows.train import check_training, train_and_evaluate
from shardmill.ingest.attempts import NoVersion
from shardmill.orchestration.decorators import Accept, flow
from shardmill.orchestration.deployment import trains_on_pool
from shardmill.orchestration.outcomes import ingested, trained
from shardmill.schema.settings import Config
from shardmill.tasks.promote import promote_first
from shardmill.tasks.track import track_if_asked


@flow("pipeline", trains=True)
def pipeline(config: Config, accept: Accept = False) -> Any:
    """Ingest, then train."""
    if not trains_on_pool(config):
        start_training_process(config.train.backend)
    check_training(config)

    version = ingest_source(config, accept, to_train=True)
    if isinstance(version, NoVersion):
        return ingested({"ingest": version.describe(), "train": None}, version)
    finished = train_and_evaluate(config, version)
    promote_first(finished)
    finished = track_if_asked(finished)
    return trained({"ingest": version.describe(), "train": finished.describe()}, finished)
