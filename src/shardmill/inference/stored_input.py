"""Read a stored split for a model."""

from collections.abc import Iterator
from dataclasses import replace

from shardmill.errors import ConfigError
from shardmill.inference.items import InputItems, Needs
from shardmill.records.arrays import whole
from shardmill.records.index import read_index, source_names
from shardmill.records.shards import reporting_damage
from shardmill.records.tables import tables_of
from shardmill.storage.manifest import Manifest
from shardmill.storage.store import DatasetStore
from shardmill.targets.registry import target_of
from shardmill.targets.spatial import SpatialTarget


def split_named(dataset: DatasetStore, reference: str) -> tuple[Manifest, str]:
    """The version and the split that `test` or `test@3` stands for."""
    split, at, number = reference.partition("@")
    if at and not number.isdecimal():
        raise ConfigError(f"{reference!r} is not a split. Write {split}, or {split}@3 for that of version 3.")
    manifest = dataset.manifest(int(number) if at else max(dataset.versions()))
    filled = [name for name in manifest.splits if manifest.count(name)]
    if split not in filled:
        raise ConfigError(f"{manifest.reference} has no {split} records. Its splits: {', '.join(filled)}.")
    return manifest, split


def stored_items(dataset: DatasetStore, manifest: Manifest, split: str, needs: Needs) -> Iterator[InputItems]:
    """A split in its stored order, with its labels unless those are boxes or masks."""
    layout, target = manifest.layout.in_split(split), target_of(manifest)
    needs.check_kind(layout, manifest.reference)
    for shard in manifest.splits[split]:
        with reporting_damage(dataset.folder, shard):
            index = read_index(dataset.folder, shard, ["source", "position"])
        start = 0
        for table in tables_of(dataset.folder, shard, layout):
            places = index.slice(start, len(table))
            start += len(table)
            sources = source_names(whole(places["source"]), positions := places["position"].to_numpy())
            are_files = not positions[0]
            items = needs.items(table, sources, layout, manifest.reading, manifest.reference, are_files)
            if layout.task and not isinstance(target, SpatialTarget):
                items = replace(items, labels=[target.shown(label) for label in table["label"].to_pylist()])
            yield items
