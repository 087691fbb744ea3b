"""The task that scores a model."""

from shardmill.evaluation.runs import FinishedRun, evaluate_model
from shardmill.orchestration.dashboard import show
from shardmill.orchestration.decorators import task
from shardmill.training.jobs import TrainedModel


@task("evaluate")
def evaluate(trained: TrainedModel) -> FinishedRun:
    """Score a trained model on the validation and test splits, and write its report. That finishes the run."""
    finished, report = evaluate_model(trained)
    if report:
        show(finished.dataset.name, "metrics", lambda: report.figures)
        show(finished.dataset.name, "plots", lambda: report.pictures)
    return finished
