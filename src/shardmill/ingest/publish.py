"""Make the manifest of a planned version, and commit it."""

from dataclasses import dataclass

from shardmill.errors import DamageError, DataError, StaleError
from shardmill.ingest.draft import Draft
from shardmill.ingest.gates import rejects_file, summarise_rejects
from shardmill.records.hashes import checksum
from shardmill.records.index import read_statistics
from shardmill.records.shards import reporting_damage
from shardmill.records.statistics import merge
from shardmill.reports.html import render_html
from shardmill.schema.conversion import ConversionSettings
from shardmill.schema.settings import Config
from shardmill.schema.splits import SPLITS
from shardmill.sources.base import Problem, Survey
from shardmill.storage.manifest import Manifest, Rejects, Shard
from shardmill.storage.store import DatasetStore, now
from shardmill.versions.drift import measure_drift
from shardmill.versions.report import dataset_sections


@dataclass(frozen=True)
class LeftOut:
    """What became of the inputs that are not stored."""

    rejected: list[Problem]
    skipped: int
    dropped: int

    def list_rejects(self, dataset: DatasetStore) -> Rejects:
        rejects = summarise_rejects(self.rejected)
        if rejects.path and not dataset.folder.stat(rejects.path):
            dataset.folder.write(rejects.path, rejects_file(self.rejected))
        return rejects


def build_manifest(
    dataset: DatasetStore,
    parent: Manifest | None,
    config: Config,
    found: tuple[str, str, Survey],
    draft: Draft,
    splits: dict[str, tuple[Shard, ...]],
    left_out: LeftOut,
) -> Manifest:
    """`found` is the source's location, its format and its survey."""
    location, format, survey = found
    shards = [shard for split in SPLITS for shard in splits[split]]
    _check_present(dataset, shards)
    target, labels = draft.labels.target, draft.labels.values
    counts = {split: target.class_counts(labels[draft.splits == at]) for at, split in enumerate(SPLITS)}
    manifest = Manifest(
        dataset=dataset.name,
        version=parent.version + 1 if parent else 1,
        parent=parent.version if parent else None,
        created=now(),
        source=location,
        format=format,
        layout=draft.layout,
        reading=survey.reading,
        classes=target.classes,
        settings=ConversionSettings.of(config),
        shares=draft.shares,
        splits=splits,
        class_counts=counts,
        statistics=merge(dataset.folder.fetch_each(lambda shard: read_statistics(dataset.folder, shard), shards)),
        skipped=left_out.skipped,
        dropped=left_out.dropped,
        rejected=left_out.list_rejects(dataset),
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


def _check_present(dataset: DatasetStore, shards: list[Shard]) -> None:
    """New shards were read back a moment ago. A shared one must at least still be there, at its size."""
    sizes = {entry.path: entry.size for entry in dataset.folder.walk("shards")}
    for shard in shards:
        if sizes.get(shard.path) != shard.size or not all(path in sizes for path in shard.paths):
            with reporting_damage(dataset.folder, shard):
                raise DamageError(f"{dataset.folder.url(shard.path)} is missing, cut short or lacks its index.")


def commit(dataset: DatasetStore, manifest: Manifest) -> Manifest:
    page = render_html(manifest.reference, dataset_sections(dataset, manifest))
    manifest = manifest.model_copy(update={"report": f"reports/{checksum(page)}.html"})
    dataset.folder.write(manifest.report or "", page)
    if not dataset.publish(manifest):
        raise StaleError(f"Another ingest published {manifest.reference} first.")
    return manifest
