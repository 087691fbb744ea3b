"""The part of a run's report that is about classes: which are found, and which are taken for which."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from shardmill.reports.plots import canvas_of, labels_for, png
from shardmill.reports.sections import Block, HeatMap, HeatMapKey, Section, Table, Text
from shardmill.targets.class_predictions import ClassPredictions

_MOST_PLOTTED, _MOST_UNSORTED = 25, 50


class _Confusion(NamedTuple):
    true: int
    guessed: int
    records: int


def class_sections(predictions: ClassPredictions, classes: Sequence[str], split: str) -> list[Section]:
    """The confusion matrix, and each class's precision and recall."""
    return [_confusion(predictions, classes, split), _by_class(predictions, classes)]


def _confusion(predictions: ClassPredictions, classes: Sequence[str], split: str) -> Section:
    blocks: list[Block]
    if len(classes) <= _MOST_PLOTTED:
        blocks = _matrix(predictions, classes, np.arange(len(classes)))
    else:
        confusions = _confusions(predictions)
        involved = [at for found in confusions for at in (found.true, found.guessed)]
        shown = np.sort(list(dict.fromkeys([*involved, *range(_MOST_PLOTTED)]))[:_MOST_PLOTTED])
        rows = [(classes[found.true], classes[found.guessed], found.records) for found in confusions[:20]]
        blocks = [
            Text(f"The {_MOST_PLOTTED} most confused of {len(classes):,} classes."),
            *_matrix(predictions, classes, shown),
            Table(["true", "predicted", "records"], rows),
        ]
    return Section(f"Confusion matrix on the {split} split", blocks)


def _confusions(predictions: ClassPredictions) -> list[_Confusion]:
    """The commonest first."""
    wrong = predictions.labels != predictions.guesses
    pairs = np.stack([predictions.labels[wrong], predictions.guesses[wrong]], axis=1)
    pairs, counts = np.unique(pairs, axis=0, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:100]
    return [_Confusion(int(pairs[at, 0]), int(pairs[at, 1]), int(counts[at])) for at in commonest]


def _matrix(predictions: ClassPredictions, classes: Sequence[str], shown: np.ndarray) -> list[Block]:
    labels, guesses = predictions.labels, predictions.guesses
    both = np.isin(labels, shown) & np.isin(guesses, shown)
    counts = np.zeros((len(shown), len(shown)), int)
    np.add.at(counts, (np.searchsorted(shown, labels[both]), np.searchsorted(shown, guesses[both])), 1)
    shares = counts / np.maximum(np.bincount(labels, minlength=len(classes))[shown], 1)[:, None]

    names = [classes[at] for at in shown.tolist()]
    ticks, key = labels_for(names)
    side = (2.4 if key else 3.4) + 0.27 * len(shown)
    canvas = canvas_of(side, side)
    axes = canvas.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    slant: dict[str, Any] = {} if key else {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(range(len(shown)), ticks, parse_math=False, **slant)
    axes.set_yticks(range(len(shown)), ticks, parse_math=False)
    axes.set(xlabel="predicted", ylabel="true")
    for row, column in zip(*np.nonzero(counts), strict=True):
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, fontsize=8)
    picture = png(canvas, "Confusion matrix")
    heat_map = HeatMap(picture.data, picture.caption, names, counts.tolist(), shares.tolist())
    return [heat_map, HeatMapKey(key)] if key else [heat_map]


def _by_class(predictions: ClassPredictions, classes: Sequence[str]) -> Section:
    counts = predictions.by_class(len(classes))
    precision, recall = counts.precision, counts.recall
    present = np.flatnonzero(counts.records)
    many = len(present) > _MOST_UNSORTED
    if many:
        present = present[np.argsort(recall[present], kind="stable")]
    rows = [(classes[at], float(precision[at]), float(recall[at]), int(counts.records[at])) for at in present.tolist()]
    table = Table(["class", "precision", "recall", "records"], rows)
    return Section("Precision and recall by class" + (", worst first" if many else ""), [table])
