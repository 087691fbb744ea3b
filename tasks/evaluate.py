"""The tasks that score a model."""

from typing import Any

from shardmill.config.resolve import dataset_name
from shardmill.evaluation.runs import FinishedRun, evaluate_model
from shardmill.execution.progress import log
from shardmill.inference import evaluate as scoring
from shardmill.ingest.publish import Version
from shardmill.orchestration.dashboard import show
from shardmill.orchestration.decorators import task
from shardmill.orchestration.watching import Watcher
from shardmill.schema.settings import Config
from shardmill.training.jobs import TrainedModel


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
    found = scoring.evaluate_input(config, Watcher().keep)
    for notice in found.result["warnings"]:
        log.warning("%s", notice["message"])
    show(dataset_name(config), "evaluation", lambda: found.sections)
    return found.result


@task("score arrivals")
def score_arrivals(config: Config, version: Version) -> None:
    """Score the model in use on the version's new records, for the models page."""
    scoring.score_arrivals(version.dataset, version.manifest, config, Watcher().keep)
