"""predict, with the model that is in use at the time"""

from typing import Any

from shardmill.orchestration.dashboard import completed
from shardmill.orchestration.decorators import flow
from shardmill.orchestration.deployment import catch_up
from shardmill.schema.settings import Config
from shardmill.tasks import predict as label_input


@flow("predict")
def predict(config: Config) -> Any:
    """Label predict.inputs or predict.split with the model in use, and write the answers to predict.output."""
    catch_up()
    result = label_input(config)
    return completed(result, f"{result['count']:,} predictions by {result['run']}.")
