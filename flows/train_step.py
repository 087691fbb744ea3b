"""train → evaluate, for a flow on another work pool"""

from shardmill.orchestration.decorators import flow
from shardmill.orchestration.training_pool import TRAINING_FLOW
from shardmill.schema.settings import Config
from shardmill.tasks import evaluate
from shardmill.tasks.train import train_claimed


@flow(TRAINING_FLOW)
def train_step(config: Config, run: str) -> None:
    """The training of a pipeline or a retrain, or one host of it, on the work pool that trains. Not run by hand."""
    trained = train_claimed(config, run)
    evaluate(trained)
