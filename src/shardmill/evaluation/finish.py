"""Finish a run: score its model, and write its report and its record to the store."""

import json
import platform
from importlib.metadata import version
from typing import Any

from shardmill import __version__
from shardmill.evaluation.report import run_sections
from shardmill.execution.progress import log
from shardmill.feed.request import Request
from shardmill.reports.html import render_html
from shardmill.reports.sections import Section
from shardmill.storage.runs import Run
from shardmill.storage.store import now
from shardmill.targets.registry import trainable_target_of
from shardmill.training.checkpoints import clear_checkpoints
from shardmill.training.jobs import TrainedModel, TrainingJob
from shardmill.training.scorer import Scorer, feed_for, load_for_scoring

_WITHOUT = {
    "validation": "There is no validation split, so overfitting was not measured and the last epoch is kept.",
    "test": "There is no test split, so the model's quality on unseen data was not measured.",
}


def finish_run(trained: TrainedModel) -> list[Section]:
    """Score the model as it was saved, and write the report and run.json. Returns the report's sections."""
    job = trained.job
    manifest, folder, state = job.manifest, job.folder, trained.state
    model, card = load_for_scoring(job.dataset, job.run, job.config)
    target, answers = trainable_target_of(manifest), {}
    for split in filter(manifest.count, _WITHOUT):
        feed = feed_for(card, job.dataset.folder, manifest, Request(split, job.recipe.batch_size), job.config)
        answers[split] = Scorer(model, card, feed).predictions()
    unmeasured = [note for split, note in _WITHOUT.items() if split not in answers]
    for note in unmeasured:
        log.warning("%s", note)
    reported = next(reversed(answers), "test")
    metrics = {split: found.scores(target.metrics) for split, found in answers.items()}
    if answers:
        metrics["baseline"] = target.constant_guess(answers[reported].labels, manifest, card.profile.label_mean).scores(
            target.metrics
        )

    libraries = {name: version(name) for name in ("tensorflow", "keras", "numpy")}
    run = Run(
        run=job.run,
        dataset=manifest.dataset,
        version=manifest.version,
        finished=now(),
        model=job.recipe.model,
        seed=job.config.train.seed,
        device=trained.device,
        epochs=len(state.history),
        best_epoch=state.best_epoch,
        seconds=round(state.seconds, 3),
        input_wait=round(state.waited / (state.seconds or 1), 4),
        metrics=metrics,
        history=tuple(state.history),
        libraries={"shardmill": __version__, "python": platform.python_version(), **libraries},
        notes=(*trained.notes, *unmeasured),
        files=(*trained.files, "config.json", "metrics.json", "report.html"),
    )
    sections = run_sections(job.dataset, manifest, run, reported, answers.get(reported))
    folder.write("report.html", render_html(f"{job.recipe.model} on {manifest.reference}", sections))
    folder.write("metrics.json", json.dumps(metrics, indent=1).encode())
    folder.write("config.json", json.dumps(_config_as_used(job), indent=1).encode())
    folder.write("run.json", run.to_bytes())
    clear_checkpoints(folder)
    return sections


def _config_as_used(job: TrainingJob) -> dict[str, Any]:
    config = job.config.model_dump(mode="json", include={"name", "store", "train", "feed", "retrain"})
    config["train"] |= job.recipe.as_settings()
    return config | job.manifest.settings.model_dump(mode="json")
