"""download → list → scan → compare → plan → write and verify → publish"""

import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from shardmill.config.load import changed
from shardmill.config.resolve import dataset_name, inherited, located, open_store
from shardmill.errors import ConfigError, DataError, StaleError
from shardmill.execution.progress import log
from shardmill.execution.runner import Job, Runner
from shardmill.ingest import gates
from shardmill.ingest.draft import Draft, draft_version
from shardmill.ingest.items import scan_source
from shardmill.ingest.plan import Planner
from shardmill.ingest.publish import LeftOut, build_manifest, commit
from shardmill.ingest.scratch import CachingSurveyor, local_scratch, scratch_lock, tidy
from shardmill.ingest.write import Unit, write_unit
from shardmill.records.grouping import ContentSet
from shardmill.schema.reading import Reading
from shardmill.schema.settings import Config
from shardmill.sources.base import Survey
from shardmill.sources.fetch.locate import fetch, list_source, needs_download, source_uri
from shardmill.sources.formats import survey_source
from shardmill.sources.listing import Listing
from shardmill.storage.folder import Folder
from shardmill.storage.leases import leased
from shardmill.storage.manifest import Manifest, Shard
from shardmill.storage.store import DatasetStore
from shardmill.versions import report as pages
from shardmill.versions.describe import describe_version
from shardmill.versions.match import load_records

_ATTEMPTS = 5
_MANY_ITEMS = 5_000_000


def ingest(config: Config, runner: Runner, before_converting: Callable[[], None] = lambda: None) -> dict[str, Any]:
    """`before_converting` is called only if there is something new to read."""
    config = located(config)
    dataset = open_store(config).dataset(dataset_name(config))
    config = changed(config, {"source.uri": source_uri(config)})
    dataset.folder.check_writable()
    location = runner.step("Download", lambda: fetch(config)) if needs_download(config) else source_uri(config)
    with scratch_lock(scratch := local_scratch(config, dataset)):
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                parent = dataset.latest()  # Before the listing, so that an older view never replaces a newer one.
                shared = dataset.folder.child("work") if runner.on_cluster else scratch
                one_try = _Ingest(inherited(config, parent), runner, dataset, parent, shared, before_converting)
                return one_try.run(location)
            except StaleError as error:
                if attempt == _ATTEMPTS:
                    raise StaleError(
                        f"{error} That was try {attempt}. Wait until it is still, then run again."
                    ) from error
                log.warning("%s Starting over; finished work is kept.", error)
    raise AssertionError("unreachable")


@dataclass
class _Ingest:
    config: Config
    runner: Runner
    dataset: DatasetStore
    parent: Manifest | None
    scratch: Folder
    before_converting: Callable[[], None]
    waiting: int = 0

    def run(self, location: str) -> dict[str, Any]:
        listing = self.runner.step("List", lambda: list_source(location, self.config, self.runner.settle_seconds))
        self.runner.check_workers_see(self.dataset.folder, listing.folder, next(iter(listing.files), None))
        self.waiting = listing.waiting
        try:
            # On a cluster the working files are in the store, where gc must leave them alone.
            with leased(self.dataset, "ingest") if self.runner.on_cluster else contextlib.nullcontext():
                return self._convert(listing)
        except (DataError, ConfigError):
            if not self.waiting:
                raise
            return self._wait()  # What is missing may be among the files that are still arriving.

    def _convert(self, listing: Listing) -> dict[str, Any]:
        config, runner, dataset, parent = self.config, self.runner, self.dataset, self.parent
        surveyor = CachingSurveyor(config, parent.reading if parent else Reading(), runner, self.scratch)
        surveyor.former_schemas = (parent.reading.columns,) if parent and parent.reading.columns else ()
        format, survey = runner.step("Detect the format", lambda: survey_source(listing, surveyor))
        self.waiting += survey.waiting
        old = runner.step("Read the last version", lambda: load_records(dataset.folder, parent, config.ingest.rebuild))
        copyable = parent and not gates.changed_settings(parent, config) and parent.layout.body == survey.layout.body
        known, known_order = ContentSet.of(old.content if copyable else old.content[:0])
        scanned = scan_source(survey, known, config, self.scratch, runner, self.before_converting)
        if len(scanned.items) > _MANY_ITEMS:
            runner.workers.release()  # The planner needs their memory more.
        problems = [*survey.problems, *scanned.problems]
        rejected = [problem for problem in problems if problem.reason]

        def compare() -> Draft:
            gates.check_rejects(rejected, len(scanned.items), survey, config, dataset.folder)
            return draft_version(scanned.items, survey, config, parent, old)

        draft = runner.step("Compare and split", compare)
        if self.waiting and draft.changes.removed:
            return self._wait()
        skipped = len(listing.skipped) + len(survey.skipped) + len(problems) - len(rejected)
        left_out = LeftOut(rejected, skipped, listing.dropped + survey.dropped + draft.dropped)
        manifest, converted = None, 0
        if not (parent and len(old) == len(draft.kept) and draft.kept.all() and parent.classes == draft.labels.classes):
            version = parent.version + 1 if parent else 1
            planner = Planner(
                draft, survey.parts, old, known, known_order, config, version, dataset.folder, self.scratch
            )
            manifest, converted = self._publish(planner, (listing.location, format, survey), left_out)
        tidy(self.scratch, scanned.files | surveyor.used)
        latest = self._published(manifest, draft) if manifest else self._unchanged(left_out)
        outcome = {"changed": manifest is not None, "converted": converted, "waiting": self.waiting}
        return describe_version(dataset, latest) | outcome

    def _publish(
        self, planner: Planner, found: tuple[str, str, Survey], left_out: LeftOut
    ) -> tuple[Manifest | None, int]:
        runner, dataset, parent = self.runner, self.dataset, self.parent
        plan = runner.step("Plan", planner.plan)
        units = [(split, entry) for split, entries in plan.items() for entry in entries if isinstance(entry, Unit)]
        jobs = [
            Job(f"Shard {at}/{len(units)} ({split})", write_unit, (unit,)) for at, (split, unit) in enumerate(units, 1)
        ]
        with leased(dataset, "ingest"):
            if dataset.versions()[-1:] != ([parent.version] if parent else []):
                raise StaleError("Another ingest has published a version.")
            results = runner.map("Write and verify shards", jobs)
            written = (shard for shard, _ in results)
            splits = {split: tuple(e if isinstance(e, Shard) else next(written) for e in plan[split]) for split in plan}

            def publish() -> Manifest | None:
                if parent and self.config.ingest.rebuild and _files(splits) == _files(parent.splits):
                    return None  # The same files were written again, which has mended the last version.
                return commit(
                    dataset, build_manifest(dataset, parent, self.config, found, planner.draft, splits, left_out)
                )

            with ThreadPoolExecutor(2) as background:  # Freeing large files takes a while.
                for spool in planner.draft.items.spools:
                    background.submit(self.scratch.delete, [spool])
                manifest = runner.step("Publish", publish)
            dataset.folder.delete(unit.receipt_path for _, unit in units)
        return manifest, sum(converted for _, converted in results)

    def _published(self, manifest: Manifest, draft: Draft) -> Manifest:
        for note in manifest.notes:
            log.info("%s", note)
        for warning in (*draft.warnings, *(f"Drift in {found.feature}: {found.detail}." for found in manifest.drift)):
            log.warning("%s", warning)
        for key, sections in pages.artifacts(self.dataset, manifest).items():
            self.runner.show(key, sections)
        details = {"version": manifest.version, "records": manifest.count()}
        self.runner.announce("shardmill.version.published", self.dataset.name, details)
        return manifest

    def _unchanged(self, left_out: LeftOut) -> Manifest:
        """The records are the last version's, but what is not stored may differ."""
        assert self.parent
        now = {
            "rejected": left_out.list_rejects(self.dataset),
            "skipped": left_out.skipped,
            "dropped": left_out.dropped,
        }
        return self.parent.model_copy(update=now)

    def _wait(self) -> dict[str, Any]:
        log.info("Files that are still arriving: %s. The source waits for the next run.", self.waiting)
        known = (
            describe_version(self.dataset, self.parent)
            if self.parent
            else {"dataset": self.dataset.name, "version": None}
        )
        return known | {"changed": False, "converted": 0, "waiting": self.waiting}


def _files(splits: dict[str, tuple[Shard, ...]]) -> dict[str, list[tuple[str, str, str]]]:
    return {split: [shard.paths for shard in shards] for split, shards in splits.items()}
