"""The report on a run: how good the model is, and how far that figure can be trusted."""

from shardmill.evaluation.curves import learning_curves
from shardmill.modalities.base import Exhibit
from shardmill.modalities.registry import modality_of
from shardmill.reports.sections import Block, Section, Table, Text
from shardmill.storage.manifest import Manifest
from shardmill.storage.runs import Run
from shardmill.storage.store import DatasetStore
from shardmill.targets.predictions import Predictions
from shardmill.targets.registry import trainable_target_of
from shardmill.versions.reading import pick_from_split
from shardmill.versions.report import class_counts, samples

_MISTAKES = 16


def run_sections(
    dataset: DatasetStore, manifest: Manifest, run: Run, split: str, answers: Predictions | None
) -> list[Section]:
    """The figures come first, in two sections, and then the pictures."""
    sections = [_result(run, manifest, split), _facts(run, manifest)]
    sections.append(Section("Learning curves", [learning_curves(run)]))
    if answers:
        sections += [
            *trainable_target_of(manifest).report(answers, split),
            _mistakes(dataset, manifest, split, answers),
        ]
    return [section for section in [*sections, samples(dataset, manifest), class_counts(manifest)] if section.blocks]


def _result(run: Run, manifest: Manifest, split: str) -> Section:
    blocks: list[Block] = []
    if split in run.metrics:
        found, baseline, count = run.metrics[split], run.metrics["baseline"], manifest.count(split)
        target = trainable_target_of(manifest)
        metric = target.metrics[0]
        blocks.append(Text(
            f"The {split} {metric} is {found[metric]:.4g} on {count:,} records. "
            f"Always guessing {target.guess} scores {baseline[metric]:.4g}."
        ))  # fmt: skip
        names = list(found)
        blocks.append(Table(["", *names], [[name, *map(scores.get, names)] for name, scores in run.metrics.items()]))
    if manifest.duplicates.across_splits:
        leaks = manifest.duplicates.across_splits
        blocks.append(
            Text(f"{leaks:,} contents are in more than one split, which flatters these scores.", warning=True)
        )
    return Section(f"Run {run.run}", [*blocks, *map(Text, run.notes)])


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


def _mistakes(dataset: DatasetStore, manifest: Manifest, split: str, answers: Predictions) -> Section:
    target = trainable_target_of(manifest)
    mistakes = target.mistakes(answers, _MISTAKES)
    picked = pick_from_split(dataset.folder, manifest, split, [mistake.row for mistake in mistakes])
    exhibits = [
        Exhibit(record, cells=[source, true, predicted], caption=[f"{true}, taken for {predicted}", source])
        for (_, true, predicted), (source, record) in zip(mistakes, picked, strict=True)
    ]
    shown = modality_of(manifest.layout).show(manifest.layout, ["source", "true", "predicted"], exhibits)
    return Section(target.mistakes_title, [shown] if exhibits else [])
