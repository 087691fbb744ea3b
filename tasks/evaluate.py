"""The tasks that score a model."""

from typing import Any

from shardmill.config.resolve import dataset_name
from shardmill.errors import ShardmillError
from shardmill.evaluation.runs import FinishedRun, evaluate_model
from shardmill.execution.progress import log
from shardmill.inference import evaluate as scoring
from shardmill.ingest.publish.version import Version
from shardmill.orchestration.dashboard import show
from shardmill.orchestration.decorators import task
from shardmill.orchestration.watching import keep_and_tell
from shardmill.schema.settings import Config
from shardmill.training.plan.job import TrainedModel
from shardmill.watch.summaries import keep


@task("evaluate")
def evaluate(trained: TrainedModel) -> FinishedRun:
    """Score a trained model on the validation and test splits, and write its report. That finishes the run."""
    finished, report = evaluate_model(trained)
    if report:
        show(finished.dataset.name, "metrics", lambda: report.figures)
        show(finished.dataset.name, "plots", lambda: report.pictures)
    return finished


@task("evaluate input")
def evaluate_input(config: Config) -> dict[str, Any]:
    """Score predict.model, or else the model in use, on the labelled raw data of predict.inputs."""
    found = scoring.evaluate_input(config, keep_and_tell)
    for notice in found.result["warnings"]:
        log.warning("%s", notice["message"])
    show(dataset_name(config), "evaluation", lambda: found.sections)
    return found.result


@task("score arrivals")
def score_arrivals(config: Config, version: Version) -> None:
    """Score the model in use on the version's new records, for the models page."""
    try:
        scoring.score_arrivals(version.dataset, version.manifest, config, keep)
    except ShardmillError as error:  # It is no reason to fail a retrain, whose verdict tells what is wrong.
        log.info("The model in use is not scored on what is new in %s. %s", version.reference, error)
