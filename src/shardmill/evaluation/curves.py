"""The plot of a run's learning curves."""

from shardmill.reports.plots import canvas_of, png
from shardmill.reports.sections import Figure
from shardmill.storage.runs import Run
from shardmill.training.history import curves


def learning_curves(run: Run) -> Figure:
    """Each metric of the run's history by epoch, with the epoch that was kept marked."""
    by_metric = curves(run.history)
    canvas = canvas_of(9.5, 3.4)
    for axes, metric in zip(canvas.subplots(1, len(by_metric), squeeze=False)[0], by_metric, strict=True):
        for split, scores in by_metric[metric].items():
            colour = "C0" if split == "train" else "C1"
            axes.plot(range(1, len(scores) + 1), scores, marker=".", color=colour, label=split)
        axes.axvline(run.best_epoch, color="grey", linestyle=":", label="epoch kept")
        axes.set(xlabel="epoch", title=metric)
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        axes.grid(alpha=0.3)
        axes.legend()
    return png(canvas, "Learning curves")
