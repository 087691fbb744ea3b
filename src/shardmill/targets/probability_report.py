"""The part of a run's report that is about probabilities: how they rank, whether they are true, and where to cut."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from shardmill.reports.plots import labels_for, panel, png
from shardmill.reports.sections import Section, Table, Text
from shardmill.targets.class_predictions import ClassPredictions
from shardmill.targets.decisions import Decision
from shardmill.targets.ranking import curve_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_CURVES, _BINS = 10, 10
_THRESHOLDS = (0.99, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01)


def probability_sections(predictions: ClassPredictions, classes: Sequence[str], decision: Decision) -> list[Section]:
    """ROC and precision-recall curves, calibration, and for two classes what each threshold catches and flags."""
    return [
        _curves(predictions, classes),
        _calibration(predictions, classes),
        _thresholds(predictions, classes, decision),
    ]


def _curves(predictions: ClassPredictions, classes: Sequence[str]) -> Section:
    title, counts = "ROC and precision-recall curves", predictions.by_class(len(classes))
    present = np.flatnonzero(counts.records)
    if predictions.probabilities is None or len(present) < 2:
        return Section(title, [])
    if predictions.sought is not None:
        drawn, what = [predictions.sought], f"For the class {classes[predictions.sought]}."
    else:
        drawn = sorted(present[np.argsort(counts.recall[present], kind="stable")[:_MOST_CURVES]].tolist())
        which = f"the {_MOST_CURVES} classes with the lowest recall" if len(present) > _MOST_CURVES else "each class"
        what = f"For {which}, against all others."

    (roc_canvas, roc), (precision_canvas, precision) = panel(3.8), panel(3.8)
    lines = []
    for at in drawn:
        caught, false_alarms = curve_of(predictions.labels == at, predictions.probabilities[:, at])
        recall, precisions = np.append(0, caught / caught[-1]), caught / (caught + false_alarms)
        lines += roc.plot(np.append(0, false_alarms / false_alarms[-1]), recall)
        precision.step(recall, np.append(precisions[0], precisions), where="pre")
    roc.axline((0, 0), slope=1, color="grey", linestyle=":")
    _unit_square(roc, "ROC", "false positive rate", "recall")
    _unit_square(precision, "Precision and recall", "recall", "precision")
    labels, key = labels_for([classes[at] for at in drawn])
    legend = roc.legend(lines, labels, loc="lower right", ncols=1 + bool(key and len(lines) > 5), fontsize=9)
    for text in legend.get_texts():
        text.set_parse_math(False)
    pictures = [png(roc_canvas, "ROC curves"), png(precision_canvas, "Precision-recall curves")]
    return Section(title, [Text(what), *pictures, *([Text(key)] if key else [])])


def _calibration(predictions: ClassPredictions, classes: Sequence[str]) -> Section:
    sought = predictions.sought
    if sought is not None and predictions.probabilities is not None:
        said, true = predictions.probabilities[:, sought], predictions.labels == sought
        what = f"Of the records with each probability of the class {classes[sought]}, the share that are of that class."
    else:
        said, true = predictions.confidence, predictions.labels == predictions.guesses
        what = "Of the guesses with each probability, the share that are right."
    bins = np.clip((said * _BINS).astype(int), 0, _BINS - 1)
    records = np.bincount(bins, minlength=_BINS)
    mean_said, share_true = (
        np.bincount(bins, some, _BINS)[records > 0] / records[records > 0] for some in (said, true)
    )

    (curve_canvas, curve), (histogram_canvas, histogram) = panel(), panel()
    curve.plot(mean_said, share_true, marker="o")
    curve.axline((0, 0), slope=1, color="grey", linestyle=":")
    _unit_square(curve, "Calibration", "probability given", "share that it holds for")
    bars = histogram.bar((np.arange(_BINS) + 0.5) / _BINS, records, width=0.9 / _BINS)
    histogram.bar_label(bars, [f"{count:,}" if count else "" for count in records.tolist()], fontsize=8)
    histogram.set(title="Records behind each point", xlabel="probability given", ylabel="records", ymargin=0.1)
    pictures = [png(curve_canvas, "Calibration"), png(histogram_canvas, "Records behind each point")]
    return Section("Calibration", [Text(f"{what} True ones lie on the dotted line."), *pictures])


def _thresholds(predictions: ClassPredictions, classes: Sequence[str], decision: Decision) -> Section:
    title, sought = "What each threshold catches and flags", decision.positive
    if sought is None or predictions.probabilities is None or sought not in predictions.labels:
        return Section(title, [])
    of_the_class = predictions.labels == sought
    total, rows = int(of_the_class.sum()), []
    for threshold in sorted({*_THRESHOLDS, decision.threshold or 0.5}, reverse=True):
        above = predictions.probabilities[:, sought] >= threshold
        flagged, caught = int(above.sum()), int(of_the_class[above].sum())
        rows.append(
            (threshold, flagged, caught, flagged - caught, caught / total, caught / flagged if flagged else None)
        )
    what = (
        f"{total:,} of {len(predictions):,} records are of the class {classes[sought]}. A record is flagged if its "
        f"probability of that class reaches the threshold. The model answers that class from {decision.threshold:g} on."
    )
    return Section(
        title, [Text(what), Table(["threshold", "flagged", "caught", "false alarms", "recall", "precision"], rows)]
    )


def _unit_square(axes: "Axes", title: str, across: str, up: str) -> None:
    axes.set(title=title, xlabel=across, ylabel=up, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    axes.grid(alpha=0.3)
