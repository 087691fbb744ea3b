"""Make the manifest of a planned version, and commit it."""

from dataclasses import dataclass

import numpy as np

from shardmill.config.model import Config
from shardmill.config.resolve import conversion_settings
from shardmill.datasets.drift import measure_drift
from shardmill.errors import DamageError, DataError, StaleError
from shardmill.ingest.draft import Draft
from shardmill.ingest.gates import rejects_file, summarise_rejects
from shardmill.records.hashes import checksum
from shardmill.records.index import read_statistics
from shardmill.records.shards import blaming
from shardmill.records.statistics import merge
from shardmill.reports.dataset import dataset_sections
from shardmill.reports.html import render_html
from shardmill.sources.base import Problem, Survey
from shardmill.storage.manifest import SPLITS, Manifest, Rejects, Shard
from shardmill.storage.store import Shelf, now


@dataclass(frozen=True)
class Accounts:
    """What became of the inputs that are not stored."""

    rejected: list[Problem]
    skipped: int
    dropped: int

    def list_rejects(self, shelf: Shelf) -> Rejects:
        rejects = summarise_rejects(self.rejected)
        if rejects.path and not shelf.folder.stat(rejects.path):
            shelf.folder.write(rejects.path, rejects_file(self.rejected))
        return rejects


def build_manifest(
    shelf: Shelf,
    parent: Manifest | None,
    config: Config,
    found: tuple[str, str, Survey],
    draft: Draft,
    splits: dict[str, tuple[Shard, ...]],
    accounts: Accounts,
) -> Manifest:
    """`found` is the source's location, its format and its survey."""
    location, format, survey = found
    shards = [shard for split in SPLITS for shard in splits[split]]
    _check_present(shelf, shards)
    classes, labels = draft.labels.classes, draft.labels.values
    counts = {
        split: tuple(np.bincount(labels[draft.splits == at], minlength=len(classes)).tolist()) if classes else ()
        for at, split in enumerate(SPLITS)
    }
    manifest = Manifest(
        dataset=shelf.name,
        version=parent.version + 1 if parent else 1,
        parent=parent.version if parent else None,
        created=now(),
        source=location,
        format=format,
        layout=draft.layout,
        reading=survey.reading,
        classes=classes,
        settings=conversion_settings(config),
        shares=draft.shares,
        splits=splits,
        class_counts=counts,
        statistics=merge(shelf.folder.fetch_each(lambda shard: read_statistics(shelf.folder, shard), shards)),
        skipped=accounts.skipped,
        dropped=accounts.dropped,
        rejected=accounts.list_rejects(shelf),
        duplicates=draft.duplicates,
        changes=draft.changes,
        notes=(*survey.notes, *draft.notes),
    )
    drift = [d for d in measure_drift(parent, manifest) if d.score > config.quality.max_drift] if parent else []
    if drift and parent and config.quality.drift == "fail":
        details = "; ".join(f"{found.feature}: {found.detail}" for found in drift[:5])
        raise DataError(
            f"{location} has drifted from {parent.reference} ({details}). Nothing is published. "
            'If the change is real, raise quality.max_drift or set quality.drift="warn".'
        )
    return manifest.model_copy(update={"drift": tuple(drift)})


def _check_present(shelf: Shelf, shards: list[Shard]) -> None:
    """New shards were read back a moment ago. A shared one must at least still be there, at its size."""
    sizes = {entry.path: entry.size for entry in shelf.folder.walk("shards")}
    for shard in shards:
        if sizes.get(shard.path) != shard.size or not all(path in sizes for path in shard.paths):
            with blaming(shelf.folder, shard):
                raise DamageError(f"{shelf.folder.url(shard.path)} is missing, cut short or lacks its index.")


def commit(shelf: Shelf, manifest: Manifest) -> Manifest:
    page = render_html(manifest.reference, dataset_sections(shelf, manifest))
    manifest = manifest.model_copy(update={"report": f"reports/{checksum(page)}.html"})
    shelf.folder.write(manifest.report or "", page)
    if not shelf.publish(manifest):
        raise StaleError(f"Another ingest published {manifest.reference} first.")
    return manifest
