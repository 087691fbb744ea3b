"""What differs between two versions, of one dataset or of two: their records, layouts and settings."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from shardmill.modalities.registry import modality_of
from shardmill.records.index import read_index, source_name
from shardmill.records.stretches import differing
from shardmill.schema.conversion import ConversionSettings
from shardmill.schema.features import Layout
from shardmill.schema.settings import Config
from shardmill.schema.splits import ALL_SPLITS, TRAIN
from shardmill.storage.manifest import Manifest
from shardmill.storage.store import DatasetStore
from shardmill.targets.registry import target_of
from shardmill.versions.drift import class_totals, measure_drift
from shardmill.versions.match import Clues, Matching, comparable_labels, match
from shardmill.versions.records import Records, load_records
from shardmill.versions.values import value_hashes

_EXAMPLES = 20
_MANY_VANISHED = 0.2
Version = tuple[DatasetStore, Manifest]


@dataclass(frozen=True)
class MatchedVersions(Matching):
    """The matching of two versions, with the records of both."""

    old: Records
    new: Records
    sure: np.ndarray
    """Which new records are surely an old one. An id that nobody has vouched for may merely number the rows."""

    @property
    def has_lost_track(self) -> bool:
        """Whether many train records have vanished. New ones may then be those same ones, exported another way."""
        trained = self.old.split == TRAIN
        return bool(trained[self.matched[self.sure]].sum() < (1 - _MANY_VANISHED) * trained.sum())


def compare_versions(before: Version, after: Version) -> MatchedVersions:
    """Say which record of one version is which of the other."""
    old, new = (load_records(dataset.folder, manifest) for dataset, manifest in (before, after))
    (_, was), (_, now) = before, after
    matching = match(_clues(old, was, now), _clues(new, now, was), same_schema=was.layout.body == now.layout.body)
    sure = matching.matched >= 0
    if now.reading.id:
        sure &= ~differing(old.identity, matching.matched, new.identity)
    return MatchedVersions(**vars(matching), old=old, new=new, sure=sure)


def diff(before: Version, after: Version) -> dict[str, Any]:
    """What `diff --json` prints."""
    (_, old_manifest), (_, new_manifest) = before, after
    both = compare_versions(before, after)
    old, new, matched, removed = both.old, both.new, both.matched, both.removed()
    sets = {
        "added": np.flatnonzero(matched < 0),
        "relabelled": np.flatnonzero(both.relabelled),
        "changed": np.flatnonzero(both.changed | _edited_under_new_schema(before, after, matched)),
        "moved": np.flatnonzero(both.moved(old.split, new.split)),
    }
    splits = {**old_manifest.splits, **new_manifest.splits}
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
        "splits": {split: [old_manifest.count(split), new_manifest.count(split)] for split in splits},
        "classes": {"added": sorted(has - had), "removed": sorted(had - has)},
        "schema": [
            change for some in schema_changes(old_manifest.layout, new_manifest.layout, set()) for change in some
        ],
        "drift": [drift.model_dump() for drift in measure_drift(old_manifest, new_manifest)],
    }


def _edited_under_new_schema(before: Version, after: Version, matched: np.ndarray) -> np.ndarray:
    """Which rows differ in the columns that both versions have. Under two schemas, their contents cannot tell."""
    was, now = before[1].layout, after[1].layout
    kinds = [{(one.name, one.type == "string", one.repeated) for one in layout.body} for layout in (was, now)]
    names = sorted(name for name, *_ in kinds[0] & kinds[1])
    if was.body == now.body or {was.kind, now.kind} != {"table"}:
        return np.zeros(len(matched), bool)
    old, new = (
        np.concatenate([value_hashes(dataset.folder, one, split, names) for split in ALL_SPLITS if split in one.splits])
        for dataset, one in (before, after)
    )
    return differing(old, matched, new)


def _clues(records: Records, manifest: Manifest, other: Manifest) -> Clues:
    labels = comparable_labels(target_of(manifest), target_of(other), records.label, records.split)
    return Clues(records.content[:, 0], records.identity, records.key, labels, records.split)


def _describe(version: Version, records: Records, rows: np.ndarray) -> list[dict[str, Any]]:
    dataset, manifest = version
    described, indexes = [], {}
    for row in rows[:_EXAMPLES].tolist():
        number = records.shard[row]
        if number not in indexes:
            indexes[number] = read_index(
                dataset.folder, records.shards[number], ["source", "position", "label", "classes"]
            )
        entry = indexes[number].slice(row - np.searchsorted(records.shard, number), 1).to_pylist()[0]
        label = target_of(manifest).shown(entry.get("classes", entry["label"]))
        source = source_name(entry["source"], entry["position"])
        described.append({"source": source, "split": ALL_SPLITS[records.split[row]], "label": label})
    return described


_WIDER = {"int64": ("float", "float32", "float64"), "float": ("float64",), "float32": ("float64",)}


def schema_changes(old: Layout, new: Layout, retypable: set[str]) -> tuple[list[str], list[str]]:
    """The changes that are harmless, and those after which a reader of the old schema would misread."""
    before, after = ({feature.name: feature for feature in layout.body} for layout in (old, new))
    if old.kind != new.kind:
        return [], [f"the data was of the kind {old.kind} and is now {new.kind}"]
    harmless = [f"the feature {name} is new" for name in after if name not in before]
    harmful = [f"the feature {name} is gone" for name in before if name not in after]
    for name in (name for name in after if name in before and before[name] != after[name]):
        was, now = before[name].described, after[name].described
        fine = name in retypable or now in _WIDER.get(was, ())
        (harmless if fine else harmful).append(f"{name} was {was} and is now {now}")
    if old.task != new.task:
        (harmful if old.task else harmless).append(f"the task was {old.task or 'none'} and is now {new.task or 'none'}")
    return harmless, harmful


def changed_settings(parent: Manifest, config: Config) -> list[str]:
    """The changes that alter shards even though the items are the same."""
    was, now = parent.settings.model_dump(), ConversionSettings.of(config).model_dump()
    sections = ["split", "shards", *modality_of(parent.layout).conversion_sections]
    return [
        f"{section}.{key} changed from {was[section][key]} to {value}"
        for section in sections
        for key, value in now[section].items()
        if was[section][key] != value
    ] + (["ingest.rebuild is set"] if config.ingest.rebuild else [])
