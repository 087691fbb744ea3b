"""The report on a run: how good the model is, and how far that figure can be trusted."""

from dataclasses import dataclass

import numpy as np

from shardmill.evaluation.scores import ScoredSplit, slice_scores, slices_section
from shardmill.modalities.base import Exhibit
from shardmill.modalities.registry import modality_of
from shardmill.reports.plots import panel, png
from shardmill.reports.sections import (
    Block,
    Figure,
    Gallery,
    Section,
    Table,
    Text,
    cell_text,
    span_text,
    warnings_section,
)
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest
from shardmill.storage.runs import TOO_FEW, Run
from shardmill.targets.decisions import Decision
from shardmill.targets.registry import trainable_target_of
from shardmill.targets.spatial_task import SpatialTask
from shardmill.training.files.history import curves
from shardmill.training.plan.job import TrainingJob
from shardmill.versions.annotations_report import colour_key, drawn_figure
from shardmill.versions.reading import pick_from_split
from shardmill.versions.report import class_counts, samples

_MOST_MISTAKES, _MOST_DRAWN = 16, 6


@dataclass(frozen=True)
class RunReport:
    """A run's report, in the two parts that the dashboard shows as separate pages."""

    figures: list[Section]
    pictures: list[Section]

    @property
    def sections(self) -> list[Section]:
        """The whole report."""
        return [*self.figures, *self.pictures]


def run_report(
    job: TrainingJob, run: Run, scored: ScoredSplit | None, decision: Decision, drivers: Section | None
) -> RunReport:
    """The report, with its details from the split that is `scored`."""
    manifest = job.manifest
    figures = [warnings_section(run.warnings), _result(run, manifest, scored)]
    pictures = [Section("Learning curves", learning_curves(run)), *filter(None, [drivers])]
    if scored and scored.predictions.answered.all():
        folder = job.dataset.folder
        slices = slice_scores(folder, manifest, scored, job.config.retrain.slices, job.metric.name)
        figures.append(slices_section(slices, f"Scores by slice of the {scored.held.split} split"))
        target = trainable_target_of(manifest)
        target.decision = decision
        pictures += [*target.report(scored.predictions, scored.held.split), worst_mistakes(folder, manifest, scored)]
    figures.append(_facts(run, manifest))
    pictures += [samples(job.dataset, manifest), class_counts(manifest)]
    return RunReport(*([section for section in part if section.blocks] for part in (figures, pictures)))


def _result(run: Run, manifest: Manifest, scored: ScoredSplit | None) -> Section:
    blocks: list[Block] = []
    if scored:
        split, metric, baseline = scored.held.split, run.metric, run.metrics["baseline"]
        if split in run.too_few:
            blocks.append(Text(f"The {split} split has {len(scored.predictions):,} records to score on: {TOO_FEW}."))
        elif metric in run.intervals[split]:
            score, guess = cell_text(run.metrics[split][metric]), trainable_target_of(manifest).guess
            headline = (
                f"The {split} {metric} is {score} on {len(scored.predictions):,} records "
                f"(95% interval: {span_text(run.intervals[split][metric])}). "
                f"Always guessing {guess} scores {cell_text(baseline[metric])}."
            )
            blocks.append(Text(headline))
        columns = [title for name in reversed(run.intervals) for title in (name, "95% interval")]
        blocks.append(Table(["", *columns, "constant guess"], [_metric_row(run, name) for name in baseline]))
    warned = {notice.message for notice in run.warnings}
    return Section(f"Run {run.run}", [*blocks, *(Text(note) for note in run.notes if note not in warned)])


def _metric_row(run: Run, metric: str) -> list[object]:
    row: list[object] = [metric]
    for split in reversed(run.intervals):
        row += [run.metrics[split][metric], span_text(run.intervals[split].get(metric))]
    return [*row, run.metrics["baseline"][metric]]


def _facts(run: Run, manifest: Manifest) -> Section:
    chosen_by = (
        f", by its validation {run.best_by}" if run.history and f"validation_{run.best_by}" in run.history[0] else ""
    )
    rows = [
        ("dataset", f"{manifest.reference}, from {manifest.source}"),
        ("model", f"{run.model}, at revision {run.revision}" if run.revision else run.model),
        *([("epochs", f"{run.epochs}, of which epoch {run.best_epoch} is kept{chosen_by}")] if run.epochs else []),
        *([("threshold", f"{run.positive_class} is answered from {run.threshold:g} on")] if run.threshold else []),
        ("device", run.device),
        ("seed", str(run.seed)),
        ("training time", f"{run.seconds:.0f} s, of which {run.input_wait:.0%} waiting for input"),
        ("libraries", ", ".join(f"{name} {version}" for name, version in run.libraries.items())),
    ]
    return Section("How it was trained", [Table(["", ""], rows)])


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


def worst_mistakes(folder: Folder, manifest: Manifest, scored: ScoredSplit) -> Section:
    """The worst mistakes, each with its label and the model's answer. Boxes and masks are drawn."""
    layout, target = manifest.layout, trainable_target_of(manifest)
    mistakes = target.mistakes(scored.predictions, _MOST_DRAWN if isinstance(target, SpatialTask) else _MOST_MISTAKES)
    if not mistakes:
        return Section(target.mistakes_title, [])
    places = np.flatnonzero(scored.held.usable)[[mistake.row for mistake in mistakes]]
    picked = pick_from_split(folder, manifest, scored.held.split, places.tolist())
    if isinstance(target, SpatialTask):
        figures = []
        for (row, true, predicted), (source, record) in zip(mistakes, picked, strict=True):
            both = target.side_by_side(scored.predictions, row, record)
            figures.append(drawn_figure(target, both, f"{source} · {true}, {predicted}"))
        return Section(target.mistakes_title, [Gallery(figures, width="double"), colour_key(target)])
    exhibits = [
        Exhibit(record, cells=[source, true, predicted], caption=[f"{true}, taken for {predicted}", source])
        for (_, true, predicted), (source, record) in zip(mistakes, picked, strict=True)
    ]
    return Section(target.mistakes_title, [modality_of(layout).show(layout, ["source", "true", "predicted"], exhibits)])
