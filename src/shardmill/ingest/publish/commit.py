"""Make the manifest of a planned version, and commit it."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from shardmill.errors import ConfigError, DamageError, StaleError, StoreError, TransientError
from shardmill.execution.progress import log
from shardmill.ingest.checks import gates
from shardmill.ingest.plan.appending import note_copies
from shardmill.ingest.plan.planner import Plan
from shardmill.ingest.plan.shard_job import ShardJob
from shardmill.ingest.publish.history import next_history
from shardmill.ingest.publish.unchanged import whole_fingerprint
from shardmill.ingest.publish.version import Version
from shardmill.ingest.read.deferral import unless_still_arriving
from shardmill.ingest.read.fingerprints import store_fingerprints
from shardmill.ingest.read.left_out import list_rejects, list_skipped
from shardmill.ingest.read.scan import Scan
from shardmill.ingest.scratch import tidy
from shardmill.ingest.write.validate import ValidShard
from shardmill.records.checksums import checksum
from shardmill.records.index import read_statistics
from shardmill.records.shards import reporting_damage
from shardmill.records.statistics import merge
from shardmill.records.stretches import on_each_file
from shardmill.reports.html import render_html
from shardmill.schema.conversion import ConversionSettings
from shardmill.schema.notice import Notice, WarningCode
from shardmill.schema.splits import SPLITS
from shardmill.sources.fetch.databases.cursor import note_published
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Amendment, Drift, HistoryFiles, Manifest, Rejects, Shard
from shardmill.storage.store import DatasetStore, now
from shardmill.versions.report import dataset_sections

Splits = dict[str, tuple[Shard, ...]]


def publish_version(plan: Plan, written: Sequence[ValidShard]) -> Version:
    """Commit the planned version, given the shards of all its jobs. Without a change, the last version stands."""
    scan, manifest = plan.scan, None
    if plan.splits is not None:
        splits = _with_written(plan.splits, written)
        with plan.safe_from_gc(), unless_still_arriving(scan.waiting), ThreadPoolExecutor(1) as background:
            background.submit(_delete_used_up, plan)
            history = next_history(plan.outline, scan).save(scan.dataset.folder)
            if plan.outline.corrected.changed or not _only_mends(scan, splits, history):
                manifest = _commit(scan.dataset, _manifest(plan, splits, history))
        scan.dataset.folder.delete(job.receipt_path for job in plan.shards)
    latest = manifest or _last_version(plan)
    note_published(scan.listing.folder.url(), latest, scan.config)
    noted = set() if plan.outline.dropped else {scan.receipts.note_stored(latest)}
    tidy(scan.scratch, plan.scratch_files | noted | note_copies(scan, plan.outline, latest))

    if manifest:
        for note in manifest.notes:
            log.info("%s", note)
    converted = sum(shard.converted for shard in written)
    version = Version(scan.dataset, latest, manifest is not None, converted, scan.waiting, scan.survey.change)
    _leave_fingerprints(plan, version.manifest)
    return version


def _delete_used_up(plan: Plan) -> None:
    """Delete the spools and the shards' plans. Freeing large files takes a while, so threads share it."""
    paths = [spool.path for spool in plan.outline.items.spools if not spool.slab]
    paths += [job.plan_path for job in plan.shards]
    on_each_file(plan.scan.scratch, lambda path: plan.scan.scratch.delete([path]), paths)


def _leave_fingerprints(plan: Plan, manifest: Manifest) -> None:
    """Where the source and the store are both on a disk, reading again downloads nothing, so no file's are kept."""
    scan = plan.scan
    downloads = scan.dataset.folder.remote or scan.listing.digest or scan.survey.links
    paths = plan.scratch_files if downloads and not scan.config.ingest.cluster else ()  # A cluster's are in the store.
    try:
        whole, around = whole_fingerprint(scan, plan.outline.corrected.sheet, manifest)
        if downloads or whole:
            store_fingerprints(scan.dataset, scan.scratch, paths, manifest, whole, around)
    except (StoreError, TransientError) as error:
        log.warning("The source's fingerprints are not stored, so another machine will read it again. %s", error)


def _with_written(planned: dict[str, list[Shard | ShardJob]], written: Sequence[ValidShard]) -> Splits:
    by_key = {valid.key: valid.shard for valid in written if isinstance(valid, ValidShard)}
    try:
        return {
            split: tuple(entry if isinstance(entry, Shard) else by_key[entry.key] for entry in entries)
            for split, entries in planned.items()
        }
    except KeyError:
        raise ConfigError("publish needs what validate returned for every one of the plan's shards.") from None


def _only_mends(scan: Scan, splits: Splits, history: HistoryFiles) -> bool:
    """Whether a rebuild wrote the last version's very files again, and so needs no version of its own."""

    def files(splits: Splits) -> dict[str, list[tuple[str, ...]]]:
        return {split: [shard.paths for shard in shards] for split, shards in splits.items()}

    if scan.parent is None or not scan.config.ingest.rebuild:
        return False
    history_is_lost = scan.parent.history is not None and bool(scan.parent.history.paths) and not history.paths
    return files(splits) == files(scan.parent.splits) and not history_is_lost


def _last_version(plan: Plan) -> Manifest:
    """The records are the last version's, but the recipe, what is not stored, and what looks wrong may differ."""
    scan, parent = plan.scan, plan.scan.parent
    assert parent and scan.survey.recipe
    _check_present(scan.dataset.folder, parent.shards)
    source = ConversionSettings.of(scan.config).source
    if (scan.survey.recipe, source) != (parent.recipe, parent.settings.source):
        scan.dataset.amend(Amendment(version=parent.version, recipe=scan.survey.recipe, source=source))
        parent = scan.dataset.amended(parent)
    return parent.model_copy(update=_findings(plan, parent.drift))


def _findings(plan: Plan, drift: Sequence[Drift]) -> dict[str, Any]:
    """The fields of a manifest that say what was left out and what looks wrong. The lists are written on the way."""
    folder, left_out = plan.scan.dataset.folder, plan.left_out
    drifted = (Notice(code=WarningCode.DRIFT, message=f"Drift in {found.feature}: {found.detail}.") for found in drift)
    return {
        "rejected": list_rejects(folder, left_out.rejected),
        "rejected_annotations": list_rejects(folder, left_out.annotations),
        "skipped": len(left_out.skipped),
        "skipped_list": list_skipped(folder, left_out.skipped),
        "dropped": left_out.dropped,
        "corrections": plan.outline.corrected.saved(folder),
        "drift": tuple(drift),
        "warnings": (*plan.warnings, *drifted),
    }


def _commit(dataset: DatasetStore, manifest: Manifest) -> Manifest:
    page = render_html(manifest.reference, dataset_sections(dataset, manifest))
    report = f"reports/{checksum(page)}.html"
    dataset.folder.write(report, page)
    manifest = manifest.model_copy(update={"report": report})
    if not dataset.publish(manifest):
        raise StaleError(f"Another ingest published {manifest.reference} first.")
    return manifest


def _manifest(plan: Plan, splits: Splits, history: HistoryFiles) -> Manifest:
    scan, outline, parent, folder = plan.scan, plan.outline, plan.scan.parent, plan.scan.dataset.folder
    shards = [shard for split in splits.values() for shard in split]
    _check_present(folder, shards)
    records = sum(shard.records for shard in shards)
    manifest = Manifest(
        dataset=scan.dataset.name,
        version=parent.version + 1 if parent else 1,
        parent=parent.version if parent else None,
        created=now(),
        source=scan.listing.location,
        format=scan.survey.format,
        recipe=scan.survey.recipe,
        layout=outline.layout,
        reading=scan.survey.reading,
        classes=outline.labels.classes,
        settings=ConversionSettings.of(scan.config),
        shares=outline.shares,
        splits=splits,
        class_counts=dict(zip(SPLITS, map(tuple, outline.class_counts.tolist()), strict=True)),
        statistics=merge(on_each_file(folder, partial(read_statistics, folder), shards, records)),
        skipped=0,
        dropped=0,
        rejected=Rejects(),
        duplicates=outline.duplicates,
        changes=outline.changes,
        notes=(*scan.survey.notes, *outline.notes),
        history=history,
        accepted=outline.accepted,
        former_labels=outline.former_labels,
    )
    return manifest.model_copy(update=_findings(plan, gates.check_drift(scan, manifest)))


def _check_present(folder: Folder, shards: Iterable[Shard]) -> None:
    """New shards were read back a moment ago. A shared one must at least still be there, at its size."""
    sizes = {entry.path: entry.size for entry in folder.walk("shards")}
    for shard in shards:
        if not shard.is_among(sizes):
            with reporting_damage(folder, shard):
                raise DamageError(f"{folder.url(shard.path)} or a file that describes it is missing or cut short.")
