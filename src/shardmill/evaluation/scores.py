"""A trained model's scores on the validation and test splits and on their slices, and what is wrong with them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from shardmill.evaluation.chance import are_too_few, interval
from shardmill.reports.sections import Section, Table, span_text
from shardmill.schema.notice import Notice, WarningCode
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest
from shardmill.storage.runs import TOO_FEW, ScoredRecords
from shardmill.targets.predictions import Interval, Predictions, lead
from shardmill.targets.registry import trainable_target_of
from shardmill.training.plan.job import TrainedModel
from shardmill.training.scoring.held_out import HeldOut, held_out
from shardmill.versions.slices import slices_of

_UNMEASURED = {
    "validation": "overfitting was not measured and the last epoch is kept",
    "test": "the model's quality on unseen data was not measured",
}


@dataclass(frozen=True)
class ScoredSplit:
    """A split's held-out records, and the model's predictions for those alone."""

    held: HeldOut
    predictions: Predictions


@dataclass
class RunScores:
    """A model's scores by split, as a run stores them.

    `reported` is the test split, or the validation split if only that has scores.
    """

    metrics: dict[str, dict[str, float]] = field(default_factory=dict)
    intervals: dict[str, dict[str, Interval]] = field(default_factory=dict)
    scored: dict[str, ScoredRecords] = field(default_factory=dict)
    too_few: list[str] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)
    held: list[HeldOut] = field(default_factory=list)
    """The splits with an answer for each record, validation first."""
    reported: ScoredSplit | None = None


def score_run(trained: TrainedModel, predict: Callable[[str], Predictions]) -> RunScores:
    """Score a model on the records that it never trained on. `predict` gives its predictions on a whole split."""
    job, scores = trained.job, RunScores()
    target = trainable_target_of(job.manifest)
    for split, consequence in _UNMEASURED.items():
        held = held_out(job.dataset, job.manifest, split, trained.trained_since)
        if held.no_score:
            scores.warnings.append(Notice(code=WarningCode.NO_SCORE, message=f"{held.no_score}, so {consequence}."))
            continue
        predictions = predict(split).among(held.usable)
        intervals = {metric: interval(predictions, metric) for metric in target.metrics}
        scores.metrics[split] = predictions.scores(target.metrics)
        scores.intervals[split] = {metric: found for metric, found in intervals.items() if found}
        scores.scored[split] = ScoredRecords(records=len(predictions), left_out=held.left_out)
        scores.too_few += [split] * are_too_few(predictions)
        scores.warnings += _caveats(held, predictions)
        scores.held += [held] * bool(predictions.answered.all())
        scores.reported = ScoredSplit(held, predictions)
    if scores.reported:
        predictions = scores.reported.predictions
        scores.metrics["baseline"] = target.constant_guess(predictions.labels, job.dataset.folder, job.manifest).scores(
            target.metrics
        )
        scores.warnings += filter(
            None, [check_against_guess(predictions, job.dataset.folder, job.manifest, job.metric.name)]
        )
    return scores


def _caveats(held: HeldOut, predictions: Predictions) -> list[Notice]:
    notices = []
    if held.left_out:
        message = (
            f"{held.left_out:,} of the {len(held.usable):,} {held.split} records are left out of the scores, since "
            "this model, or one that it started from, may have trained on them or on copies of them."
        )
        notices.append(Notice(code=WarningCode.TRAINED_ON, message=message))
    if unanswered := int((~predictions.answered).sum()):
        message = (
            f"The model answers NaN or infinity for {unanswered:,} of the {held.split} records, so it has no score "
            "there. Look for extreme or missing values in them."
        )
        notices.append(Notice(code=WarningCode.NO_SCORE, message=message))
    return notices


def check_against_guess(predictions: Predictions, folder: Folder, manifest: Manifest, metric: str) -> Notice | None:
    """A warning, if the predictions score no better than one answer for all records would."""
    target = trainable_target_of(manifest)
    score, guessed = (
        predictions.score(metric),
        target.constant_guess(predictions.labels, folder, manifest).score(metric),
    )
    if math.isnan(score) or lead(metric, score, guessed) > 1e-9:
        return None
    message = f"The model is no better than always guessing {target.guess}: {metric} {score:.4g} against {guessed:.4g}."
    return Notice(
        code=WarningCode.NO_BETTER_THAN_GUESS, message=" ".join([message, *target.remedies(predictions, manifest)])
    )


class ScoredSlice(NamedTuple):
    """The score on the records that have one value in a column."""

    column: str
    value: str
    records: int
    metric: str
    score: float | None
    interval: tuple[float, float] | None
    too_few: bool


def slice_scores(
    folder: Folder, manifest: Manifest, scored: ScoredSplit, names: Sequence[str], metric: str
) -> list[ScoredSlice]:
    """A score for each value of each of the named columns."""
    found = []
    for part in slices_of(folder, manifest, scored.held.split, names, metric):
        if len(some := scored.predictions.among(part.members[scored.held.usable])):
            score = value if math.isfinite(value := some.score(part.metric)) else None
            span = interval(some, part.metric)
            found.append(ScoredSlice(part.column, part.value, len(some), part.metric, score, span, are_too_few(some)))
    return found


def slices_section(slices: Sequence[ScoredSlice], title: str) -> Section:
    """The report's section on slices. It has no blocks if there are no slices."""
    rows = [(*one[:5], TOO_FEW if one.too_few else span_text(one.interval)) for one in slices]
    table = Table(["column", "value", "records", "metric", "score", "95% interval"], rows)
    return Section(title, [table] if rows else [])
