"""The task that logs a run to MLflow."""

import attrs

from shardmill.evaluation.runs import FinishedRun
from shardmill.evaluation.tracking import track_run, tracking_uri
from shardmill.orchestration.decorators import task


@task("track")
def track(finished: FinishedRun) -> FinishedRun:
    """Log a run to the MLflow server in `tracking.uri`, with its verdict if it has one. A fault is only a warning."""
    warning = track_run(finished)
    return attrs.evolve(finished, warnings=(*finished.warnings, warning)) if warning else finished


def track_if_asked(finished: FinishedRun) -> FinishedRun:
    """`track`, so that a flow without a tracking server shows no such step."""
    return track(finished) if tracking_uri(finished.config) else finished
