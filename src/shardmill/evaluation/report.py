"""The report on a run: how good the model is, and how far that figure can be trusted."""

import math

import numpy as np

from shardmill.evaluation import plots
from shardmill.reports.records import records_block
from shardmill.reports.sections import Block, Section, Table, Text
from shardmill.storage.manifest import Manifest
from shardmill.storage.runs import Run
from shardmill.storage.store import DatasetStore
from shardmill.targets.scores import Predictions
from shardmill.versions.reading import pick_from_split
from shardmill.versions.report import class_counts, samples

_MISTAKES, _CLASS_ROWS = 16, 50


def run_sections(
    dataset: DatasetStore, manifest: Manifest, run: Run, split: str, answers: Predictions | None
) -> list[Section]:
    """The figures come first, in two sections, and then the pictures."""
    sections = [_result(run, manifest, split), _facts(run, manifest)]
    sections.append(Section("Learning curves", [plots.learning_curves(run.history, run.best_epoch)]))
    if answers and answers.classifies:
        sections += [_confusion(manifest, split, answers), _by_class(manifest, answers)]
    elif answers:
        sections.append(Section(f"Errors on the {split} split", [plots.predicted_against_true(answers)]))
    sections += [_mistakes(dataset, manifest, split, answers)] if answers else []
    return [section for section in [*sections, samples(dataset, manifest), class_counts(manifest)] if section.blocks]


def _result(run: Run, manifest: Manifest, split: str) -> Section:
    blocks: list[Block] = []
    if split in run.metrics:
        found, baseline, count = run.metrics[split], run.metrics["baseline"], manifest.count(split)
        if "accuracy" in found:
            low, high = _interval(found["accuracy"], count)
            blocks.append(Text(
                f"The {split} accuracy is {found['accuracy']:.3f} on {count:,} records (95% interval: {low:.3f} to "
                f"{high:.3f}). Always guessing the commonest class scores {baseline['accuracy']:.3f}."
            ))  # fmt: skip
        else:
            blocks.append(Text(
                f"The {split} RMSE is {found['rmse']:.4g} on {count:,} records. "
                f"Always guessing the mean scores {baseline['rmse']:.4g}."
            ))  # fmt: skip
        names = list(found)
        blocks.append(Table(["", *names], [[name, *map(scores.get, names)] for name, scores in run.metrics.items()]))
    if manifest.duplicates.across_splits:
        leaks = manifest.duplicates.across_splits
        blocks.append(
            Text(f"{leaks:,} contents are in more than one split, which flatters these scores.", warning=True)
        )
    return Section(f"Run {run.run}", [*blocks, *map(Text, run.notes)])


def _interval(share: float, count: int) -> tuple[float, float]:
    """Wilson's score interval."""
    spread = 1.96**2 / count
    centre, reach = share + spread / 2, math.sqrt(spread * share * (1 - share) + spread**2 / 4)
    return (centre - reach) / (1 + spread), (centre + reach) / (1 + spread)


def _facts(run: Run, manifest: Manifest) -> Section:
    rows = [
        ("dataset", f"{manifest.reference}, from {manifest.source}"),
        ("model", run.model),
        ("epochs", f"{run.epochs}, of which epoch {run.best_epoch} is kept"),
        ("device", run.device),
        ("seed", str(run.seed)),
        ("training time", f"{run.seconds:.0f} s, of which {run.input_wait:.0%} waiting for input"),
        ("libraries", ", ".join(f"{name} {version}" for name, version in run.libraries.items())),
    ]
    return Section("How it was trained", [Table(["", ""], rows)])


def _confusion(manifest: Manifest, split: str, answers: Predictions) -> Section:
    classes = manifest.classes
    blocks: list[Block] = [plots.confusion_matrix(answers, classes)]
    if len(classes) > plots.MOST_CLASSES:
        rows = [(classes[true], classes[guess], count) for true, guess, count in plots.confusions(answers)[:20]]
        blocks = [Text(f"The {plots.MOST_CLASSES} most confused of {len(classes):,} classes."), *blocks]
        blocks.append(Table(["true", "predicted", "records"], rows))
    return Section(f"Confusion matrix on the {split} split", blocks)


def _by_class(manifest: Manifest, answers: Predictions) -> Section:
    precision, recall, present = (column.tolist() for column in answers.by_class(len(manifest.classes)))
    rows = [row for row in zip(manifest.classes, precision, recall, present, strict=True) if row[3]]
    many = len(rows) > _CLASS_ROWS
    table = Table(["class", "precision", "recall", "records"], sorted(rows, key=lambda row: row[2]) if many else rows)
    return Section("Precision and recall by class" + (", worst first" if many else ""), [table])


def _mistakes(dataset: DatasetStore, manifest: Manifest, split: str, answers: Predictions) -> Section:
    labels, guesses, classes = answers.labels, answers.guesses, manifest.classes
    badness = answers.confidence * (labels != guesses) if classes else np.abs(guesses - labels)
    rows = [row for row in np.argsort(-badness, kind="stable")[:_MISTAKES].tolist() if badness[row]]
    entries = []
    for row, (source, record) in zip(rows, pick_from_split(dataset.folder, manifest, split, rows), strict=True):
        true = classes[labels[row]] if classes else float(labels[row])
        guess = f"{classes[guesses[row]]} ({answers.confidence[row]:.0%})" if classes else float(guesses[row])
        said = [f"{true}, taken for {guess}", source] if manifest.layout.holds_images else [source, true, guess]
        entries.append((said, record))
    blocks = [records_block(manifest.layout, ["source", "true", "predicted"], entries)] if entries else []
    return Section("The most confident mistakes" if classes else "The largest errors", blocks)
