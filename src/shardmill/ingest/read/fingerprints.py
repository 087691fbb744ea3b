"""Copy the scratch files that say what was read to the store, and back to a machine that lacks them."""

import contextlib
import re
from collections.abc import Collection

from shardmill.errors import MissingError
from shardmill.records.checksums import checksum
from shardmill.storage.fingerprints import COPY, INDEX, Findings, Fingerprints, copy_path, load_fingerprints
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest
from shardmill.storage.store import DatasetStore

_FINGERPRINT = re.compile(r"(scans|surveys|links)/[0-9a-f]{32}(-\d+)?\.(json|items|labels)")
"""The scratch files that say what was read. None holds an item's body."""


def restore_fingerprints(dataset: DatasetStore, scratch: Folder) -> None:
    """Add the store's to this machine's own. Another machine may have ingested since."""
    stored = load_fingerprints(dataset)
    if stored is None:
        return

    def restore(path: str) -> None:
        with contextlib.suppress(MissingError):
            data = dataset.folder.read(copy_path(stored.files[path]))
            if checksum(data) == stored.files[path]:
                scratch.write(path, data, durable=False)

    present = {entry.path for top in ("scans", "surveys", "links") for entry in scratch.walk(top)}
    wanted = (path for path in stored.files if _FINGERPRINT.fullmatch(path) and path not in present)
    list(dataset.folder.fetch_each(restore, wanted))


def store_fingerprints(
    dataset: DatasetStore, scratch: Folder, paths: Collection[str], manifest: Manifest, whole: str | None, around: bool
) -> None:
    """Make the store's those of the ingest that gave `manifest`. Only the files that it lacks are sent."""
    folder = dataset.folder
    present = {entry.path: entry.size for entry in folder.walk("fingerprints")}

    def copy(path: str) -> str | None:
        with contextlib.suppress(MissingError):
            data = scratch.read(path)
            if present.get(copy_path(name := checksum(data))) != len(data):
                folder.write(copy_path(name), data, durable=False)
            return name
        return None

    wanted = sorted(filter(_FINGERPRINT.fullmatch, paths))
    files = {path: name for path, name in zip(wanted, folder.fetch_each(copy, wanted), strict=True) if name}
    findings = Findings(**{name: getattr(manifest, name) for name in Findings.model_fields})
    fingerprints = Fingerprints(files=files, whole=whole, around=around, findings=findings)
    if fingerprints != load_fingerprints(dataset):
        folder.write(INDEX, fingerprints.to_bytes(), durable=False)
    folder.delete(filter(COPY.fullmatch, present.keys() - fingerprints.paths))
