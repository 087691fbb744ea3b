"""Find out what a source holds, and which of its parts must be read."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import attrs
import numpy as np
import psutil

from shardmill.config.resolve import inherited
from shardmill.errors import ConfigError, DamageError, DataError, StaleError
from shardmill.execution.parallel import map_on_workers
from shardmill.ingest.read.deferral import unless_still_arriving
from shardmill.ingest.read.encode import EncodeJob
from shardmill.ingest.read.fingerprints import restore_fingerprints
from shardmill.ingest.read.last_version import LastVersion
from shardmill.ingest.read.receipts import Receipts
from shardmill.ingest.read.source import LocatedSource
from shardmill.ingest.read.surveyor import CachingSurveyor, Inspect, Inspection
from shardmill.ingest.scratch import scratch_folder
from shardmill.records.checksums import checksum, key_of
from shardmill.records.grouping import ContentSet
from shardmill.schema.reading import Reading
from shardmill.schema.settings import Config
from shardmill.sources.base import Survey
from shardmill.sources.fetch.links.downloads import RunBatches, download_links, downloading_into, without_failed
from shardmill.sources.fetch.links.files import LinkFailure, dead_link_files, dead_links, download_path
from shardmill.sources.files.listing import Listing
from shardmill.sources.parts import batched
from shardmill.sources.recipe import listed, survey_source
from shardmill.sources.tables.encode.reader import TableReader
from shardmill.sources.tables.parsed import place_of
from shardmill.sources.tables.weigh.parts import TypeInference
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest
from shardmill.storage.store import DatasetStore
from shardmill.versions.history import former_schemas
from shardmill.versions.records import Records

_ENCODING_BYTES = 1024  # What a body may have on top of limits.record_mb.
_CACHED_SHARE = 0.25
_CONTENT_BYTES = 16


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


@attrs.frozen(kw_only=True)
class Scan(Listed):
    """What a source holds, as far as can be told without making its items. `batches` are the jobs for `encode`.

    It `has_read` the parts of a table that had to be parsed for their types: those need no job.
    `waiting` counts the files that are too new to take.
    """

    survey: Survey
    last: LastVersion
    scratch: Folder
    survey_files: set[str]
    receipts: Receipts
    batches: list[EncodeJob]
    has_read: bool
    waiting: int

    @property
    def old(self) -> Records:
        """The last version's records."""
        return self.last.records

    @property
    def reusable(self) -> np.ndarray:
        """Their contents if their bodies can be copied, and else empty."""
        return self.last.reusable(self.survey.layout)

    def despite_damage(self) -> contextlib.AbstractContextManager[None]:
        """For a step that reads the last version's shards. A rebuild goes on without it if they are damaged."""
        return contextlib.suppress(DamageError) if self.config.ingest.rebuild else contextlib.nullcontext()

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
    listing = listed(source.location, config, settle_seconds, parent, partial(map_on_workers, "List files"))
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
        for_model=found.like is not None,
        inspect=inspect,
        scratch=scratch,
    )
    last = LastVersion(dataset.folder, parent, config)
    maker = _JobMaker(config, scratch, last, listing.waiting)
    survey, receipts, has_read = _surveyed(listing, surveyor, maker)
    if survey.links:
        survey, receipts = _with_downloads(survey, config, scratch, maker.recall, download)
    receipts = receipts or maker.recall(survey)
    unread = receipts.unread()
    runs = [unread[run.start : run.stop] for run in batched(survey.parts.weights()[unread])]
    return Scan(
        **attrs.asdict(found, recurse=False),
        survey=survey,
        last=last,
        scratch=scratch,
        survey_files=surveyor.used | _link_files(survey, scratch),
        receipts=receipts,
        batches=maker.jobs(survey, receipts, runs),
        has_read=has_read,
        waiting=listing.waiting + survey.waiting,
    )


def _surveyed(listing: Listing, surveyor: CachingSurveyor, maker: "_JobMaker") -> tuple[Survey, Receipts | None, bool]:
    """The survey that decides, its receipts if they are at hand, and whether any parts were encoded on the way."""
    hasty, first = replace(surveyor, may_put_off=True, put_off=[]), None
    with unless_still_arriving(listing.waiting):
        try:
            first = survey_source(listing, hasty)
        except (ConfigError, DataError):
            if not hasty.put_off:  # Else the other cells may settle what the sample left in doubt.
                raise
        if first and not hasty.put_off:
            return first, None, False
        receipts = _read_once(first, hasty.put_off, surveyor.inspect, maker) if first else None
        survey = survey_source(listing, surveyor)
    stand = first and (first.reader, first.layout, [*first.parts]) == (survey.reader, survey.layout, [*survey.parts])
    return survey, receipts if stand else None, receipts is not None


def _read_once(survey: Survey, put_off: list[Inspection], inspect: Inspect, maker: "_JobMaker") -> Receipts | None:
    """Weigh the parts that a provisional survey has put off, and encode them as it reads them."""
    if not isinstance(survey.reader, TableReader):
        return None
    receipts, look = maker.recall(survey), TypeInference(survey.reader.format)
    unread = receipts.unread()
    numbers = dict(zip(map(place_of, survey.parts.take(unread)), unread.tolist(), strict=True))
    once = {one.note.path: one for one in put_off}.values()  # A guess may survey one table twice.
    wanted = [one for one in once if one.look == look and all(place_of(part) in numbers for part in one.parts)]
    jobs = maker.jobs(survey, receipts, [np.array([numbers[place_of(part)] for part in one.parts]) for one in wanted])
    both = [
        attrs.evolve(one, name=f"{job.name}: infer types and encode", encode=job)
        for one, job in zip(wanted, jobs, strict=True)
    ]
    inspect("Read and encode", both)
    for job in jobs:
        with contextlib.suppress(StaleError):  # A job whose cells did not fit has left none.
            receipts.add(job.key)
    return receipts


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


@attrs.frozen
class _JobMaker:
    """What decides which of a survey's parts are read, and how. `waiting` counts the files that are too new."""

    config: Config
    scratch: Folder
    last: LastVersion
    waiting: int

    def recall(self, survey: Survey) -> Receipts:
        """The receipts that earlier ingests have left for the survey's parts."""
        receipts = Receipts(survey, self.config, self.scratch)
        lends = self.last.lends_bodies(survey.layout)
        receipts.recall(self.last.manifest if lends else None, lambda: self.last.reusable(survey.layout))
        return receipts

    def jobs(self, survey: Survey, receipts: Receipts, runs: list[np.ndarray]) -> list[EncodeJob]:
        """A job for each run of parts."""
        if not runs:
            return []
        config, last, known = self.config, self.last, None
        weight = survey.parts.weights()[np.concatenate(runs)].sum()
        # A few rows are sooner spooled again than looked up among many. An image would have to be decoded again.
        hashes = last.manifest.count() * _CONTENT_BYTES if last.manifest else 0
        few_rows = survey.layout.kind == "table" and weight < hashes
        if last.lends_bodies(survey.layout) and not few_rows:
            known = _written_for_workers(last.reusable(survey.layout), self.scratch)
        # Every shard takes items from all over the source. That is quick only while the system can keep it in memory.
        in_place = not config.ingest.cluster and weight < psutil.virtual_memory().available * _CACHED_SHARE
        return [
            EncodeJob(
                name=f"{number}/{len(runs)}",
                key=key_of(checksum(receipts.fingerprints[run]), known),
                scratch=self.scratch,
                reader=survey.reader,
                parts=survey.parts.take(run),
                fingerprints=receipts.fingerprints[run],
                known=known,
                labelled=survey.layout.task is not None,
                seed=config.split.seed,
                largest=int(config.limits.record_mb * 2**20) + _ENCODING_BYTES,
                waiting=self.waiting + survey.waiting,
                workers=config.ingest.workers,
                in_place=bool(in_place),
            )
            for number, run in enumerate(runs, start=1)
        ]


def _with_downloads(
    survey: Survey, config: Config, scratch: Folder, recall: Callable[[Survey], Receipts], download: RunBatches
) -> tuple[Survey, Receipts]:
    """The survey without the links that fail, and its receipts. Every part that is unread then has its image."""
    if config.ingest.rebuild:
        scratch.delete(dead_link_files(scratch))
    dead = {key: LinkFailure(reason, lasting=True) for key, reason in dead_links(scratch).items()}
    whole = downloading_into(scratch, survey)
    survey = without_failed(whole, dead)
    receipts = recall(survey)
    if failures := download_links(survey, survey.parts.take(receipts.unread()), config, download):
        survey = without_failed(whole, dead | failures)
        receipts = recall(survey)
    return survey, receipts


def _link_files(survey: Survey, scratch: Folder) -> set[str]:
    """The scratch files that spare the next ingest a request. An image is read again when its row changes."""
    return {*map(download_path, survey.links), *dead_link_files(scratch)} if survey.links else set()
