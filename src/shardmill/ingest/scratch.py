"""An ingest's disposable files: what was learnt of the source, spooled bodies, and shards' plans."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from shardmill import __version__
from shardmill.config.resolve import cache_dir
from shardmill.execution.progress import log
from shardmill.records.checksums import key_of
from shardmill.schema.settings import Config
from shardmill.storage.folder import Folder
from shardmill.storage.local import explained
from shardmill.storage.locations import open_folder
from shardmill.storage.store import DatasetStore
from shardmill.storage.trimming import mark_used

READER_VERSION = f"{__version__}-18"
"""Part of every cached file's key. Raise it when a reader would find something else in the same bytes."""


def scratch_folder(config: Config, dataset: DatasetStore) -> Folder:
    """Where the workers keep their files: in the cache, or for a cluster in the store, which all of them see."""
    return dataset.folder.child("work") if config.ingest.cluster else local_scratch(config, dataset)


def local_scratch(config: Config, dataset: DatasetStore) -> Folder:
    """The dataset's folder in this machine's cache."""
    return open_folder(os.path.join(cache_dir(config), "scratch", key_of(dataset.folder.url())))


@contextlib.contextmanager
def scratch_lock(scratch: Folder, wait: bool = True) -> Iterator[None]:
    """One ingest of a dataset at a time on this machine. The kernel frees a dead process's lock at once."""
    lock = FileLock(f"{scratch.url()}.lock")
    with explained("write", scratch.url()), contextlib.suppress(Timeout):
        os.makedirs(os.path.dirname(scratch.url()), exist_ok=True)
        lock.acquire(blocking=False)
    if not lock.is_locked:
        if wait:
            log.info("Waiting for another ingest of this dataset to end.")
        lock.acquire(blocking=wait)
    try:
        if wait:  # Only `gc` does not wait, and its visit is no use.
            mark_used(Path(scratch.url()))
        yield
    finally:
        lock.release()


def tidy(scratch: Folder, keep: set[str]) -> None:
    """Delete all but the files that the next ingest can use."""
    scratch.delete([entry.path for entry in scratch.walk() if entry.path not in keep])


def clear_scratch(config: Config, dataset: DatasetStore) -> None:
    """Free the spools of ingests that never finished. Fingerprints and downloads stay; a running ingest is spared."""
    scratch = local_scratch(config, dataset)
    with contextlib.suppress(Timeout), scratch_lock(scratch, wait=False):
        paths = (entry.path for entry in scratch.walk())
        tidy(scratch, {p for p in paths if p.endswith((".json", ".items", ".labels")) or p.startswith("links/")})
