"""The report on a version: what it holds, what was left out, and what looks wrong."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from shardmill.modalities.base import Exhibit
from shardmill.modalities.registry import modality_of
from shardmill.records.index import contents_in, read_index
from shardmill.records.statistics import RARE_SHARE
from shardmill.reports.sections import (
    Block,
    Code,
    Section,
    Table,
    Text,
    cell_text,
    message_blocks,
    shortened,
    warnings_section,
)
from shardmill.reports.values import shown
from shardmill.schema.features import Feature, FeatureStatistics
from shardmill.schema.splits import SPLITS
from shardmill.storage.manifest import Copies, Manifest
from shardmill.storage.store import DatasetStore
from shardmill.targets.registry import target_of
from shardmill.targets.spatial import SpatialTarget
from shardmill.versions.annotations_report import drawn_samples, label_statistics, rejected_annotations
from shardmill.versions.drift import measured_features
from shardmill.versions.histograms import histograms
from shardmill.versions.reading import pick_from_split, pick_records

_FINDINGS = {"leak": "Leaks between splits", "conflict": "Label conflicts", "duplicate": "Duplicates"}


def artifacts(dataset: DatasetStore, manifest: Manifest) -> dict[str, Callable[[], list[Section]]]:
    """The dashboard's pages, by key. They are built only where there is a dashboard."""
    pages = {"dataset-card": lambda: dataset_sections(dataset, manifest), "shards": lambda: [_shards(manifest)]}
    return pages | ({"drift": lambda: [_changes(manifest)]} if manifest.parent else {})


def dataset_sections(dataset: DatasetStore, manifest: Manifest) -> list[Section]:
    """The whole report."""
    sections = [_warnings(manifest), _overview(manifest), _recipe(manifest)]
    sections += [samples(dataset, manifest), class_counts(manifest)]
    if isinstance(target := target_of(manifest), SpatialTarget):
        sections += label_statistics(dataset, manifest, target)
    sections += [_features(manifest), histograms(dataset.folder, manifest)]
    sections += [_rejects(dataset, manifest), rejected_annotations(dataset, manifest)]
    sections += [_copies(dataset, manifest), _changes(manifest)]
    return [section for section in sections if section.blocks]


def _warnings(manifest: Manifest) -> Section:
    """The version's warnings, and a pointer to what it left out, which would else be far down the page."""
    section = warnings_section(manifest.warnings)
    counts = {"items": manifest.rejected.count, "annotations": manifest.rejected_annotations.count}
    left_out = [
        Text(f"Rejected {what}: {count:,}. See below.", warning=True) for what, count in counts.items() if count
    ]
    return Section(section.title, [*section.blocks, *left_out])


def _overview(manifest: Manifest) -> Section:
    counts = [*map(manifest.count, manifest.splits), manifest.rejected.count, manifest.skipped, manifest.dropped]
    made = manifest.corrections
    corrected = (
        f"Your corrections relabel {made.relabelled:,} items, and exclude {made.excluded:,} of those that are dropped."
    )
    return Section(
        f"Dataset {manifest.reference}",
        [
            Text(f"From {manifest.source}, read as {manifest.format}. Task: {manifest.layout.task or 'none'}."),
            Table([*manifest.splits, "rejected", "skipped", "dropped"], [counts]),
            *(block for note in manifest.notes for block in message_blocks(note)),
            *([Text(corrected)] if made.relabelled or made.excluded else []),
        ],
    )


def _recipe(manifest: Manifest) -> Section:
    return Section("Recipe", [Code(manifest.recipe.as_toml())] if manifest.recipe else [])


def samples(dataset: DatasetStore, manifest: Manifest) -> Section:
    """The first few records, with their labels."""
    modality, target = modality_of(manifest.layout), target_of(manifest)
    if isinstance(target, SpatialTarget):
        return drawn_samples(dataset, manifest, target)
    split = next(split for split, shards in manifest.splits.items() if shards)
    exhibits = []
    for _, record in pick_from_split(dataset.folder, manifest, split, range(modality.samples)):
        label = [target.shown(record.get("label"))]
        exhibits.append(Exhibit(record, cells=label, caption=label))
    return Section("Samples", [modality.show(manifest.layout, ["label"], exhibits)] if exhibits else [])


def class_counts(manifest: Manifest) -> Section:
    """The records, boxes or pixels of each class in each split."""
    rows = list(zip(manifest.classes, *(manifest.class_counts[split] for split in SPLITS), strict=True))
    target = target_of(manifest)
    title = f"{target.counted.capitalize()} by class" if isinstance(target, SpatialTarget) else "Class counts"
    return Section(title, [Table(["class", *SPLITS], rows)] if rows else [])


def _features(manifest: Manifest) -> Section:
    rows = [_feature_row(feature, manifest.statistics[feature.name]) for feature in measured_features(manifest)]
    table = Table(["feature", "type", "nulls", "range", "mean", "common values"], rows)
    return Section(modality_of(manifest.layout).features_title, [table])


def _feature_row(feature: Feature, found: FeatureStatistics) -> list[object]:
    sized = feature.type in ("string", "bytes")
    span = f"{shown(found.minimum, feature)} to {shown(found.maximum, feature)}"
    mean = shown(int(found.mean), feature) if feature.type == "timestamp" and found.mean else found.mean
    if sized:  # Text has no mean. Its figures are of its length.
        span, mean = f"{span} bytes long, {cell_text(found.mean)} on average", None
    common = [
        f"{shown(int(value), feature) if feature.type in ('timestamp', 'bool') else shortened(value, 30)} ({count:,})"
        for value, count in found.common[:4]
        if count > max(1, found.values * RARE_SHARE)
    ]
    kind = f"list of {feature.type}" if feature.repeated else feature.type
    return [feature.name, kind, found.nulls, span if found.values else "", mean, ", ".join(common)]


def _rejects(dataset: DatasetStore, manifest: Manifest) -> Section:
    rejected = manifest.rejected
    blocks: list[Block] = [
        Text(
            f"Rejected: {rejected.count:,}. All are listed in {dataset.folder.url(rejected.path or '')}.", warning=True
        ),
        Table(["reason", "rejects"], rejected.reasons),
        Table(["source", "reason"], [(example.source, example.reason) for example in rejected.examples]),
    ]
    return Section("Rejects", blocks if rejected.count else [])


def _copies(dataset: DatasetStore, manifest: Manifest) -> Section:
    found = manifest.duplicates
    if not found.count:
        return Section("Duplicates", [Text("No duplicates, label conflicts or leaks between splits.")])
    summary = f"Duplicates: {found.count:,}. Label conflicts: {found.label_conflicts:,}. "
    summary += f"Leaks between splits: {found.across_splits:,}."
    blocks: list[Block] = [Text(summary, warning=True)]
    for finding, title in _FINDINGS.items():
        if examples := [example for example in found.examples if example.finding == finding]:
            blocks += [Text(f"{title}:"), *_copies_shown(dataset, manifest, examples)]
    return Section("Duplicates", blocks)


def _copies_shown(dataset: DatasetStore, manifest: Manifest, examples: list[Copies]) -> list[Block]:
    """A row of pictures for each content, or else one table of where the copies are."""
    modality = modality_of(manifest.layout)
    if not modality.pictured:
        rows = [
            (number, copy.source, copy.split, copy.label)
            for number, example in enumerate(examples, start=1)
            for copy in example.copies
        ]
        return [Table(["content", "source", "split", "label"], rows)]
    records = dict(_records_by_content(dataset, manifest, {example.content for example in examples}))
    blocks = []
    for example in examples:
        record = records[example.content]
        exhibits = [Exhibit(record, cells=(), caption=[copy.source, copy.split, copy.label]) for copy in example.copies]
        blocks.append(modality.show(manifest.layout, [], exhibits))
    return blocks


def _records_by_content(
    dataset: DatasetStore, manifest: Manifest, wanted: set[str]
) -> Iterator[tuple[str, dict[str, Any]]]:
    for shard in manifest.shards:
        if not wanted:
            return
        contents = contents_in(read_index(dataset.folder, shard, ["content"]))
        halves = [int.from_bytes(bytes.fromhex(content)[:8], "little") for content in wanted]
        rows = {
            contents[row].tobytes().hex(): int(row)
            for row in np.flatnonzero(np.isin(contents[:, 0], np.array(halves, np.uint64)))
        }
        if rows:
            picked = pick_records(dataset.folder, shard, manifest.layout, list(rows.values()))
            yield from zip(rows, (record for _, record in picked), strict=True)
            wanted = wanted - rows.keys()


def _changes(manifest: Manifest) -> Section:
    if manifest.parent is None:
        return Section("Changes", [])
    changes = manifest.changes.model_dump()
    drift = [(drift.feature, drift.score, drift.detail) for drift in manifest.drift]
    warning: list[Block] = [
        Text("These features have drifted.", warning=True),
        Table(["feature", "score", "change"], drift),
    ]
    blocks = [
        Table(list(changes), [list(changes.values())]),
        *(warning if drift else [Text("No feature has drifted.")]),
    ]
    return Section(f"Changes and drift since version {manifest.parent}", blocks)


def _shards(manifest: Manifest) -> Section:
    rows = [
        (split, shard.path.removeprefix("shards/"), shard.records, shard.size / 2**20, shard.cohort)
        for split, shards in manifest.splits.items()
        for shard in shards
    ]
    return Section(
        f"Shards of {manifest.reference}", [Table(["split", "shard", "records", "MB", "shuffled in version"], rows)]
    )
