"""What differs between two versions, of one dataset or of two."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from shardmill.records.index import read_index, source_name
from shardmill.schema.splits import SPLITS
from shardmill.storage.manifest import Manifest
from shardmill.storage.store import DatasetStore
from shardmill.targets.registry import target_of
from shardmill.versions.drift import class_totals, measure_drift
from shardmill.versions.match import Identities, Records, load_records, match
from shardmill.versions.schema_changes import schema_changes

_EXAMPLES = 20
Version = tuple[DatasetStore, Manifest]


@dataclass(frozen=True)
class Comparison:
    """For each new record: the old one that it is, or -1, and whether its label or content differs."""

    old: Records
    new: Records
    matched: np.ndarray
    relabelled: np.ndarray
    changed: np.ndarray


def compare_versions(before: Version, after: Version) -> Comparison:
    old, new = (load_records(dataset.folder, manifest) for dataset, manifest in (before, after))
    names = {name: at for at, name in enumerate(dict.fromkeys([*before[1].classes, *after[1].classes]))}
    old_ids, new_ids = _identities(old, before[1], names), _identities(new, after[1], names)
    matched = match(old_ids, new_ids)
    relabelled, changed = old_ids.label[matched] != new_ids.label, old_ids.content[matched] != new_ids.content
    return Comparison(old, new, matched, relabelled & (matched >= 0), changed & (matched >= 0))


def diff(before: Version, after: Version) -> dict[str, Any]:
    (_, old_manifest), (_, new_manifest) = before, after
    both = compare_versions(before, after)
    old, new, matched = both.old, both.new, both.matched
    elsewhere = (old.key[matched] != new.key) | (old.split[matched] != new.split)
    sets = {
        "added": np.flatnonzero(matched < 0),
        "relabelled": np.flatnonzero(both.relabelled),
        "changed": np.flatnonzero(both.changed),
        "moved": np.flatnonzero((matched >= 0) & ~both.relabelled & elsewhere),
    }
    removed = np.setdiff1d(np.arange(len(old)), matched)
    examples = {kind: _describe(after, new, rows) for kind, rows in sets.items()}
    examples["removed"] = _describe(before, old, removed)
    for example, was in zip(examples["relabelled"], _describe(before, old, matched[sets["relabelled"]]), strict=True):
        example["was"] = was["label"]
    had, has = ({name for name, count in class_totals(m).items() if count} for m in (old_manifest, new_manifest))
    return {
        "from": old_manifest.reference,
        "to": new_manifest.reference,
        **{kind: len(rows) for kind, rows in sets.items()},
        "removed": len(removed),
        "examples": examples,
        "splits": {split: [old_manifest.count(split), new_manifest.count(split)] for split in SPLITS},
        "classes": {"added": sorted(has - had), "removed": sorted(had - has)},
        "schema": [
            change for some in schema_changes(old_manifest.layout, new_manifest.layout, set()) for change in some
        ],
        "drift": [drift.model_dump() for drift in measure_drift(old_manifest, new_manifest)],
    }


def _identities(records: Records, manifest: Manifest, names: dict[str, int]) -> Identities:
    """Two datasets may give one class different ids, so labels are compared by name."""
    labels = target_of(manifest).renumbered(records.label, names)
    return Identities(records.key, records.content[:, 0], labels, records.split)


def _describe(version: Version, records: Records, rows: np.ndarray) -> list[dict[str, Any]]:
    dataset, manifest = version
    described, indexes = [], {}
    for row in rows[:_EXAMPLES].tolist():
        number = records.shard[row]
        if number not in indexes:
            indexes[number] = read_index(dataset.folder, records.shards[number], ["source", "position", "label"])
        entry = indexes[number].slice(row - np.searchsorted(records.shard, number), 1).to_pylist()[0]
        label = target_of(manifest).shown(entry["label"])
        source = source_name(entry["source"], entry["position"])
        described.append({"source": source, "split": SPLITS[records.split[row]], "label": label})
    return described
