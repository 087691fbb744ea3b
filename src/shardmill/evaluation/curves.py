"""The plots of a run's learning curves."""

from shardmill.reports.plots import panel, png
from shardmill.reports.sections import Figure
from shardmill.storage.runs import Run
from shardmill.training.files.history import curves


def learning_curves(run: Run) -> list[Figure]:
    """Each metric of the run's history by epoch, with the epoch that was kept marked."""
    pictures = []
    for metric, by_split in curves(run.history).items():
        canvas, axes = panel(3)
        for split, scores in by_split.items():
            colour = "C0" if split == "train" else "C1"
            axes.plot(range(1, len(scores) + 1), scores, marker=".", color=colour, label=split)
        axes.axvline(run.best_epoch, color="grey", linestyle=":", label="epoch kept")
        axes.set(xlabel="epoch", title=metric)
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
        axes.grid(alpha=0.3)
        axes.legend()
        pictures.append(png(canvas, f"Learning curves: {metric}"))
    return pictures
