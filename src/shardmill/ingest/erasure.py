"""Erase all that a dataset's earlier versions left in the store and in this machine's cache."""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from shardmill.config.resolve import cache_dir
from shardmill.ingest.corrections.standing import load_corrections
from shardmill.ingest.scratch import local_scratch, scratch_lock, tidy
from shardmill.records.checksums import key_of
from shardmill.schema.settings import Config
from shardmill.storage.gc import Sweep, collect
from shardmill.storage.local import explained
from shardmill.storage.manifest import Manifest
from shardmill.storage.store import DatasetStore
from shardmill.versions.drift import class_totals
from shardmill.versions.remainders import spare_models


def erase_past(config: Config, dataset: DatasetStore, dry_run: bool) -> Sweep:
    """Keep only the latest version, and the runs that saw no item which it lacks."""
    manifests = [dataset.manifest(version) for version in dataset.versions()]
    sweep = collect(dataset, 1, dry_run=True, erase=spare_models)  # It refuses before anything is deleted.
    if not dry_run:
        _clear_cache(config, dataset, {manifest.source for manifest in manifests})  # While they are still known.
        sweep = collect(dataset, 1, dry_run=False, erase=spare_models)
    return replace(sweep, left=(*sweep.left, *_quoted(dataset, manifests[-1])))


def _clear_cache(config: Config, dataset: DatasetStore, sources: set[str]) -> None:
    cache = Path(cache_dir(config))
    scratch = local_scratch(config, dataset)
    with scratch_lock(scratch):
        tidy(scratch, set())
    downloads = [cache / "downloads" / key_of(source) for source in sources]
    archives = [*sources, *(str(file) for folder in downloads for file in folder.glob("*"))]
    unpacked = [cache / "unpacked" / key_of(archive) for archive in archives]
    # A block is named by its checksum alone, so those of versions that an earlier gc freed cannot be told apart.
    blocks = [cache / "blocks"] if dataset.folder.remote else []
    for folder in filter(Path.is_dir, [*unpacked, *downloads, *blocks]):
        with explained("delete", str(folder)):
            shutil.rmtree(folder)
    if blocks:
        (cache / "blocks.size").unlink(missing_ok=True)


def _quoted(dataset: DatasetStore, latest: Manifest) -> Iterator[str]:
    """What the latest version, which never changes, still says of records that have gone."""
    if empty := [name for name, records in class_totals(latest).items() if not records]:
        yield f"{latest.reference} still names classes that have no records: {', '.join(empty)}."
    if gone := [one.source for one in load_corrections(dataset.folder, latest) if not one.applied or not one.new_label]:
        yield f"{latest.reference} has corrections that name {len(gone):,} items which it lacks, such as {gone[0]}."
    lists = {"its rejects": latest.rejected.path, "its bad annotations": latest.rejected_annotations.path}
    for what, path in (lists | {"the files that it skipped": latest.skipped_list}).items():
        if path:
            yield f"{latest.reference} lists {what} in {dataset.folder.url(path)}."
    for drift in latest.drift:
        if drift.detail.endswith(" to 0%") and not drift.detail.startswith("nulls "):
            yield f"{latest.reference} quotes an earlier value of {drift.feature}: {drift.detail}."
