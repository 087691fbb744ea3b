"""Finish a run: score its model, and write its report and its record to the store."""

import json
import platform
from importlib.metadata import version
from typing import Any

from shardmill import __version__
from shardmill.evaluation.drivers import Drivers, drivers_of
from shardmill.evaluation.report import RunReport, run_report
from shardmill.evaluation.scores import RunScores, score_run
from shardmill.evaluation.unread import helpful_columns
from shardmill.execution.progress import log
from shardmill.reports.html import render_html
from shardmill.storage.runs import Run
from shardmill.storage.store import now
from shardmill.training.files.checkpoints import clear_checkpoints
from shardmill.training.plan.job import TrainedModel, TrainingJob
from shardmill.training.scoring.scorer import grouped_predictions, scorers_of_run


def finish_run(trained: TrainedModel) -> RunReport:
    """Score the model as it was saved, and write the report and run.json."""
    job = trained.job
    scorer_of = scorers_of_run(job.dataset, job.run, job.manifest, job.config, trained.device_batch)
    scores = score_run(trained, lambda split: grouped_predictions(scorer_of(split), job.dataset, job.manifest, split))
    drivers = Drivers()
    if scores.held:  # A hint leads to another choice, which the test split should have no part in.
        scores.warnings += helpful_columns(job, scorer_of(scores.held[0].split), scores.held[0])
        drivers = drivers_of(scorer_of(scores.held[-1].split), scores.held[-1])
    for notice in scores.warnings:
        log.warning("%s", notice.message)
    run = _record(trained, scores).model_copy(update={"importance": drivers.importance})
    report = run_report(job, run, scores.reported, trained.decision, drivers.section)
    job.claim.publish("report.html", render_html(f"{run.model} on {job.manifest.reference}", report.sections))
    job.claim.publish("metrics.json", json.dumps(run.metrics, indent=1).encode())
    job.claim.publish("config.json", json.dumps(_config_as_used(job), indent=1).encode())
    job.claim.finish(run.to_bytes())
    clear_checkpoints(job.folder)
    return report


def _record(trained: TrainedModel, scores: RunScores) -> Run:
    job, state, positive = trained.job, trained.state, trained.decision.positive
    libraries = {name: version(name) for name in (job.config.train.backend, "keras", "numpy")}
    return Run(
        run=job.run,
        dataset=job.manifest.dataset,
        version=job.manifest.version,
        finished=now(),
        model=job.setup.model,
        revision=job.setup.revision,
        seed=job.config.train.seed,
        device=trained.device,
        epochs=len(state.history),
        best_epoch=state.best_epoch,
        seconds=round(state.seconds, 3),
        input_wait=round(state.waited / (state.seconds or 1), 4),
        metric=job.metric.name,
        metrics=scores.metrics,
        intervals=scores.intervals,
        scored=scores.scored,
        too_few=scores.too_few,
        trained_since=trained.trained_since,
        features=state.features,
        embedded=trained.embedded,
        chosen=job.chosen,
        best_by=job.best_by,
        positive_class=None if positive is None else job.manifest.classes[positive],
        threshold=trained.decision.threshold,
        new_leaks=trained.new_leaks,
        history=state.history,
        libraries={"shardmill": __version__, "python": platform.python_version(), **libraries},
        notes=(*trained.notes, *(notice.message for notice in scores.warnings)),
        warnings=(*trained.warnings, *scores.warnings),
        files=(*trained.files, "config.json", "metrics.json", "report.html"),
    )


def _config_as_used(job: TrainingJob) -> dict[str, Any]:
    config = job.config.model_dump(mode="json", include={"name", "store", "train", "feed", "retrain"})
    config["train"] |= job.setup.as_settings()
    return config | job.manifest.settings.model_dump(mode="json")
