"""Plan the next version: what it holds, and which of its shards must be written."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import attrs

from shardmill.errors import ConfigError, DataError, StaleError, StillArrivingError
from shardmill.execution.pools import release_workers
from shardmill.ingest.checks import gates
from shardmill.ingest.plan.appending import check_only_added, touched
from shardmill.ingest.plan.cut import ShardCutter
from shardmill.ingest.plan.outline import Outline, outline_version
from shardmill.ingest.plan.shard_job import ShardJob
from shardmill.ingest.read.deferral import is_overdue, unless_still_arriving
from shardmill.ingest.read.last_version import NotOnlyAdded
from shardmill.ingest.read.left_out import LeftOut
from shardmill.ingest.read.receipts import Encoded
from shardmill.ingest.read.scan import Scan
from shardmill.schema.notice import Notice, WarningCode
from shardmill.sources.parts import printable
from shardmill.storage.leases import leased
from shardmill.storage.manifest import Shard
from shardmill.versions.records import sources_of

_MANY_ITEMS = 5_000_000


@attrs.frozen
class Plan:
    """The next version. Each of its `splits` lists shards that stay and jobs for new ones; None means no change.

    `scratch_files` are those that the next ingest can use.
    """

    scan: Scan
    outline: Outline
    left_out: LeftOut
    splits: dict[str, list[Shard | ShardJob]] | None
    scratch_files: set[str]

    @property
    def shards(self) -> list[ShardJob]:
        """The jobs for `convert`."""
        return [entry for entries in (self.splits or {}).values() for entry in entries if isinstance(entry, ShardJob)]

    @property
    def warnings(self) -> list[Notice]:
        """What looks wrong, as far as can be told before the shards are written."""
        warnings = list(self.outline.warnings)
        if bad := self.left_out.annotations:
            message = f"Annotations that are left out: {len(bad):,}. The first is in {bad[0].source}: {bad[0].reason}."
            warnings.append(
                Notice(code=WarningCode.BAD_ANNOTATIONS, message=f"{message} Their items are stored without them.")
            )
        return warnings

    @contextlib.contextmanager
    def safe_from_gc(self) -> Iterator[None]:
        """Within this block `gc` leaves the dataset alone, and with it the shards that no version lists yet."""
        if self.splits is None:
            yield
            return
        dataset, parent = self.scan.dataset, self.scan.parent
        with leased(dataset, "ingest"):
            if dataset.versions()[-1:] != ([parent.version] if parent else []):
                raise StaleError("Another ingest has published a version.")
            yield


def plan_version(scan: Scan, receipt_keys: Sequence[str], accept: bool = False, whole: bool = False) -> Plan:
    """Plan from all that was read: by the scan's batches, whose `receipt_keys` these are, and by earlier ingests.

    Unless it is to be `whole`, the outline of an ingest that only adds items leaves out the settled ones.
    """
    for key in receipt_keys:
        scan.receipts.add(key)
    if len(scan.receipts.unread()):
        raise ConfigError("plan needs what encode returned for every one of the scan's batches.")
    if not (accept or whole):  # What stops the plan of a part is told by that of the whole.
        with contextlib.suppress(NotOnlyAdded, ConfigError, DataError, StillArrivingError):
            narrow, encoded = touched(scan)
            return _plan(narrow, encoded, accept, check_only_added)
    return _plan(scan, scan.receipts.collect(), accept)


def _plan(scan: Scan, encoded: Encoded, accept: bool, check: Callable[[Scan, Outline], None] = lambda *_: None) -> Plan:
    if len(encoded.items) > _MANY_ITEMS:
        release_workers()
    survey, problems = scan.survey, [*scan.survey.problems, *encoded.problems]
    rejected = [problem for problem in problems if problem.reason and not problem.annotation]
    annotations = [problem for problem in problems if problem.annotation]
    skipped = [*scan.listing.skipped, *survey.skipped]
    skipped += [problem.source for problem in problems if not (problem.reason or problem.dropped)]
    dropped = scan.listing.dropped + survey.dropped + sum(problem.dropped for problem in problems)
    with unless_still_arriving(scan.waiting):
        gates.check_rejects(rejected, encoded.count, scan)
        outline = outline_version(encoded.items, scan, dropped, accept)
    check(scan, outline)
    if scan.waiting and outline.changes.removed:
        _check_loss(scan, outline)

    left_out = LeftOut(rejected, annotations, skipped, dropped + outline.dropped)
    splits = None if _is_unchanged(outline, scan) else ShardCutter(scan, outline).cut()
    outline = replace(outline, items=outline.items.without_ranks())  # The workers are about to need the memory.
    return Plan(scan, outline, left_out, splits, encoded.files | scan.survey_files)


def _check_loss(scan: Scan, outline: Outline) -> None:
    """Records that have gone may be in the files that wait. Once that is overdue, only their own files count."""
    if not is_overdue(scan.dataset, scan.config):
        raise StillArrivingError(scan.waiting)
    files = set(sources_of(scan.dataset.folder, scan.old, outline.matching.removed()).unique().to_pylist())
    rewritten = next((name for name in map(printable, scan.listing.arriving) if name in files), None)
    if rewritten or scan.listing.sealed:  # The files in an archive have other names than the one that waits.
        raise DataError(
            f"{rewritten or 'An archive'} had changed again within deploy.settle_seconds, and nothing has been "
            "published for long. Write such a file elsewhere and move it into place, or lower that setting."
        )


def _is_unchanged(outline: Outline, scan: Scan) -> bool:
    if scan.parent is None or scan.parent.classes != outline.labels.classes or outline.corrected.changed:
        return False
    if scan.parent.duplicates.across_splits != outline.duplicates.across_splits:
        return False  # A new history must keep the copies that were not known as such out of scores.
    return len(scan.old) == len(outline.kept) and bool(outline.kept.all())
