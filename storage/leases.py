"""Leases tell `gc` what is in use, and never make an ingest or a run wait for a dead process.

Each side writes its lease first and looks for the other's second, so at least one sees the other:
`gc` leaves a dataset alone while it is being ingested, and workers wait while `gc` is at work.
"""

import contextlib
import os
import re
import socket
import threading
import time
from collections.abc import Iterator
from typing import Literal

from shardmill.errors import DamageError, ShardmillError
from shardmill.storage.manifest import Document
from shardmill.storage.store import DatasetStore

LEASE_PATH = re.compile(r"leases/[0-9a-f]{16}\.json")
_HEARTBEAT_SECONDS = 30
_EXPIRY_SECONDS = {"ingest": 900, "read": 900, "gc": 120}

Purpose = Literal["ingest", "read", "gc"]


class Lease(Document):
    """A process's word that it is at work on a dataset, and which version and run it needs."""

    purpose: Purpose
    machine: str
    pid: int
    started: float
    version: int | None = None
    run: str | None = None


def _machine() -> str:
    """Names the space in which a process id means something: containers may share a host name."""
    with contextlib.suppress(OSError):
        return f"{socket.gethostname()} {os.readlink('/proc/self/ns/pid')}"
    return socket.gethostname()


def own_lease(purpose: Purpose, version: int | None = None, run: str | None = None) -> Lease:
    """A lease that names this process."""
    import psutil  # A reader does without it.

    started = psutil.Process().create_time()
    return Lease(purpose=purpose, machine=_machine(), pid=os.getpid(), started=started, version=version, run=run)


def holder_lives(lease: Lease) -> bool | None:
    """Whether the process that a lease names still runs. None if it is on another machine."""
    if lease.machine != _machine():
        return None
    import psutil

    try:
        process = psutil.Process(lease.pid)
        return process.status() != psutil.STATUS_ZOMBIE and abs(process.create_time() - lease.started) < 5
    except psutil.NoSuchProcess:
        return False


def _alive(lease: Lease, written: float) -> bool:
    lives = holder_lives(lease)
    return time.time() - written < _EXPIRY_SECONDS[lease.purpose] if lives is None else lives


def live_leases(dataset: DatasetStore) -> dict[str, Lease]:
    """The leases whose processes are, as far as can be told, still running, by their paths."""
    found = {}
    for entry in dataset.folder.walk("leases"):
        with contextlib.suppress(DamageError):  # Leases are not synced, so a power cut can garble one.
            lease = dataset.load(Lease, entry.path) if LEASE_PATH.fullmatch(entry.path) else None
            if lease and _alive(lease, entry.modified):
                found[entry.path] = lease
    return found


@contextlib.contextmanager
def leased(
    dataset: DatasetStore, purpose: Purpose, version: int | None = None, run: str | None = None
) -> Iterator[None]:
    """Hold a lease within this block, which begins once no `gc` is at work."""
    lease = own_lease(purpose, version, run)
    path = f"leases/{os.urandom(8).hex()}.json"
    done = threading.Event()

    def beat() -> None:
        while not done.wait(_HEARTBEAT_SECONDS):
            with contextlib.suppress(ShardmillError):
                dataset.folder.write(path, lease.to_bytes(), durable=False)

    dataset.folder.write(path, lease.to_bytes())
    threading.Thread(target=beat, name="shardmill-lease", daemon=True).start()
    try:
        while purpose != "gc" and any(other.purpose == "gc" for other in live_leases(dataset).values()):
            time.sleep(0.2)
        yield
    finally:
        done.set()
        with contextlib.suppress(ShardmillError):
            dataset.folder.delete([path])
