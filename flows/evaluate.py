"""evaluate, on labelled raw data"""

from typing import Any

from shardmill.orchestration.dashboard import completed
from shardmill.orchestration.decorators import flow
from shardmill.reports.sections import cell_text
from shardmill.schema.settings import Config
from shardmill.tasks import evaluate_input


@flow("evaluate")
def evaluate(config: Config) -> Any:
    """Score the model in use, or predict.model, on the labelled raw data of predict.inputs."""
    result = evaluate_input(config)
    score = f"{result['metric']} {cell_text(result['metrics'][result['metric']])}"
    return completed(result, f"{result['run']} has {score} on {result['count']:,} records.")
