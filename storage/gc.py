"""Free what no kept version or run needs. Only files with names that Shardmill gives are ever deleted."""

import re
from dataclasses import dataclass

from shardmill.storage.fingerprints import load_fingerprints
from shardmill.storage.folder import Entry
from shardmill.storage.leases import LEASE_PATH, Lease, leased, live_leases
from shardmill.storage.local import TEMPORARY
from shardmill.storage.runs import RUN_ID
from shardmill.storage.store import DatasetStore, version_path

_OURS = re.compile(
    r"versions/\d{6,}\.json"
    r"|shards/[0-9a-f]{32}\.(tfrecord|parquet|blocks)"
    r"|fingerprints/(index\.json|[0-9a-f]{32}\.bin)"
    r"|history/[0-9a-f]{32}\.parquet"
    r"|reports/[0-9a-f]{32}\.(html|csv)"
    r"|work/(units|scans|plans|surveys|links)/[0-9a-f]{32}(-\d+)?\.(json|items|spool|labels|bin)"
)
_OURS_IN_A_RUN = re.compile(
    r"(run|config|metrics|verdict|sections|code)\.json|model\.keras|report\.html"
    r"|tensorboard/(train|validation)/events\.out\.tfevents\.[\w.-]+"
    r"|saved_model/(saved_model\.pb|fingerprint\.pb|variables/variables\.(index|data-\d+-of-\d+))"
)
# An audit's CSV is never freed, since the user may have edited it where it lies.
_AUDIT_PAGE = re.compile(r"audits/(?P<version>\d{6,})-[0-9a-f]{32}\.html")
CHECKPOINT = re.compile(r"checkpoints/\d{12}-[0-9a-f]{32}\.npz")
FEATURES = re.compile(r"features/(?P<key>[0-9a-f]{32})/(?P<shard>[0-9a-f]{32})-\d{6,}\.bin")
CLAIM = re.compile(r"claims/\d{6,}\.json")
SEAT = re.compile(r"hosts/\d{6,}-\d{3}\.json")


@dataclass(frozen=True)
class Sweep:
    """What `gc` frees of one dataset. It frees nothing of one that is `busy` with an ingest."""

    dataset: str
    versions: tuple[int, ...] = ()
    runs: tuple[str, ...] = ()
    files: int = 0
    bytes: int = 0
    busy: bool = False


def collect(dataset: DatasetStore, keep: int | None, dry_run: bool) -> Sweep:
    """Keep the latest `keep` versions and runs (all, for None), the promoted run, and what those need."""
    if dry_run:
        return _sweep(dataset, keep)[0]
    with leased(dataset, "gc"):
        sweep, doomed = _sweep(dataset, keep)
        # Commit files go first, so that a kill never leaves a version or a run with parts missing.
        commits = {path for path in doomed if path.startswith("versions/") or path.endswith("/run.json")}
        dataset.folder.delete(path for path in commits if path.startswith("runs/"))
        dataset.folder.delete(path for path in commits if path.startswith("versions/"))
        dataset.folder.delete(path for path in doomed if path not in commits)
    return sweep


def _sweep(dataset: DatasetStore, keep: int | None) -> tuple[Sweep, list[str]]:
    entries = list(dataset.folder.walk())
    leases = live_leases(dataset)
    if any(lease.purpose == "ingest" for lease in leases.values()):
        return Sweep(dataset.name, busy=True), []

    versions, runs = dataset.versions(), dataset.runs()
    finished = [run.run for run in runs]
    kept_runs = _kept_runs(dataset, finished, versions, list(leases.values()), keep)
    kept_versions = set(versions[-keep:] if keep else versions) | {lease.version for lease in leases.values()}
    kept_versions |= {_version_of(run) for run in kept_runs}
    fingerprints = load_fingerprints(dataset)
    needed = set(leases) | (fingerprints.paths if fingerprints else set())
    for manifest in (dataset.manifest(version) for version in versions if version in kept_versions):
        needed |= {version_path(manifest.version), *manifest.paths}
    in_use = {lease.run for lease in leases.values()}
    reading = any(lease.purpose == "read" for lease in leases.values())
    # Only a finished run says which features it needs.
    keeps_every_key = not keep or reading or not kept_runs.issubset(finished)
    kept_keys = {run.features for run in runs if run.run in kept_runs}

    def unneeded(entry: Entry) -> bool:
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
        if page := _AUDIT_PAGE.fullmatch(path):
            return int(page["version"]) not in kept_versions
        if temporary and top in ("features", "audits"):
            return not reading
        if temporary:  # Those of leases and promotions may belong to a process that holds no lease.
            return top in ("shards", "versions", "reports", "history", "work", "fingerprints")
        return path not in needed and bool(_OURS.fullmatch(path) or LEASE_PATH.fullmatch(path))

    doomed = list(filter(unneeded, entries))
    sweep = Sweep(
        dataset.name,
        versions=tuple(version for version in versions if version not in kept_versions),
        runs=tuple(run for run in finished if run not in kept_runs),
        files=len(doomed),
        bytes=sum(entry.size for entry in doomed),
    )
    return sweep, [entry.path for entry in doomed]


def _kept_runs(
    dataset: DatasetStore, finished: list[str], versions: list[int], leases: list[Lease], keep: int | None
) -> set[str]:
    kept_versions = versions[-keep:] if keep else versions
    resumable = [run for run in dataset.run_ids() if run not in finished and _version_of(run) in kept_versions]
    named = [dataset.promoted(), *(lease.run for lease in leases)]
    return {*(finished[-keep:] if keep else finished), *resumable, *filter(None, named)}


def _version_of(run: str) -> int | None:
    parsed = RUN_ID.fullmatch(run)
    return int(parsed["version"]) if parsed else None
