"""The plots of a run, as PNGs."""

import io
import warnings
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import MaxNLocator

from shardmill.reports.sections import Figure, shortened
from shardmill.targets.scores import Predictions

MOST_CLASSES = 25


def _png(canvas: Canvas, caption: str) -> Figure:
    out = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # A class name may have a character that the font lacks.
        canvas.savefig(out, format="png", dpi=90)
    return Figure(out.getvalue(), caption)


def learning_curves(history: Sequence[dict[str, float]], best_epoch: int) -> Figure:
    metrics = [name for name in ("loss", "accuracy", "rmse") if name in history[0]]
    canvas = Canvas(figsize=(9.5, 3.4), layout="constrained")
    for axes, metric in zip(canvas.subplots(1, len(metrics), squeeze=False)[0], metrics, strict=True):
        for key, name in ((metric, "train"), (f"validation_{metric}", "validation")):
            if key in history[0]:
                axes.plot(range(1, len(history) + 1), [epoch[key] for epoch in history], marker=".", label=name)
        axes.axvline(best_epoch, color="grey", linestyle=":", label="epoch kept")
        axes.set(xlabel="epoch", title=metric)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
        axes.legend()
    return _png(canvas, "Learning curves")


def confusion_matrix(answers: Predictions, classes: Sequence[str]) -> Figure:
    """With many classes, it shows those of the commonest confusions."""
    shown = np.arange(len(classes))
    if len(classes) > MOST_CLASSES:
        pairs = [pair for true, guess, _ in confusions(answers) for pair in (true, guess)]
        shown = np.sort(list(dict.fromkeys([*pairs, *range(MOST_CLASSES)]))[:MOST_CLASSES])
    both = np.isin(answers.labels, shown) & np.isin(answers.guesses, shown)
    counts = np.zeros((len(shown), len(shown)), int)
    np.add.at(counts, (np.searchsorted(shown, answers.labels[both]), np.searchsorted(shown, answers.guesses[both])), 1)
    shares = counts / np.maximum(np.bincount(answers.labels, minlength=len(classes))[shown], 1)[:, None]

    side = 3.6 + 0.27 * len(shown)
    canvas = Canvas(figsize=(side, side), layout="constrained")
    axes = canvas.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    names = [shortened(" ".join(classes[at].split()), 22) for at in shown.tolist()]
    axes.set_xticks(range(len(shown)), names, rotation=45, ha="right", rotation_mode="anchor", parse_math=False)
    axes.set_yticks(range(len(shown)), names, parse_math=False)
    axes.set(xlabel="predicted", ylabel="true")
    for row, column in zip(*np.nonzero(counts), strict=True):
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=colour, fontsize=8)
    return _png(canvas, "Confusion matrix")


def confusions(answers: Predictions) -> list[tuple[int, int, int]]:
    """True class, guessed class and count, the commonest first."""
    wrong = answers.labels != answers.guesses
    pairs, counts = np.unique(
        np.stack([answers.labels[wrong], answers.guesses[wrong]], axis=1), axis=0, return_counts=True
    )
    return [(int(pairs[at, 0]), int(pairs[at, 1]), int(counts[at])) for at in np.argsort(-counts, kind="stable")[:100]]


def predicted_against_true(answers: Predictions) -> Figure:
    labels, guesses = answers.labels[:5000], answers.guesses[:5000]
    canvas = Canvas(figsize=(9.5, 4.2), layout="constrained")
    scatter, histogram = canvas.subplots(1, 2)
    scatter.scatter(labels, guesses, s=12, alpha=0.6)
    scatter.axline((float(labels.mean()),) * 2, slope=1, color="grey", linestyle=":")
    scatter.set(xlabel="true", ylabel="predicted", title="Predicted against true")
    histogram.hist((answers.guesses - answers.labels).astype(np.float64), bins=30)
    histogram.set(xlabel="predicted − true", ylabel="records", title="Errors")
    return _png(canvas, "Predicted against true")
