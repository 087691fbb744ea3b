"""Free what no kept version or run needs. Only files with names that Shardmill gives are ever deleted."""

import contextlib
import errno
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from shardmill.errors import StoreError
from shardmill.storage.fingerprints import load_fingerprints
from shardmill.storage.folder import FileEntry
from shardmill.storage.kept import Kept, kept_for
from shardmill.storage.leases import LEASE_PATH, Lease, leased, live_leases
from shardmill.storage.local import TEMPORARY
from shardmill.storage.manifest import Amendment, Manifest
from shardmill.storage.runs import RUN_ID
from shardmill.storage.store import AMENDMENT, STOP, DatasetStore, remainder_path, version_path

_OURS = re.compile(
    r"(versions|remainders)/\d{6,}\.json"
    r"|shards/[0-9a-f]{32}\.(tfrecord|parquet|blocks)"
    r"|fingerprints/(index\.json|[0-9a-f]{32}\.bin)"
    r"|history/[0-9a-f]{32}\.parquet"
    r"|reports/[0-9a-f]{32}\.(html|csv)"
    r"|work/(units|scans|plans|surveys|links)/[0-9a-f]{32}(-\d+)?\.(json|items|spool|labels|bin)"
)
_OURS_IN_A_RUN = re.compile(
    r"(run|config|metrics|verdict|pending-verdict|sections|code|review)\.json|model\.keras|report\.html|reference\.npz"
    r"|evaluations/[\d-]{10}-[0-9a-f]{8}\.html"
    r"|tensorboard/(train|validation)/events\.out\.tfevents\.[\w.-]+"
    r"|saved_model/(saved_model\.pb|fingerprint\.pb|assets\.extra/shardmill\.json|variables/variables\.(index|data-\d+-of-\d+))"
)
# An audit's CSV is never freed, since the user may have edited it where it lies.
_AUDIT_PAGE = re.compile(r"audits/(?P<version>\d{6,})-[0-9a-f]{32}\.html")
_TRIAL = re.compile(r"searches/(?P<version>\d{6,})-[0-9a-f]{16}-[0-9a-f]{8}/\d{6,}\.json")
CHECKPOINT = re.compile(r"checkpoints/\d{12}-[0-9a-f]{32}\.npz")
FEATURES = re.compile(r"features/(?P<key>[0-9a-f]{32})/(?P<shard>[0-9a-f]{32})-\d{6,}\.bin")
CLAIM = re.compile(r"claims/\d{6,}\.json")
SEAT = re.compile(r"hosts/\d{6,}-\d{3}\.json")


@dataclass(frozen=True)
class Sweep:
    """What `gc` frees of one dataset. It frees nothing of one that is `busy` with an ingest.

    `kept` says what keeps the rest. After an erasure, `left` says what of the past is still there.
    """

    dataset: str
    versions: tuple[int, ...] = ()
    runs: tuple[str, ...] = ()
    files: int = 0
    bytes: int = 0
    busy: bool = False
    kept: tuple[Kept, ...] = ()
    left: tuple[str, ...] = ()


@dataclass(frozen=True)
class Spared:
    """What an erasure leaves: the `latest` version, some finished runs, and the remainders of their other versions."""

    latest: int
    runs: frozenset[str]
    remainders: tuple[Manifest, ...] = ()


Spare = Callable[[DatasetStore, bool], Spared]
"""Finds that for a dataset, or refuses the erasure. It then writes the remainders, unless it is a dry run."""


def collect(dataset: DatasetStore, keep: int | None, dry_run: bool, erase: Spare | None = None) -> Sweep:
    """Keep the latest `keep` versions and runs (all, for None), the promoted run, one that waits, and what they need.

    With `erase`, keep only what that spares.
    """
    if dry_run:
        return _sweep(dataset, keep, erase)[0]
    with contextlib.ExitStack() as held:
        if _took_lease(dataset, held):
            return _free(dataset, *_sweep(dataset, keep, erase, dry_run=False))
        # The disk is full. While that lasts, no other process can write its lease either, and so none begins.
        planned, doomed = _sweep(dataset, keep, erase, dry_run=False)
        for count, entry in enumerate(doomed, start=1):
            dataset.folder.delete([entry.path])
            if _took_lease(dataset, held):
                rest = _free(dataset, *_sweep(dataset, keep, erase, dry_run=False))
                freed = sum(entry.size for entry in doomed[:count]) + rest.bytes
                return replace(planned, files=count + rest.files, bytes=freed, busy=rest.busy, kept=rest.kept)
        return planned


def _took_lease(dataset: DatasetStore, held: contextlib.ExitStack) -> bool:
    """Take the lease of `gc`. False if the disk has no room for it."""
    try:
        held.enter_context(leased(dataset, "gc"))
    except StoreError as error:
        if getattr(error.__cause__, "errno", None) not in (errno.ENOSPC, errno.EDQUOT):
            raise
        return False
    return True


def _free(dataset: DatasetStore, sweep: Sweep, doomed: list[FileEntry]) -> Sweep:
    for _, entries in groupby(doomed, key=_turn):
        dataset.folder.delete(entry.path for entry in entries)
    return sweep


def _turn(entry: FileEntry) -> int:
    """A file's turn to go. Commit files are first, so a kill never leaves a version or a run with parts missing."""
    return 0 if entry.path.endswith("/run.json") else 1 if entry.path.startswith(("versions/", "remainders/")) else 2


def _sweep(
    dataset: DatasetStore, keep: int | None, erase: Spare | None, dry_run: bool = True
) -> tuple[Sweep, list[FileEntry]]:
    if erase:
        _refuse_if_in_use(dataset, live_leases(dataset))
    spared = erase(dataset, dry_run) if erase else None
    entries = list(dataset.folder.walk())
    leases = live_leases(dataset)
    if erase:
        _refuse_if_in_use(dataset, leases)  # Again, since finding what is spared takes a while.
    if any(lease.purpose == "ingest" for lease in leases.values()):
        return Sweep(dataset.name, busy=True), []

    versions, runs = dataset.versions(), dataset.runs()
    finished = [run.run for run in runs]
    if spared:
        kept_runs, kept_versions, remainders = set(spared.runs), {spared.latest}, list(spared.remainders)
    else:
        kept_runs = _kept_runs(dataset, finished, versions, list(leases.values()), keep)
        named = [*(lease.version for lease in leases.values()), *map(_version_of, kept_runs)]
        kept_versions = {*(versions[-keep:] if keep else versions), *filter(None, named)}
        seen = kept_versions.union(*(run.versions_seen for run in runs if run.run in kept_runs))
        left = seen.intersection(dataset.remainders()).difference(versions)
        remainders = list(map(dataset.manifest_or_remainder, sorted(left)))
    fingerprints = None if erase else load_fingerprints(dataset)  # They may name items that have gone.
    needed = set(leases) | (fingerprints.paths if fingerprints else set())
    manifests = [dataset.manifest(version) for version in versions if version in kept_versions]
    for manifest in manifests:
        needed |= {version_path(manifest.version), *manifest.paths}
    for manifest in remainders:
        needed |= {remainder_path(manifest.version), *manifest.paths}
    if erase and (amendment := dataset.load(Amendment, AMENDMENT)) and amendment.version in kept_versions:
        needed.add(AMENDMENT)
    in_use = {lease.run for lease in leases.values() if lease.purpose == "read"}
    # Only a finished run says which features it needs.
    keeps_every_key = not keep or not (kept_runs | in_use).issubset(finished)
    kept_keys = {run.features for run in runs if run.run in kept_runs}

    def unneeded(entry: FileEntry) -> bool:
        path, (top, run, inner) = entry.path, [*entry.path.split("/", 2), "", ""][:3]
        temporary = bool(TEMPORARY.fullmatch(path.rpartition("/")[2]))
        if top == "runs" and RUN_ID.fullmatch(run):
            if run in in_use:
                return False
            if CHECKPOINT.fullmatch(inner) or CLAIM.fullmatch(inner) or SEAT.fullmatch(inner):
                return run in finished or run not in kept_runs
            return temporary or (run not in kept_runs and bool(_OURS_IN_A_RUN.fullmatch(inner)))
        if chunk := FEATURES.fullmatch(path):
            return f"shards/{chunk['shard']}.tfrecord" not in needed or not (
                keeps_every_key or chunk["key"] in kept_keys
            )
        if of_a_version := _AUDIT_PAGE.fullmatch(path) or _TRIAL.fullmatch(path):
            return int(of_a_version["version"]) not in kept_versions
        if temporary and top in ("features", "audits", "searches"):
            return not in_use
        if temporary:  # Those of leases and promotions may belong to a process that holds no lease.
            return top in ("shards", "versions", "remainders", "reports", "history", "work", "fingerprints")
        return path not in needed and bool(_OURS.fullmatch(path) or LEASE_PATH.fullmatch(path))

    def of_the_past(entry: FileEntry) -> bool:
        """What only an erasure frees: audits and a freed version's recipe, and all that lies with a run that goes."""
        if entry.path == AMENDMENT or TEMPORARY.fullmatch(entry.path):
            return entry.path not in needed
        top, inner = [*entry.path.split("/"), ""][:2]
        return top == "audits" or (top == "runs" and bool(RUN_ID.fullmatch(inner)) and inner not in kept_runs)

    doomed = sorted((entry for entry in entries if unneeded(entry) or (erase and of_the_past(entry))), key=_turn)
    staying = set(entries).difference(doomed)
    strangers = sorted(entry.path for entry in staying if entry.path not in needed) if erase else []
    sweep = Sweep(
        dataset.name,
        versions=tuple(version for version in versions if version not in kept_versions),
        runs=tuple(run for run in finished if run not in kept_runs),
        files=len(doomed),
        bytes=sum(entry.size for entry in doomed),
        kept=kept_for(
            staying,
            [*remainders, *manifests],
            [run for run in runs if run.run in kept_runs],
            dataset.promoted(),
            [*leases.values()],
        ),
        left=tuple(
            f"{dataset.folder.url(path)} is not Shardmill's to delete."
            for path in strangers
            if not path.startswith(("runs/", "promotions/", "features/", "searches/", "events/", "watch/", STOP))
        ),
    )
    return sweep, doomed


def _refuse_if_in_use(dataset: DatasetStore, leases: dict[str, Lease]) -> None:
    if holder := next((lease for lease in leases.values() if lease.purpose != "gc"), None):
        raise StoreError(
            f"{dataset.name} is in use, by process {holder.pid} on {holder.machine.split()[0]}, so nothing is erased. "
            "Try again once its runs have ended, and no server or program has it open."
        )


def _kept_runs(
    dataset: DatasetStore, finished: list[str], versions: list[int], leases: list[Lease], keep: int | None
) -> set[str]:
    kept_versions = versions[-keep:] if keep else versions
    resumable = [run for run in dataset.run_ids() if run not in finished and _version_of(run) in kept_versions]
    named = [dataset.promoted(), *(lease.run for lease in leases)]
    return {
        *(finished[-keep:] if keep else finished),
        *resumable,
        *filter(None, named),
        *first_waits(dataset, finished),
    }


def first_waits(dataset: DatasetStore, finished: list[str]) -> Iterator[str]:
    """The runs with which a wait for a person began. Without them, later records would drown out the doubted ones."""
    in_use, is_waiting = _version_of(dataset.promoted() or "") or 0, False
    later = sorted((version, run) for run in finished if (version := _version_of(run) or 0) > in_use)
    for verdict in filter(None, (dataset.verdict(run) for _, run in later)):
        if verdict.waits and not is_waiting:
            yield verdict.run
        is_waiting = verdict.waits or (is_waiting and not verdict.accepted)


def _version_of(run: str) -> int | None:
    parsed = RUN_ID.fullmatch(run)
    return int(parsed["version"]) if parsed else None
