"""Why the files that `gc` leaves are kept."""

from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass

from shardmill.storage.folder import FileEntry
from shardmill.storage.leases import LEASE_PATH, Lease
from shardmill.storage.manifest import Manifest
from shardmill.storage.runs import Run
from shardmill.storage.store import AMENDMENT, remainder_path, version_path

_BY_FOLDER = {
    "features": "stored features",
    "fingerprints": "the source's fingerprints",
    "audits": "audits",
    "watch": "the daily summaries of the model in use",
    "searches": "the trials of `tune`",
    AMENDMENT: "the recipe",
    "promotions": "the list of promotions",
}


@dataclass(frozen=True)
class Kept:
    """The bytes that one reason keeps."""

    reason: str
    bytes: int


def kept_for(
    entries: Iterable[FileEntry],
    manifests: Sequence[Manifest],
    runs: Sequence[Run],
    promoted: str | None,
    leases: Sequence[Lease],
) -> tuple[Kept, ...]:
    """The files that stay, given the versions and finished runs that do. Each counts for its strongest reason."""
    trained_on = {run.version for run in runs}
    promoted_version = next((run.version for run in runs if run.run == promoted), None)
    in_use = "what a running process uses"
    by_strength: list[tuple[str, Container[int | None]]] = [
        ("the latest version, {}", {manifest.version for manifest in manifests[-1:]}),
        ("version {}, on which the model in use was trained", {promoted_version}),
        (in_use, {lease.version for lease in leases}),
        ("earlier versions on which kept runs were trained", trained_on),
        ("other earlier versions (see --keep)", {manifest.version for manifest in manifests}),
    ]
    reasons: dict[str, str] = {}
    for reason, versions in reversed(by_strength):
        for manifest in (manifest for manifest in manifests if manifest.version in versions):
            paths = [version_path(manifest.version), remainder_path(manifest.version), *manifest.paths]
            reasons |= dict.fromkeys(paths, reason.format(manifest.version))
    run_reasons: dict[str | None, str] = {run.run: "other runs (see --keep)" for run in runs}
    run_reasons |= {lease.run: in_use for lease in leases} | {promoted: f"the model in use, {promoted}"}

    def reason_of(path: str) -> str:
        top, inner = [*path.split("/"), ""][:2]
        if top == "runs":
            return run_reasons.get(inner, "unfinished runs, which can go on")
        return reasons.get(path) or _BY_FOLDER.get(top, "other files")

    sizes: Counter[str] = Counter()
    for entry in entries:
        if not LEASE_PATH.fullmatch(entry.path):
            sizes[reason_of(entry.path)] += entry.size
    return tuple(Kept(reason, size) for reason, size in sizes.most_common())
