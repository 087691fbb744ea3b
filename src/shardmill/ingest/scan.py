"""Find out what a source holds, and which of its parts must be read."""

from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import replace

import attrs
import numpy as np
import psutil

from shardmill.config.resolve import inherited
from shardmill.ingest.arriving import excused_by
from shardmill.ingest.encode import EncodeJob
from shardmill.ingest.fingerprints import restore_fingerprints
from shardmill.ingest.links import link_files, with_downloads
from shardmill.ingest.receipts import Receipts
from shardmill.ingest.scratch import scratch_folder
from shardmill.ingest.source import LocatedSource
from shardmill.ingest.surveyor import CachingSurveyor, Inspect
from shardmill.records.grouping import ContentSet
from shardmill.records.hashes import checksum, key_of
from shardmill.schema.reading import Reading
from shardmill.schema.settings import Config
from shardmill.sources.base import Survey
from shardmill.sources.fetch.links.downloads import RunBatches
from shardmill.sources.listing import Listing
from shardmill.sources.parts import batched
from shardmill.sources.recipe import listed, survey_source
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest
from shardmill.storage.store import DatasetStore
from shardmill.versions.history import former_schemas
from shardmill.versions.records import Records, load_records
from shardmill.versions.schema_changes import changed_settings

_ENCODING_BYTES = 1024  # What a body may have on top of limits.record_mb.
_CACHED_SHARE = 0.25


@attrs.frozen
class Listed:
    """A source's files, and the version that they will be compared with. `config` has inherited that one's settings.

    A first version may be read `like` a version of another dataset: by its recipe, its types and its classes.
    """

    config: Config
    dataset: DatasetStore
    parent: Manifest | None
    listing: Listing
    like: Manifest | None = None


@attrs.frozen
class Scan:
    """What a source holds, as far as can be told without reading its items. `batches` are the jobs for `encode`.

    `old` is the last version's records. `reusable` is their contents if their bodies can be copied, and else empty.
    `waiting` counts the files that are too new to take.
    """

    config: Config
    dataset: DatasetStore
    parent: Manifest | None
    listing: Listing
    survey: Survey
    old: Records
    reusable: np.ndarray
    scratch: Folder
    survey_files: set[str]
    receipts: Receipts
    batches: list[EncodeJob]
    waiting: int
    like: Manifest | None = None

    @property
    def has_new_recipe(self) -> bool:
        """Whether the user has had the source read in another way, so that the schema and the classes may change."""
        before = self.parent.recipe if self.parent else None
        if before is None or self.survey.recipe is None:
            return bool(self.parent and (self.config.source.read or self.config.ingest.guess_again))
        return before.read != self.survey.recipe.read or (
            before != self.survey.recipe and self.config.ingest.guess_again
        )


def list_items(source: LocatedSource, settle_seconds: float) -> Listed:
    """List the source's files."""
    parent = source.dataset.latest()  # Before the listing, so that an older view never replaces a newer one.
    config = inherited(source.config, parent)
    listing = listed(source.location, config, settle_seconds, parent)
    return Listed(config, source.dataset, parent, replace(listing, digest=source.tag or listing.digest))


def scan_source(found: Listed, inspect: Inspect, download: RunBatches) -> Scan:
    """Survey the listed files, and make jobs of the parts that no earlier ingest has read."""
    config, dataset, parent, listing = found.config, found.dataset, found.parent, found.listing
    scratch = scratch_folder(config, dataset)
    if parent:
        restore_fingerprints(dataset, scratch)
    earlier = parent or found.like
    surveyor = CachingSurveyor(
        config=config,
        earlier=earlier,
        earlier_reading=earlier.reading if earlier else Reading(),
        known_statistics=earlier.statistics if earlier and _has_same_marks(config, earlier) else {},
        former_schemas=former_schemas(dataset, parent) if parent else (),
        inspect=inspect,
        scratch=scratch,
    )
    with ThreadPoolExecutor(1) as background:  # While a worker measures the files.
        loading = background.submit(copy_context().run, load_records, dataset.folder, parent, config.ingest.rebuild)
        with excused_by(listing.waiting):
            survey = survey_source(listing, surveyor)
        old = loading.result()
    same_bodies = parent and not changed_settings(parent, config) and parent.layout.body == survey.layout.body
    reusable = old.content if same_bodies else old.content[:0]

    def recall(survey: Survey) -> Receipts:
        receipts = Receipts(survey, config, scratch)
        receipts.recall(parent, reusable)
        return receipts

    if survey.links:
        survey, receipts = with_downloads(survey, config, scratch, recall, download)
    else:
        receipts = recall(survey)
    waiting = listing.waiting + survey.waiting
    return Scan(
        config=config,
        dataset=dataset,
        parent=parent,
        listing=listing,
        survey=survey,
        old=old,
        reusable=reusable,
        scratch=scratch,
        survey_files=surveyor.used | link_files(survey, scratch),
        receipts=receipts,
        batches=_batches(survey, receipts, reusable, config, scratch, waiting),
        waiting=waiting,
        like=found.like,
    )


def _has_same_marks(config: Config, parent: Manifest) -> bool:
    """A decimal mark that the user has newly set may mean that the last version's numbers were misread."""
    before = [entry.settings.get("decimal") for entry in parent.recipe.read] if parent.recipe else []
    now = [entry.settings.get("decimal") for entry in config.source.read] or before
    return (config.source.decimal, now) == (parent.settings.source.decimal, before)


def _written_for_workers(contents: np.ndarray, scratch: Folder) -> str:
    halves = ContentSet.of(contents).halves
    path = f"plans/{checksum(halves)}.bin"
    scratch.write(path, halves.data, durable=False)
    return path


def _batches(
    survey: Survey, receipts: Receipts, reusable: np.ndarray, config: Config, scratch: Folder, waiting: int
) -> list[EncodeJob]:
    unread = receipts.unread()
    if not len(unread):
        return []
    weights = survey.parts.weights()[unread]
    # A few rows are sooner spooled again than looked up among many. An image would have to be decoded again.
    few_rows = survey.layout.kind == "table" and weights.sum() < reusable.nbytes
    known = _written_for_workers(reusable, scratch) if len(reusable) and not few_rows else None
    # Every shard takes items from all over the source. That is quick only while the system can keep it in memory.
    in_place = not config.ingest.cluster and weights.sum() < psutil.virtual_memory().available * _CACHED_SHARE
    runs, jobs = batched(weights), []
    for number, run in enumerate(runs, start=1):
        chosen = unread[run.start : run.stop]
        fingerprints = receipts.fingerprints[chosen]
        job = EncodeJob(
            name=f"{number}/{len(runs)}",
            key=key_of(checksum(fingerprints), known),
            scratch=scratch,
            reader=survey.reader,
            parts=survey.parts.take(chosen),
            fingerprints=fingerprints,
            known=known,
            labelled=survey.layout.task is not None,
            seed=config.split.seed,
            largest=int(config.limits.record_mb * 2**20) + _ENCODING_BYTES,
            waiting=waiting,
            workers=config.ingest.workers,
            in_place=bool(in_place),
        )
        jobs.append(job)
    return jobs
