"""Score a model on labelled records that it has not trained on."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.errors import DataError
from shardmill.evaluation.chance import are_too_few, interval
from shardmill.evaluation.report import worst_mistakes
from shardmill.evaluation.scores import ScoredSplit, slice_scores, slices_section
from shardmill.inference.labelled import SPLIT, Evaluation, Labelled
from shardmill.inference.loaded import LoadedRun
from shardmill.inference.spelling import check_as_learnt
from shardmill.inference.trained_on import known_by_content, trained_on
from shardmill.records.tables import tables_in
from shardmill.reports.sections import Section, Table, Text, cell_text, span_text
from shardmill.schema.notice import Notice, WarningCode
from shardmill.schema.splits import SPLITS
from shardmill.storage.manifest import Manifest
from shardmill.storage.runs import TOO_FEW
from shardmill.targets.predictions import Predictions
from shardmill.targets.registry import trainable_target_of
from shardmill.training.scoring.held_out import HeldOut
from shardmill.watch.summaries import TrueScore


def predictions_on(loaded: LoadedRun, labelled: Labelled, usable: np.ndarray) -> Predictions:
    """The model's answers for the `usable` records."""
    predictions = loaded.predictions(labelled.holder, labelled.manifest, SPLIT).among(usable)
    if unanswered := int((~predictions.answered).sum()):
        raise DataError(f"The model answers NaN or infinity for {unanswered:,} records. Look for extreme values.")
    return predictions


def true_score(loaded: LoadedRun, predictions: Predictions) -> TrueScore:
    """By the metric that the run goes by."""
    metric = loaded.finished.metric
    span = interval(predictions, metric)
    return TrueScore(metric=metric, score=predictions.score(metric), interval=span, records=len(predictions))


def score_on_new(loaded: LoadedRun, labelled: Labelled, usable: np.ndarray) -> TrueScore | None:
    """Its leading score on the `usable` records, or None if it has trained on copies of them all."""
    usable = usable & ~known_by_content(loaded, labelled)
    return true_score(loaded, predictions_on(loaded, labelled, usable)) if usable.any() else None


def evaluation_of(loaded: LoadedRun, labelled: Labelled) -> Evaluation:
    """With intervals, slices, and the scores of a constant guess."""
    manifest, run = labelled.manifest, loaded.finished
    loaded.needs.check_files(labelled.lacking)
    unknown = _unknown_values(loaded, labelled)
    seen, collateral = trained_on(loaded, labelled)
    held = HeldOut(SPLIT, ~seen)
    if not held.usable.any():
        raise DataError(f"{run.run} has trained on all {held.left_out:,} of these records, so none can be scored.")
    predictions, target = predictions_on(loaded, labelled, held.usable), trainable_target_of(manifest)
    target.decision, scored = loaded.card.decision, ScoredSplit(held, predictions)
    spans = {metric: interval(predictions, metric) for metric in target.metrics}
    guess = target.constant_guess(predictions.labels, loaded.dataset.folder, _as_trained(loaded, labelled))
    names = loaded.config.retrain.slices or loaded.dataset.chosen_for(run).get("retrain.slices", ())
    slices = slice_scores(labelled.holder.folder, manifest, scored, names, run.metric)
    result = {
        "count": len(predictions),
        "left_out": held.left_out,
        "metric": run.metric,
        "metrics": _finite(predictions.scores(target.metrics)),
        "intervals": {metric: list(span) for metric, span in spans.items() if span},
        "baseline": _finite(guess.scores(target.metrics)),
        "slices": [one._asdict() for one in slices],
        "warnings": [notice.model_dump() for notice in (*unknown, *_caveats(held, collateral, predictions))],
    }
    sections = [
        _scores(result, run.metrics.get("test", {})),
        slices_section(slices, "Scores by slice"),
        *target.report(predictions, "input's"),
        worst_mistakes(labelled.holder.folder, manifest, scored),
    ]
    return Evaluation(result, sections, true_score(loaded, predictions))


def _unknown_values(loaded: LoadedRun, labelled: Labelled) -> list[Notice]:
    """The warnings of `predict` about values that the model does not know. Another spelling of its own is an error."""
    stored, unseen = {feature.name for feature in labelled.manifest.layout.body}, loaded.unseen.afresh()
    names = [one.name for one in loaded.card.profile.inputs if one.name in stored]
    if not names:
        return []

    def counted() -> Iterator[pa.Table]:
        for table in tables_in(labelled.holder.folder, labelled.manifest, SPLIT, names):
            unseen.add(table)
            yield table

    splits = [split for split in SPLITS if split in loaded.version.splits]
    own = (table for split in splits for table in tables_in(loaded.dataset.folder, loaded.version, split, names))
    check_as_learnt(counted(), own, loaded.card)
    return unseen.warnings


def _as_trained(loaded: LoadedRun, labelled: Labelled) -> Manifest:
    """The model's own version, with any class that only the input has."""
    manifest = labelled.manifest
    return loaded.version.model_copy(update={"classes": manifest.classes, "class_counts": manifest.class_counts})


def _finite(scores: dict[str, float]) -> dict[str, float | None]:
    return {metric: score if math.isfinite(score) else None for metric, score in scores.items()}


def _caveats(held: HeldOut, collateral: float, predictions: Predictions) -> list[Notice]:
    notices = []
    if held.left_out:
        message = f"{held.left_out:,} of the {len(held.usable):,} records equal train records, and are left out."
        if collateral:
            message += (
                f" About {collateral:.0%} of new rows have a train row's values too, and are left out with them. So "
                "the score is of the rarer kinds of rows. For a fair one, give only new rows."
            )
        notices.append(Notice(code=WarningCode.TRAINED_ON, message=message))
    if are_too_few(predictions):
        notices.append(
            Notice(code=WarningCode.NO_SCORE, message=f"The records to score on, or their groups, are {TOO_FEW}.")
        )
    return notices


def _scores(result: dict[str, Any], own: dict[str, float | None]) -> Section:
    spans = {metric: span_text(span) for metric, span in result["intervals"].items()}
    rows = [
        (metric, score, spans.get(metric), result["baseline"][metric], own.get(metric))
        for metric, score in result["metrics"].items()
    ]
    lead = f"The {result['metric']} is {cell_text(result['metrics'][result['metric']])} on {result['count']:,} records."
    table = Table(["", "this input", "95% interval", "constant guess", "its own test split"], rows)
    return Section("Scores", [Text(lead), table])
