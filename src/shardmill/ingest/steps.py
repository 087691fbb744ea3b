"""download → list → scan → compare → plan → write and verify → publish"""

import contextlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from shardmill.config.load import changed
from shardmill.config.model import Config
from shardmill.config.resolve import dataset_name, inherited, located, open_store
from shardmill.datasets.describe import describe_version
from shardmill.errors import ConfigError, DataError, StaleError
from shardmill.ingest import gates
from shardmill.ingest.arrays import ContentSet
from shardmill.ingest.compare import load_records
from shardmill.ingest.draft import Draft, draft_version
from shardmill.ingest.items import scan_source
from shardmill.ingest.plan import Planner
from shardmill.ingest.publish import Accounts, build_manifest, commit
from shardmill.ingest.scratch import Examiner, local_scratch, scratch_lock, tidy
from shardmill.ingest.units import Unit, write_unit
from shardmill.reports import dataset as pages
from shardmill.running.progress import log
from shardmill.running.runner import Job, Runner
from shardmill.sources.base import Survey
from shardmill.sources.fetch.locate import fetch, list_source, needs_download, source_uri
from shardmill.sources.formats import survey_source
from shardmill.sources.listing import Listing
from shardmill.storage.folder import Folder
from shardmill.storage.leases import leased
from shardmill.storage.manifest import Manifest, Shard
from shardmill.storage.store import Shelf

_ATTEMPTS = 5
_MANY_ITEMS = 5_000_000


def ingest(config: Config, runner: Runner, before_converting: Callable[[], None] = lambda: None) -> dict[str, Any]:
    """`before_converting` is called only if there is something new to read."""
    config = located(config)
    shelf = open_store(config).shelf(dataset_name(config))
    config = changed(config, {"source.uri": source_uri(config)})
    shelf.folder.check_writable()
    location = runner.step("Download", lambda: fetch(config)) if needs_download(config) else source_uri(config)
    with scratch_lock(scratch := local_scratch(config, shelf)):
        for attempt in range(1, _ATTEMPTS + 1):
            try:
                parent = shelf.latest()  # Before the listing, so that an older view never replaces a newer one.
                shared = shelf.folder.child("work") if runner.on_cluster else scratch
                one_try = _Ingest(inherited(config, parent), runner, shelf, parent, shared, before_converting)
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
    shelf: Shelf
    parent: Manifest | None
    scratch: Folder
    before_converting: Callable[[], None]
    waiting: int = 0

    def run(self, location: str) -> dict[str, Any]:
        listing = self.runner.step("List", lambda: list_source(location, self.config, self.runner.settle_seconds))
        self.runner.check_workers_see(self.shelf.folder, listing.folder, next(iter(listing.files), None))
        self.waiting = listing.waiting
        try:
            # On a cluster the working files are in the store, where gc must leave them alone.
            with leased(self.shelf, "ingest") if self.runner.on_cluster else contextlib.nullcontext():
                return self._convert(listing)
        except (DataError, ConfigError):
            if not self.waiting:
                raise
            return self._wait()  # What is missing may be among the files that are still arriving.

    def _convert(self, listing: Listing) -> dict[str, Any]:
        config, runner, shelf, parent = self.config, self.runner, self.shelf, self.parent
        examiner = Examiner(config, parent.reading if parent else {}, runner, self.scratch)
        format, survey = runner.step("Detect the format", lambda: survey_source(listing, examiner))
        self.waiting += survey.waiting
        old = runner.step("Read the last version", lambda: load_records(shelf.folder, parent, config.ingest.rebuild))
        copyable = parent and not gates.changed_settings(parent, config) and parent.layout.body == survey.layout.body
        known, known_order = ContentSet.of(old.content if copyable else old.content[:0])
        scanned = scan_source(survey, known, config, self.scratch, runner, self.before_converting)
        if len(scanned.items) > _MANY_ITEMS:
            runner.workers.release()  # The planner needs their memory more.
        problems = [*survey.problems, *scanned.problems]
        rejected = [problem for problem in problems if problem.reason]

        def compare() -> Draft:
            gates.check_rejects(rejected, len(scanned.items), survey, config, shelf.folder)
            return draft_version(scanned.items, survey, config, parent, old)

        draft = runner.step("Compare and split", compare)
        if self.waiting and draft.changes.removed:
            return self._wait()
        skipped = listing.skipped + survey.skipped + len(problems) - len(rejected)
        accounts = Accounts(rejected, skipped, listing.dropped + survey.dropped + draft.dropped)
        manifest, converted = None, 0
        if not (parent and len(old) == len(draft.kept) and draft.kept.all() and parent.classes == draft.labels.classes):
            version = parent.version + 1 if parent else 1
            planner = Planner(draft, survey.parts, old, known, known_order, config, version, shelf.folder, self.scratch)
            manifest, converted = self._publish(planner, (listing.location, format, survey), accounts)
        tidy(self.scratch, scanned.files | examiner.used)
        latest = self._published(manifest, draft) if manifest else self._unchanged(accounts)
        outcome = {"changed": manifest is not None, "converted": converted, "waiting": self.waiting}
        return describe_version(shelf, latest) | outcome

    def _publish(
        self, planner: Planner, found: tuple[str, str, Survey], accounts: Accounts
    ) -> tuple[Manifest | None, int]:
        runner, shelf, parent = self.runner, self.shelf, self.parent
        plan = runner.step("Plan", planner.plan)
        units = [(split, entry) for split, entries in plan.items() for entry in entries if isinstance(entry, Unit)]
        jobs = [
            Job(f"Shard {at}/{len(units)} ({split})", write_unit, (unit,)) for at, (split, unit) in enumerate(units, 1)
        ]
        with leased(shelf, "ingest"):
            if shelf.versions()[-1:] != ([parent.version] if parent else []):
                raise StaleError("Another ingest has published a version.")
            results = runner.map("Write and verify shards", jobs)
            written = (shard for shard, _ in results)
            splits = {split: tuple(e if isinstance(e, Shard) else next(written) for e in plan[split]) for split in plan}

            def publish() -> Manifest | None:
                if parent and self.config.ingest.rebuild and _files(splits) == _files(parent.splits):
                    return None  # The same files were written again, which has mended the last version.
                return commit(shelf, build_manifest(shelf, parent, self.config, found, planner.draft, splits, accounts))

            with ThreadPoolExecutor(2) as background:  # Freeing large files takes a while.
                for spool in planner.draft.items.spools:
                    background.submit(self.scratch.delete, [spool])
                manifest = runner.step("Publish", publish)
            shelf.folder.delete(unit.receipt_path for _, unit in units)
        return manifest, sum(converted for _, converted in results)

    def _published(self, manifest: Manifest, draft: Draft) -> Manifest:
        for note in manifest.notes:
            log.info("%s", note)
        for warning in (*draft.warnings, *(f"Drift in {found.feature}: {found.detail}." for found in manifest.drift)):
            log.warning("%s", warning)
        for key, sections in pages.artifacts(self.shelf, manifest).items():
            self.runner.show(key, sections)
        details = {"version": manifest.version, "records": manifest.count()}
        self.runner.announce("shardmill.version.published", self.shelf.name, details)
        return manifest

    def _unchanged(self, accounts: Accounts) -> Manifest:
        """The records are the last version's, but what is not stored may differ."""
        assert self.parent
        now = {"rejected": accounts.list_rejects(self.shelf), "skipped": accounts.skipped, "dropped": accounts.dropped}
        return self.parent.model_copy(update=now)

    def _wait(self) -> dict[str, Any]:
        log.info("Files that are still arriving: %s. The source waits for the next run.", self.waiting)
        known = (
            describe_version(self.shelf, self.parent) if self.parent else {"dataset": self.shelf.name, "version": None}
        )
        return known | {"changed": False, "converted": 0, "waiting": self.waiting}


def _files(splits: dict[str, tuple[Shard, ...]]) -> dict[str, list[tuple[str, str, str]]]:
    return {split: [shard.paths for shard in shards] for split, shards in splits.items()}
