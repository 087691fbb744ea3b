"""A claim gives one process the right to write a run's folder, from its training to its evaluation.

Claims are numbered files in the run's folder, and only the highest counts. Taking a run is creating the next one, which
exactly one of several racers can do. It names its holder's lease, and is free once that is silent. The holder looks
for a higher claim before each write, so a process that was taken for dead and comes back writes nothing.
"""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

from shardmill.errors import DamageError, MissingError, ShardmillError, TrainingError
from shardmill.execution.progress import log
from shardmill.storage.folder import Bytes, Folder
from shardmill.storage.gc import CLAIM, SEAT
from shardmill.storage.leases import Lease, LeaseWatch, holder_lives, holding, is_current, own_lease
from shardmill.storage.manifest import Document
from shardmill.storage.store import DatasetStore

_POLL_SECONDS = 1.0

ClaimState = Literal["held", "offered", "released"]


class ClaimFile(Document):
    """A claim as the store keeps it. Its holder trains on so many `hosts`."""

    holder: Lease
    state: ClaimState = "held"
    hosts: int = 1


@dataclass(frozen=True)
class Claim:
    """The right to write one run. It can be passed to another process, such as the one that trains.

    A host that trains along with the holder has a copy with its `seat`, which gives no right to write.
    """

    dataset: DatasetStore
    run: str
    version: int
    number: int
    seat: int = 0

    @property
    def folder(self) -> Folder:
        """The run's folder."""
        return self.dataset.run_folder(self.run)

    @property
    def path(self) -> str:
        """The claim's own file in it."""
        return _path(self.number)

    def stands(self) -> bool:
        """Whether no other process has taken the run since, and it is not finished."""
        return _latest(self.folder) == self.number and not self.folder.stat("run.json")

    def check(self) -> None:
        """Raise an error unless the claim stands."""
        if self.seat or not self.stands():
            raise self._lost()

    def write(self, path: str, data: Bytes, durable: bool = True) -> None:
        """Write or replace a file that matters only while the run is under way."""
        self.check()
        self.folder.write(path, data, durable=durable)

    def publish(self, path: str, data: bytes) -> None:
        """Write one of the run's results. However long the write stalls, it replaces none that a later holder made."""
        self.check()
        if not self.folder.create(path, data):
            self.write(path, data)  # Since the claim stands, what is there was left by an earlier try.

    def finish(self, record: bytes) -> None:
        """Write run.json, after which no claim on the run stands."""
        self.check()
        if not self.folder.create("run.json", record):
            raise self._lost()

    def _lost(self) -> TrainingError:
        return TrainingError(
            f"Another process has taken over {self.run}, since this one gave no sign of life for a minute. "
            "This one stops, and writes nothing more."
        )


@dataclass(frozen=True)
class _Holder:
    """A claim of this process. Its open `lease` keeps it alive, and keeps `gc` away from its run and version."""

    claim: Claim
    record: ClaimFile
    lease: contextlib.ExitStack

    def mark(self, state: ClaimState) -> None:
        if self.claim.stands():
            record = self.record.model_copy(update={"state": state})
            self.claim.folder.write(self.claim.path, record.to_bytes(), durable=False)

    def release(self) -> None:
        with self.lease, contextlib.suppress(ShardmillError):  # If the store is away, the lease falls silent instead.
            self.mark("released")
            _clear_if_finished(self.claim.folder)


_held: dict[tuple[str, int], _Holder] = {}


Taking = Callable[[DatasetStore, str, int, tuple[ClaimState, ...]], Claim | None]


def claim_run(dataset: DatasetStore, name: str, version: int, taking: Taking | None = None) -> Claim:
    """Claim the first run of that name that is neither finished nor under way. `taking` stands in for `take`."""
    runs = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(filter(None, ((taking or take)(dataset, run, version, ("released",)) for run in runs)))


def offer(claim: Claim) -> None:
    """Let the flow on the training pool take the run. Until it does, the run stays this process's."""
    _held[_key(claim)].mark("offered")


def accept_run(dataset: DatasetStore, run: str, version: int, taking: Taking | None = None) -> Claim:
    """Claim a run that another flow has offered."""
    claim = (taking or take)(dataset, run, version, ("released", "offered"))
    if claim is None:
        raise TrainingError(f"{run} is already finished, or another process is training it.")
    return claim


@contextlib.contextmanager
def kept_to_the_end(claim: Claim) -> Iterator[Claim]:
    """The claim, for a run's last step, after which it is released. It is taken again if an earlier try released it."""
    if _key(claim) not in _held and claim.stands():
        claim = _create(claim.dataset, claim.run, claim.version, claim.number + 1) or claim
    try:
        yield claim
    finally:
        release(claim)


def release(claim: Claim) -> None:
    """Give up a claim of this process, so that the next try can take the run at once."""
    if holder := _held.pop(_key(claim), None):
        holder.release()


def shared_claim(dataset: DatasetStore, run: str, version: int, hosts: int) -> Claim | None:
    """Another process's claim on a run, if that is to train on so many hosts."""
    claim = Claim(dataset, run, version, _latest(dataset.run_folder(run)))
    record = _read(claim.folder, claim.path)
    return claim if record and (record.state, record.hosts) == ("held", hosts) and claim.stands() else None


def wait_for_holder(claim: Claim) -> None:
    """Wait until another process has finished the run, or has given it up."""
    while not claim.folder.stat("run.json") and _is_held(
        replace(claim, number=_latest(claim.folder)), ("released",), quiet=True
    ):
        time.sleep(_POLL_SECONDS / 2)


def take(dataset: DatasetStore, run: str, version: int, free: tuple[ClaimState, ...], hosts: int = 1) -> Claim | None:
    """Claim a run, unless it is finished, or a living process has it in a state that is not `free`."""
    folder = dataset.run_folder(run)
    if folder.stat("run.json"):
        return None
    latest = _latest(folder)
    if latest and _is_held(Claim(dataset, run, version, latest), free):
        return None
    return _create(dataset, run, version, latest + 1, hosts)


def _create(dataset: DatasetStore, run: str, version: int, number: int, hosts: int = 1) -> Claim | None:
    claim = Claim(dataset, run, version, number)
    record = ClaimFile(holder=own_lease("read", version, run), hosts=hosts)
    with contextlib.ExitStack() as lease:
        lease.enter_context(holding(dataset, record.holder, watched=True))  # First, or the claim would look abandoned.
        if not claim.folder.create(claim.path, record.to_bytes()):
            return None
        if not claim.stands():  # It was finished a moment ago.
            _clear_if_finished(claim.folder)
            return None
        _held[_key(claim)] = _Holder(claim, record, lease.pop_all())
    return claim


def _is_held(claim: Claim, free: tuple[ClaimState, ...], quiet: bool = False) -> bool:
    """Whether a living process has the claim, in a state that is not `free`.

    A process on this machine can be looked up. One elsewhere is watched, until it beats or has long been silent.
    """
    record = _read(claim.folder, claim.path)
    if record is None or record.state in free or not is_current(claim.dataset, record.holder):
        return False
    if holder_lives(record.holder):
        return True
    if not quiet:
        log.info("Another machine has claimed this run. Waiting up to a minute to see whether it is still at work.")
    watch = LeaseWatch(claim.dataset, record.holder)
    watch.look()
    while not (watch.has_beaten or watch.is_silent):
        time.sleep(_POLL_SECONDS)
        if (now := _read(claim.folder, claim.path)) is None or now.state in free:
            return False
        watch.look()
    return watch.has_beaten


def _read(folder: Folder, path: str) -> ClaimFile | None:
    with contextlib.suppress(MissingError, DamageError):  # A new state is not synced, so a power cut can garble one.
        return ClaimFile.from_bytes(folder.read(path), folder.url(path))
    return None


def _key(claim: Claim) -> tuple[str, int]:
    return claim.folder.url(), claim.number


def _path(number: int) -> str:
    return f"claims/{number:06d}.json"


def _numbers(folder: Folder) -> list[int]:
    return [int(name.removesuffix(".json")) for name in folder.names("claims") if CLAIM.fullmatch(f"claims/{name}")]


def _latest(folder: Folder) -> int:
    return max(_numbers(folder), default=0)


def _clear_if_finished(folder: Folder) -> None:
    if folder.stat("run.json"):
        seats = filter(SEAT.fullmatch, (f"hosts/{name}" for name in folder.names("hosts")))
        folder.delete([*map(_path, _numbers(folder)), *seats])
