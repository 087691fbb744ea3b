"""Have a trained model scored, from outside the training process. No TensorFlow."""

from typing import Any

import attrs

from shardmill.errors import TrainingError
from shardmill.evaluation import jobs
from shardmill.execution.pools import in_training_process
from shardmill.reports.sections import Section
from shardmill.schema.settings import Config
from shardmill.storage.manifest import Manifest
from shardmill.storage.runs import Run
from shardmill.storage.store import DatasetStore
from shardmill.training.claims import release_run
from shardmill.training.jobs import TrainedModel, TrainingJob
from shardmill.versions.describe import describe_run


@attrs.frozen
class FinishedRun:
    """A run that is trained and scored, with the version that it was trained on and the settings to judge it by."""

    dataset: DatasetStore
    manifest: Manifest
    run: Run
    config: Config

    def describe(self) -> dict[str, Any]:
        """What `train --json` prints."""
        return describe_run(self.dataset, self.run) | {"promoted": self.dataset.promoted() == self.run.run}


def evaluate_model(trained: TrainedModel) -> tuple[FinishedRun, list[Section]]:
    """Score the model, which finishes its run. Returns that, and the sections of its report."""
    job = trained.job
    try:
        sections = in_training_process(jobs.finish, trained)
    finally:
        release_run(job.dataset, job.run)
    return finished_run(job), sections


def finished_run(job: TrainingJob) -> FinishedRun:
    """Read a job's run from the store, wherever it was trained."""
    run = job.dataset.run(job.run)
    if run is None:
        raise TrainingError(
            f"{job.run} is not in {job.dataset.folder.url()} after training. Do all machines see the same store?"
        )
    return FinishedRun(job.dataset, job.manifest, run, job.config)
