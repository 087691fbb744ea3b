"""Describe a plan without carrying it out, for `ingest --dry-run`."""

from dataclasses import dataclass

import numpy as np

from shardmill.ingest.plan.cut import ShardCutter
from shardmill.ingest.plan.planner import Plan
from shardmill.ingest.read.encode import rank_of
from shardmill.ingest.read.left_out import summarise_rejects
from shardmill.records.decode import as_written, decode_bodies
from shardmill.records.index import source_name
from shardmill.schema.splits import ALL_SPLITS, SPLITS, UNLABELLED
from shardmill.sources.parts import printable
from shardmill.versions.describe import describe_recipe

_RECORDS_IN_A_SPLIT, _SKIPPED_SHOWN = 2, 20


@dataclass(frozen=True)
class PreviewRecord:
    """One record as it would be stored. `label` is a class's name or a number, and None if it has none."""

    source: str
    split: str
    label: str | float | None
    features: dict[str, object]


def sample_records(plan: Plan) -> list[PreviewRecord]:
    """A few records of each split."""
    outline = plan.outline
    rows = []
    for split in range(len(ALL_SPLITS)):
        members = np.flatnonzero(outline.splits == split)
        ranks = rank_of(outline.items.content[members], outline.items.keys[members], plan.scan.config.split.seed)
        _, in_order = np.unique(ranks, return_index=True)  # Copies of a row are shown once.
        rows += members[in_order[:_RECORDS_IN_A_SPLIT]].tolist()
    job = ShardCutter(plan.scan, outline).sample(np.array(rows))
    index = job.plan()
    records = as_written(
        decode_bodies(job.bodies(index).take(slice(None)), outline.layout.body), outline.layout.body
    ).to_pylist()
    return [
        PreviewRecord(
            source=source_name(entry["source"], entry["position"]),
            split=ALL_SPLITS[outline.splits[row]],
            label=None
            if outline.splits[row] == UNLABELLED
            else outline.labels.target.shown(entry.get("classes", entry["label"])),
            features=record,
        )
        for row, entry, record in zip(rows, index.to_pylist(), records, strict=True)
    ]


def describe_plan(plan: Plan) -> dict[str, object]:
    """What `ingest --dry-run --json` prints, but for the records. Fields mean what they do for a real ingest."""
    scan, outline, left_out = plan.scan, plan.outline, plan.left_out
    counts = np.bincount(outline.splits, minlength=len(ALL_SPLITS)).tolist()
    rejects, corrections = summarise_rejects(left_out.rejected), outline.corrected.summary()
    return {
        "dry_run": True,
        "dataset": scan.dataset.name,
        "source": scan.listing.location,
        "format": scan.survey.format,
        **describe_recipe(scan.survey.recipe),
        "kind": outline.layout.kind,
        "task": outline.layout.task,
        "features": {feature.name: feature.described for feature in outline.layout.features},
        "classes": list(outline.labels.classes),
        "splits": {
            split: {"records": count}
            for split, count in zip(ALL_SPLITS, counts, strict=True)
            if count or split in SPLITS
        },
        "skipped": len(left_out.skipped),
        "skipped_examples": [printable(name) for name in sorted(left_out.skipped)[:_SKIPPED_SHOWN]],
        "dropped": left_out.dropped,
        "rejected": {"count": rejects.count, "examples": [example.model_dump() for example in rejects.examples]},
        "rejected_annotations": summarise_rejects(left_out.annotations).model_dump(include={"count", "examples"}),
        "corrections": {
            "relabelled": corrections.relabelled,
            "excluded": corrections.excluded,
            "unmatched": corrections.unmatched.model_dump(include={"count", "examples"}),
        },
        "duplicates": outline.duplicates.model_dump(exclude={"examples"}),
        "changed": plan.splits is not None,
        "changes": outline.changes.model_dump(),
        "notes": [*filter(None, [scan.survey.change]), *scan.survey.notes, *outline.notes],
        "warnings": [warning.model_dump() for warning in plan.warnings],
    }
