"""Hosts find each other through the store, and watch each other there. No TensorFlow.

Whichever claims the run leads. The others each create one of the claim's numbered *seats*, with their address. Once all
are taken, the leader puts the list of addresses in its own, and each host tries them all. A seat names its host's
lease; the leader watches all the others', and they watch the leader's. A collective would wait for a dead host for
ever, so whoever sees a loss ends its own training process.
"""

import contextlib
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, Literal

from pydantic import Field

from shardmill.errors import (
    ConfigError,
    DamageError,
    HostLostError,
    MissingError,
    ShardmillError,
    TrainingError,
    TransientError,
)
from shardmill.execution.progress import log
from shardmill.storage.leases import Lease, LeaseWatch, holder_lives, holding, own_lease
from shardmill.storage.manifest import Document
from shardmill.storage.store import DatasetStore
from shardmill.training.files.claims import Claim, ClaimState, shared_claim, take
from shardmill.training.hosts.addresses import Hosts, check_addresses, listening, probe

_POLL_SECONDS = 1.0
_GATHERING_SECONDS = 900  # A work pool may have to start machines first.


class Seat(Document):
    """A host, as the store keeps it. Only the leader's has all the `addresses`, and the run to `warm_start` from.

    One that has `failed` would fail again, unlike one whose work `broke off`.
    """

    holder: Lease
    machine: str = Field(default_factory=socket.gethostname)
    state: Literal["at work", "done", "broke off", "failed"] = "at work"
    failure: str | None = None
    address: str | None = None
    addresses: tuple[str, ...] = ()
    reaches_all: bool = False
    warm_start: str | None = None


def lead_or_join(
    dataset: DatasetStore, run: str, version: int, free: tuple[ClaimState, ...], hosts: int
) -> Claim | None:
    """A claim on the run, or a seat in another's, unless it is finished, or under way without this host."""
    while True:
        if claim := take(dataset, run, version, free, hosts):
            return claim
        if hosts == 1 or (claim := shared_claim(dataset, run, version, hosts)) is None:
            return None
        record = Seat(holder=own_lease("read", version, run)).to_bytes()  # Its `Gathering` brings a lease that beats.
        if seat := next((seat for seat in range(1, hosts) if claim.folder.create(_path(claim, seat), record)), None):
            return replace(claim, seat=seat)
        if _Watch(claim, range(hosts)).all_at_work():
            return None
        time.sleep(_POLL_SECONDS)  # The others are about to stop, and to leave the run free.


class _Watch:
    """Looks at some seats, and at their hosts' leases."""

    def __init__(self, claim: Claim, seats: Iterable[int]) -> None:
        self._claim = claim
        self._leases = {number: LeaseWatch(claim.dataset, None) for number in seats}
        self.seen: dict[int, Seat] = {}

    def loss(self) -> TrainingError | None:
        """Read the seats again, and give the error to stop with, if a host is lost."""
        for number in self._leases:
            with contextlib.suppress(MissingError, DamageError, TransientError):
                path = _path(self._claim, number)
                seat = Seat.from_bytes(self._claim.folder.read(path), self._claim.folder.url(path))
                if seat.holder != self._leases[number].lease:
                    self._leases[number] = LeaseWatch(self._claim.dataset, seat.holder)
                self.seen[number] = seat
                self._leases[number].look()
            if error := self._error(number):
                return error
        return None

    def all_done(self) -> bool:
        """Whether each had done its part, at the last look."""
        return all(number in self.seen and self.seen[number].state == "done" for number in self._leases)

    def all_at_work(self) -> bool:
        """Watch until each has given a sign of life, or one is lost."""
        while not self.loss():
            if any(seat.state == "done" for seat in self.seen.values()):
                return True
            if all(lease.has_beaten for lease in self._leases.values()):
                return True
            time.sleep(_POLL_SECONDS)
        return False

    def _error(self, number: int) -> TrainingError | None:
        seat = self.seen.get(number)
        if (seat is None and number) or (seat and seat.state == "done"):  # It is yet to come, or has done its part.
            return None
        host = f"Host {number + 1} ({seat.machine})" if seat else "Host 1"
        if seat and seat.state != "at work":
            return (TrainingError if seat.state == "failed" else HostLostError)(f"{host} has stopped: {seat.failure}")
        if seat and holder_lives(seat.holder) is False:
            return HostLostError(f"{host} has died.")
        if self._leases[number].is_silent:
            return HostLostError(f"{host} has given no sign of life in the store for a minute.")
        return None


class Gathering:
    """One host's part in a run of `count`. `stop` ends its training process."""

    def __init__(self, claim: Claim, count: int, stop: Callable[[], object]) -> None:
        self._claim, self._number, self._count, self._stop = claim, claim.seat, count, stop
        self._seat = Seat(holder=own_lease("read", claim.version, claim.run))
        self._watch = _Watch(claim, [0] if claim.seat else range(1, count))
        self._left, self._port = threading.Event(), contextlib.ExitStack()
        self._loss: ShardmillError | None = None

    @contextlib.contextmanager
    def attended(self, address: str | None) -> Iterator[None]:
        """Give signs of life, and watch the others'."""
        with holding(self._claim.dataset, self._seat.holder, watched=True), self._port, self._watching():
            self._mark(address=self._port.enter_context(listening(address, self._count)))
            yield

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        """Leaves the outcome in the seat. No error is transient: another try would find no others."""
        thread = threading.Thread(target=self._attend, name="shardmill-hosts", daemon=True)
        thread.start()
        try:
            yield
            self._leave()
        except BaseException as error:
            self._left.set()
            thread.join(2 * _POLL_SECONDS)
            cause = error
            if isinstance(error, TransientError) or type(error) is ShardmillError:  # As when a collective fails.
                cause = self._loss or self._watch.loss() or HostLostError(str(error))
            lasting = isinstance(cause, Exception) and not isinstance(cause, HostLostError)
            with contextlib.suppress(ShardmillError):
                failure = str(cause.args[0]) if isinstance(cause, HostLostError) else str(cause)
                self._mark(state="failed" if lasting else "broke off", failure=failure or "It was interrupted.")
            if cause is error:
                raise
            raise cause from error
        finally:
            self._left.set()

    def hosts(self, warm_start: str | None, meanwhile: Callable[[], object]) -> tuple[Hosts, str | None]:
        """Wait until all are there. Returns them, and the leader's `warm_start`. `meanwhile` may raise an error."""
        log.info(
            "This is host %s of %s for %s. Waiting for the others.", self._number + 1, self._count, self._claim.run
        )
        deadline = time.monotonic() + _GATHERING_SECONDS
        while not (leader := self._watch.seen.get(0) if self._number else self._seat) or not leader.addresses:
            others = [seat for _, seat in sorted(self._watch.seen.copy().items()) if seat.address]
            if not self._number and len(others) == self._count - 1:
                check_addresses([(seat.machine, seat.address or "") for seat in (self._seat, *others)])
                self._mark(addresses=tuple(seat.address for seat in (self._seat, *others)), warm_start=warm_start)
            elif time.monotonic() > deadline and not self._number:
                raise TrainingError(
                    f"Only {len(others) + 1} of {self._count} hosts came to {self._claim.run} in "
                    f"{_GATHERING_SECONDS // 60} minutes. Each needs the same store, version, settings and model code."
                )
            else:
                meanwhile()
                self._pause()
        hosts = Hosts(leader.addresses, self._number)
        self._try_addresses(hosts)
        return hosts, leader.warm_start

    def _try_addresses(self, hosts: Hosts) -> None:
        """Check that the hosts can reach each other.

        A back end would wait for an hour in silence. Each port stays open until all hosts have reached it.
        """
        try:
            probe(hosts)
        except ConfigError as error:  # A host that has stopped has closed its port, and says why.
            raise self._watch.loss() or error from None
        if self._number:
            self._mark(reaches_all=True)
        while not all(seat.reaches_all for seat in self._watch.seen.copy().values()):
            self._pause()
        if not self._number:
            self._mark(reaches_all=True)
        self._port.close()

    def _leave(self) -> None:
        """Wait until this host may go.

        JAX ends a process whose partner goes, so none goes until the leader has saved and all have their result.
        """
        if self._number:
            self._mark(state="done")
        while not (self._watch.all_done() or self._claim.folder.stat("run.json")):
            self._pause()
        if not self._number:
            self._mark(state="done")

    def _pause(self) -> None:
        if self._loss:
            raise self._loss
        time.sleep(_POLL_SECONDS / 4)

    def _attend(self) -> None:
        while not self._left.wait(_POLL_SECONDS):
            try:
                self._loss = self._loss or self._watch.loss()
            except ShardmillError as error:
                self._loss = error
            if self._loss and not self._left.is_set():
                self._stop()

    def _mark(self, **changes: Any) -> None:
        self._seat = self._seat.model_copy(update=changes)
        self._claim.folder.write(_path(self._claim, self._number), self._seat.to_bytes(), durable=False)


def _path(claim: Claim, seat: int) -> str:
    return f"hosts/{claim.number:06d}-{seat:03d}.json"
