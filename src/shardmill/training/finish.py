"""Finish a run: score its model, and write its files to the store."""

import json
import platform
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import keras
import numpy as np

from shardmill import __version__
from shardmill.reports.html import render_html
from shardmill.reports.run import run_sections
from shardmill.reports.sections import Section
from shardmill.running.progress import log
from shardmill.runs.jobs import Assignment
from shardmill.runs.scores import Answers
from shardmill.storage.manifest import Manifest
from shardmill.storage.runs import Run
from shardmill.storage.store import now
from shardmill.training import saving
from shardmill.training.card import Card
from shardmill.training.checkpoints import Standing, clear_checkpoints
from shardmill.training.evaluate import Scorer

_WITHOUT = {
    "validation": "There is no validation split, so overfitting was not measured and the last epoch is kept.",
    "test": "There is no test split, so the model's quality on unseen data was not measured.",
}


@dataclass(frozen=True)
class Trained:
    model: keras.Model
    card: Card
    standing: Standing
    device: str
    notes: tuple[str, ...]


def finish_run(job: Assignment, trained: Trained) -> list[Section]:
    """Returns the sections of the run's report."""
    manifest, folder, standing = job.manifest, job.folder, trained.standing
    answers = {split: _answers(job, trained, split) for split in _WITHOUT if manifest.count(split)}
    unmeasured = [note for split, note in _WITHOUT.items() if split not in answers]
    for note in unmeasured:
        log.warning("%s", note)
    reported = next(reversed(answers), "test")
    metrics = {split: found.metrics() for split, found in answers.items()}
    if answers:
        metrics["baseline"] = _constant_guess(answers[reported], manifest, trained.card).metrics()

    files = saving.save_model(folder, trained.model, trained.card) + saving.save_tensorboard(folder, standing.history)
    libraries = {name: version(name) for name in ("tensorflow", "keras", "numpy")}
    run = Run(
        run=job.run,
        dataset=manifest.dataset,
        version=manifest.version,
        finished=now(),
        model=job.recipe.model,
        seed=job.config.train.seed,
        device=trained.device,
        epochs=len(standing.history),
        best_epoch=standing.best_epoch,
        seconds=round(standing.seconds, 3),
        input_wait=round(standing.waited / (standing.seconds or 1), 4),
        metrics=metrics,
        history=tuple(standing.history),
        libraries={"shardmill": __version__, "python": platform.python_version(), **libraries},
        notes=(*trained.notes, *unmeasured),
        files=(*files, "config.json", "metrics.json", "report.html"),
    )
    sections = run_sections(job.shelf, manifest, run, reported, answers.get(reported))
    folder.write("report.html", render_html(f"{job.recipe.model} on {manifest.reference}", sections))
    folder.write("metrics.json", json.dumps(metrics, indent=1).encode())
    folder.write("config.json", json.dumps(_config_as_used(job), indent=1).encode())
    folder.write("run.json", run.to_bytes())
    clear_checkpoints(folder)
    return sections


def _answers(job: Assignment, trained: Trained, split: str) -> Answers:
    folder, size = job.shelf.folder, job.recipe.batch_size
    return Scorer(trained.model, trained.card, folder, job.manifest, split, size, job.config).answers()


def _constant_guess(answers: Answers, manifest: Manifest, card: Card) -> Answers:
    """Always the train split's commonest class, or its mean."""
    labels = answers.labels
    if not answers.classifies:
        return Answers(labels, np.full(len(labels), card.profile.label_mean), np.empty(0), np.empty(0))
    shares = np.array(manifest.class_counts["train"]) / manifest.count("train")
    return Answers(labels, np.full(len(labels), shares.argmax()), np.full(len(labels), shares.max()), shares[labels])


def _config_as_used(job: Assignment) -> dict[str, Any]:
    config = job.config.model_dump(mode="json", include={"name", "store", "train", "feed", "retrain"})
    config["train"] |= {key: value for key, value in vars(job.recipe).items() if key in config["train"]}
    return config | job.manifest.settings
