"""Have a trained model scored, from outside the training process. No TensorFlow."""

from dataclasses import replace
from typing import Any

import attrs

from shardmill.errors import HostLostError, TrainingError
from shardmill.evaluation import jobs
from shardmill.evaluation.report import RunReport
from shardmill.execution.pools import in_training_process
from shardmill.schema.notice import Notice
from shardmill.schema.settings import Config
from shardmill.storage.manifest import Manifest
from shardmill.storage.runs import Run
from shardmill.storage.store import DatasetStore
from shardmill.training.files.claims import kept_to_the_end, wait_for_holder
from shardmill.training.plan.job import TrainedModel, TrainingJob
from shardmill.versions.describe import describe_run_in_full


@attrs.frozen
class FinishedRun:
    """A run that is trained and scored, with the version that it was trained on and the settings to judge it by.

    Of several hosts, only the one that `leads` promotes it. `warnings` are those that came after its end.
    """

    dataset: DatasetStore
    manifest: Manifest
    run: Run
    config: Config
    leads: bool = True
    warnings: tuple[Notice, ...] = ()

    def describe(self) -> dict[str, Any]:
        """What `train --json` prints."""
        described = describe_run_in_full(self.dataset, self.run)
        described["warnings"] += [notice.model_dump(mode="json") for notice in self.warnings]
        return described


def evaluate_model(trained: TrainedModel) -> tuple[FinishedRun, RunReport | None]:
    """Score the model, which finishes its run. Returns that, and its report. Other hosts wait for the first."""
    if trained.job.claim.seat:
        wait_for_holder(trained.job.claim)
        if not trained.job.dataset.run(trained.job.run):
            raise HostLostError("Host 1 stopped before it had scored the model.")
        return finished_run(trained.job), None
    with kept_to_the_end(trained.job.claim) as claim:
        job = attrs.evolve(trained.job, claim=claim)
        report = in_training_process(jobs.finish, replace(trained, job=job), backend=job.config.train.backend)
    return finished_run(job), report


def finished_run(job: TrainingJob) -> FinishedRun:
    """Read a job's run from the store, wherever it was trained."""
    run = job.dataset.run(job.run)
    if run is None:
        raise TrainingError(
            f"{job.run} is not in {job.dataset.folder.url()} after training. Do all machines see the same store?"
        )
    return FinishedRun(job.dataset, job.manifest, run, job.config, leads=not job.claim.seat)
