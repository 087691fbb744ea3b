"""Hosts find each other through the store, and watch each other there. No TensorFlow.

Whichever claims the run leads. The others each create one of the claim's numbered *seats*, with their address. Once all
are taken, the leader puts the list of addresses in its own. Every host rewrites its seat as a sign of life; the leader
watches all the others, and they watch the leader. A collective would wait for a dead host for ever, so whoever sees a
loss ends its own training process.
"""

import contextlib
import os
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from ipaddress import ip_address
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
from shardmill.schema.settings import host_and_port
from shardmill.storage.leases import Lease, holder_lives, own_lease
from shardmill.storage.manifest import Document
from shardmill.storage.store import DatasetStore
from shardmill.training.claims import Claim, ClaimState, shared_claim, take
from shardmill.training.hosts import Hosts

_BEAT_SECONDS = 1.0
_SILENCE_SECONDS = 30.0
_GATHERING_SECONDS = 900  # A work pool may have to start machines first.


class Seat(Document):
    """A host, as the store keeps it. Only the leader's has all the `addresses`, and the run to `warm_start` from.

    One that has `failed` would fail again, unlike one whose work `broke off`.
    """

    holder: Lease
    machine: str = Field(default_factory=socket.gethostname)
    beat: int = 0
    state: Literal["at work", "done", "broke off", "failed"] = "at work"
    failure: str | None = None
    address: str | None = None
    addresses: tuple[str, ...] = ()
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
        record = Seat(holder=own_lease("read", version, run)).to_bytes()
        if seat := next((seat for seat in range(1, hosts) if claim.folder.create(_path(claim, seat), record)), None):
            return replace(claim, seat=seat)
        if _Watch(claim, range(hosts)).all_at_work():
            return None
        time.sleep(_BEAT_SECONDS)  # The others are about to stop, and to leave the run free.


class _Watch:
    """Looks at some seats. No clocks are compared: a host is silent if this one has seen no change for long."""

    def __init__(self, claim: Claim, seats: Iterable[int]) -> None:
        self._claim = claim
        self._changed = dict.fromkeys(seats, time.monotonic())
        self.seen: dict[int, Seat] = {}

    def loss(self) -> TrainingError | None:
        """Read the seats again, and give the error to stop with, if a host is lost."""
        for number in self._changed:
            with contextlib.suppress(MissingError, DamageError, TransientError):
                path = _path(self._claim, number)
                seat = Seat.from_bytes(self._claim.folder.read(path), self._claim.folder.url(path))
                if seat != self.seen.get(number):
                    self.seen[number], self._changed[number] = seat, time.monotonic()
            if error := self._error(number):
                return error
        return None

    def all_done(self) -> bool:
        """Whether each had done its part, at the last look."""
        return all(number in self.seen and self.seen[number].state == "done" for number in self._changed)

    def all_at_work(self) -> bool:
        """Watch until each has given a sign of life, or one is lost."""
        first: dict[int, Seat] = {}
        while not self.loss():
            first = self.seen | first
            if any(seat.state == "done" for seat in self.seen.values()):
                return True
            if all(self.seen.get(number) != first.get(number) for number in self._changed):
                return True
            time.sleep(_BEAT_SECONDS)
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
        if time.monotonic() - self._changed[number] > _SILENCE_SECONDS:
            return HostLostError(f"{host} has given no sign of life in the store for {_SILENCE_SECONDS:.0f} s.")
        return None


class Gathering:
    """One host's part in a run of `count`. `stop` ends its training process."""

    def __init__(self, claim: Claim, count: int, stop: Callable[[], object]) -> None:
        self._claim, self._number, self._count, self._stop = claim, claim.seat, count, stop
        self._seat = Seat(holder=own_lease("read", claim.version, claim.run))
        self._watch = _Watch(claim, [0] if claim.seat else range(1, count))
        self._writing, self._left = threading.Lock(), threading.Event()
        self._loss: ShardmillError | None = None

    @contextlib.contextmanager
    def attended(self, address: str | None) -> Iterator[None]:
        """Give signs of life, and watch the others'. No error is transient: another try would find no others."""
        thread = threading.Thread(target=self._attend, name="shardmill-hosts", daemon=True)
        thread.start()
        try:
            self._mark(address=_own_address(address))
            yield
            self._leave()
        except BaseException as error:
            self._left.set()
            thread.join(2 * _BEAT_SECONDS)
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
                _check_addresses([self._seat, *others])
                self._mark(addresses=tuple(seat.address for seat in (self._seat, *others)), warm_start=warm_start)
            elif time.monotonic() > deadline and not self._number:
                raise TrainingError(
                    f"Only {len(others) + 1} of {self._count} hosts came to {self._claim.run} in "
                    f"{_GATHERING_SECONDS // 60} minutes. Each needs the same store, version, settings and model code."
                )
            else:
                meanwhile()
                self._pause()
        return Hosts(leader.addresses, self._number), leader.warm_start

    def _leave(self) -> None:
        """JAX ends a process whose partner goes, so none goes until the leader has saved and all have their result."""
        if self._number:
            self._mark(state="done")
        while not (self._watch.all_done() or self._claim.folder.stat("run.json")):
            self._pause()
        if not self._number:
            self._mark(state="done")

    def _pause(self) -> None:
        if self._loss:
            raise self._loss
        time.sleep(_BEAT_SECONDS / 4)

    def _attend(self) -> None:
        while not self._left.wait(_BEAT_SECONDS):
            with contextlib.suppress(ShardmillError):  # If the store stays away, the others fall silent.
                self._mark()
            try:
                self._loss = self._loss or self._watch.loss()
            except ShardmillError as error:
                self._loss = error
            if self._loss and not self._left.is_set():
                self._stop()

    def _mark(self, **changes: Any) -> None:
        with self._writing:
            self._seat = self._seat.model_copy(update={"beat": self._seat.beat + 1, **changes})
            self._claim.folder.write(_path(self._claim, self._number), self._seat.to_bytes(), durable=False)


def _own_address(setting: str | None) -> str:
    """Where the others reach this host. A deployment has one config for all, so there each worker's variable says."""
    name, port = host_and_port(setting or os.environ.get("SHARDMILL_ADDRESS", ""))
    name = name or socket.gethostname()
    try:
        family, *_, where = min(socket.getaddrinfo(name, port or 0, type=socket.SOCK_STREAM))
        with socket.create_server(where[:2], family=family) as probe:
            number, port = probe.getsockname()[:2]
    except OSError as error:
        raise ConfigError(
            f"train.address: this machine cannot listen at {name}{f':{port}' if port else ''} ({error.strerror}). "
            "Give one of its own addresses, and a free port or none."
        ) from error
    return f"[{number}]:{port}" if family == socket.AF_INET6 else f"{number}:{port}"


def _check_addresses(seats: Sequence[Seat]) -> None:
    addresses = [seat.address or "" for seat in seats]
    if len(set(addresses)) < len(addresses):
        raise ConfigError(f"train.address: the hosts need one each, and have {', '.join(addresses)}.")
    local = [address for address in addresses if ip_address(host_and_port(address)[0] or "").is_loopback]
    if local and len({seat.machine for seat in seats}) > 1:  # Debian gives a machine's own name such an address.
        raise ConfigError(f"train.address: other machines cannot reach a host at {local[0]}. Set it on each.")


def _path(claim: Claim, seat: int) -> str:
    return f"hosts/{claim.number:06d}-{seat:03d}.json"
