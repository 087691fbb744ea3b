"""Plan the next version: what it holds, and which of its shards must be written."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import attrs

from shardmill.errors import ConfigError, DataError, StaleError, StillArrivingError
from shardmill.execution.pools import release_workers
from shardmill.ingest import gates
from shardmill.ingest.appending import check_only_added, touched
from shardmill.ingest.arriving import excused_by
from shardmill.ingest.cut import ShardCutter
from shardmill.ingest.draft import Draft, draft_version
from shardmill.ingest.last_version import NotOnlyAdded
from shardmill.ingest.left_out import LeftOut
from shardmill.ingest.receipts import Encoded
from shardmill.ingest.scan import Scan
from shardmill.ingest.write import ShardJob
from shardmill.schema.notice import Notice, WarningCode
from shardmill.storage.leases import leased
from shardmill.storage.manifest import Shard

_MANY_ITEMS = 5_000_000


@attrs.frozen
class Plan:
    """The next version. Each of its `splits` lists shards that stay and jobs for new ones; None means no change.

    `scratch_files` are those that the next ingest can use.
    """

    scan: Scan
    draft: Draft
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
        warnings = list(self.draft.warnings)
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

    Unless it is to be `whole`, the draft of an ingest that only adds items leaves out the settled ones.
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


def _plan(scan: Scan, encoded: Encoded, accept: bool, check: Callable[[Scan, Draft], None] = lambda *_: None) -> Plan:
    if len(encoded.items) > _MANY_ITEMS:
        release_workers()
    survey, problems = scan.survey, [*scan.survey.problems, *encoded.problems]
    rejected = [problem for problem in problems if problem.reason and not problem.annotation]
    annotations = [problem for problem in problems if problem.annotation]
    skipped = [*scan.listing.skipped, *survey.skipped]
    skipped += [problem.source for problem in problems if not (problem.reason or problem.dropped)]
    dropped = scan.listing.dropped + survey.dropped + sum(problem.dropped for problem in problems)
    with excused_by(scan.waiting):
        gates.check_rejects(rejected, encoded.count, survey, scan.config, scan.dataset.folder)
        draft = draft_version(encoded.items, scan, dropped, accept)
    check(scan, draft)
    if scan.waiting and draft.changes.removed:
        raise StillArrivingError(scan.waiting)

    left_out = LeftOut(rejected, annotations, skipped, dropped + draft.dropped)
    splits = None if _is_unchanged(draft, scan) else ShardCutter(scan, draft).cut()
    draft = replace(draft, items=draft.items.without_ranks())  # The workers are about to need the memory.
    return Plan(scan, draft, left_out, splits, encoded.files | scan.survey_files)


def _is_unchanged(draft: Draft, scan: Scan) -> bool:
    if scan.parent is None or scan.parent.classes != draft.labels.classes or draft.corrected.changed:
        return False
    if scan.parent.duplicates.across_splits != draft.duplicates.across_splits:
        return False  # A new history must keep the copies that were not known as such out of scores.
    return len(scan.old) == len(draft.kept) and bool(draft.kept.all())
