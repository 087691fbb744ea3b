"""A lease is a process's one sign of life in the store: a small file, which it rewrites from time to time.

    leases/ID.json  <-- gc         keeps the version and the run that it names
                    <-- a claim    is free once its holder's lease is silent      Claims and seats are written only
                    <-- a seat     is lost once its host's lease is silent        when their state changes.

Each side writes its lease first and looks for the other's second, so at least one sees the other: `gc` leaves a
dataset alone while it is being ingested, and workers wait while `gc` is at work. Nothing waits long for a dead process.
"""

import contextlib
import importlib
import os
import re
import socket
import threading
import time
from collections.abc import Iterator
from typing import Any, Literal

from shardmill.errors import DamageError, MissingError, ShardmillError
from shardmill.storage.manifest import Document
from shardmill.storage.store import DatasetStore

LEASE_PATH = re.compile(r"leases/[0-9a-f]{16}\.json")
SILENCE_SECONDS = 60.0
"""After so long without a beat, a process that another one watches is taken for dead."""
_EXPIRY_SECONDS = {"ingest": 900, "read": 900, "gc": 120}
"""The same for one look at a lease's age, which allows for two machines' clocks to differ."""
_BEATS_MISSED = 6  # In either of those times.

Purpose = Literal["ingest", "read", "gc"]


class Lease(Document):
    """A process's word that it is at work on a dataset, and which version and run it needs."""

    purpose: Purpose
    machine: str
    pid: int
    started: float
    version: int | None = None
    run: str | None = None
    id: str = ""
    beat: int = 0

    @property
    def path(self) -> str:
        """Its file in the dataset's folder."""
        return f"leases/{self.id}.json"


def _machine() -> str:
    """The name of the space in which a process id means something: containers may share a host name."""
    with contextlib.suppress(OSError):
        return f"{socket.gethostname()} {os.readlink('/proc/self/ns/pid')}"
    return socket.gethostname()


def _psutil() -> Any:
    """A machine that only reads may lack it. The beats of its leases then tell that they live."""
    with contextlib.suppress(ImportError):
        return importlib.import_module("psutil")
    return None


def own_lease(purpose: Purpose, version: int | None = None, run: str | None = None) -> Lease:
    """A new lease that names this process. `holding` puts it in the store."""
    psutil = _psutil()
    return Lease(
        purpose=purpose,
        machine=_machine(),
        pid=os.getpid(),
        started=psutil.Process().create_time() if psutil else 0,
        version=version,
        run=run,
        id=os.urandom(8).hex(),
    )


def holder_lives(lease: Lease) -> bool | None:
    """Whether the process that a lease names still runs. None if only its beats can tell, as on another machine."""
    if (psutil := _psutil()) is None or lease.machine != _machine():
        return None
    try:
        process = psutil.Process(lease.pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return False
        # Another start may be another process's, or the same one's after the clock was set.
        return True if abs(process.create_time() - lease.started) < 5 else None
    except psutil.NoSuchProcess:
        return False


class LeaseWatch:
    """A watch on another process's lease. No clocks are compared: it is silent once no beat is seen for long."""

    def __init__(self, dataset: DatasetStore, lease: Lease | None) -> None:
        self._folder, self.lease = dataset.folder, lease
        self._seen: bytes | None = None
        self._changed = time.monotonic()
        self.has_beaten = False

    def look(self) -> None:
        """Read the lease again, if it is known."""
        with contextlib.suppress(MissingError):
            if self.lease and (now := self._folder.read(self.lease.path)) != self._seen:
                self.has_beaten = self._seen is not None
                self._seen, self._changed = now, time.monotonic()

    @property
    def is_silent(self) -> bool:
        """Whether its holder is to be taken for dead."""
        return time.monotonic() - self._changed > SILENCE_SECONDS


def is_current(dataset: DatasetStore, lease: Lease) -> bool:
    """Whether a lease is in the store, and has not expired."""
    entry = dataset.folder.stat(lease.path)
    return entry is not None and _alive(lease, entry.modified)


def _alive(lease: Lease, written: float) -> bool:
    lives = holder_lives(lease)
    return time.time() - written < _EXPIRY_SECONDS[lease.purpose] if lives is None else lives


def live_leases(dataset: DatasetStore) -> dict[str, Lease]:
    """The leases whose processes are, as far as can be told, still running, by their paths."""
    found = {}
    for entry in dataset.folder.walk("leases"):
        with contextlib.suppress(DamageError):  # Beats are not synced, so a power cut can garble one.
            lease = dataset.load(Lease, entry.path) if LEASE_PATH.fullmatch(entry.path) else None
            if lease and _alive(lease, entry.modified):
                found[entry.path] = lease
    return found


@contextlib.contextmanager
def holding(dataset: DatasetStore, lease: Lease, watched: bool = False) -> Iterator[None]:
    """Hold a lease within this block, which begins once no `gc` is at work. A `LeaseWatch` needs it `watched`."""
    pause = (SILENCE_SECONDS if watched else _EXPIRY_SECONDS[lease.purpose]) / _BEATS_MISSED
    done = threading.Event()

    def beat() -> None:
        count = 0
        while not done.wait(pause):
            count += 1
            with contextlib.suppress(ShardmillError):
                dataset.folder.refresh(lease.path, lease.model_copy(update={"beat": count}).to_bytes())

    heart = threading.Thread(target=beat, name="shardmill-lease", daemon=True)
    dataset.folder.write(lease.path, lease.to_bytes())
    heart.start()
    try:
        while lease.purpose != "gc" and any(other.purpose == "gc" for other in live_leases(dataset).values()):
            time.sleep(0.2)
        yield
    finally:
        done.set()
        heart.join()  # A beat that is under way would bring the file back.
        with contextlib.suppress(ShardmillError):  # If the store is away, the lease falls silent instead.
            dataset.folder.discard(lease.path)


@contextlib.contextmanager
def leased(
    dataset: DatasetStore, purpose: Purpose, version: int | None = None, run: str | None = None
) -> Iterator[None]:
    """Hold a new lease within this block."""
    with holding(dataset, own_lease(purpose, version, run)):
        yield
