"""Hosts are threads here, and nothing is trained."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from shardmill import Config
from shardmill.errors import ConfigError, HostLostError, KilledError, TrainingError
from shardmill.storage import leases
from shardmill.storage.store import Store
from shardmill.training.files import claims
from shardmill.training.files.claims import claim_run, release
from shardmill.training.hosts import addresses, gathering
from shardmill.training.hosts.gathering import Gathering, lead_or_join

RUN = "d-v1-0123abcd"


@pytest.fixture
def arrive(tmp_path, monkeypatch):
    monkeypatch.setattr(gathering, "_POLL_SECONDS", 0.02)
    monkeypatch.setattr(leases, "_BEATS_MISSED", 600)
    dataset = Store(str(tmp_path)).dataset("d")
    yield lambda hosts: claim_run(dataset, RUN, 1, lambda *run: lead_or_join(*run, hosts))
    for holder in list(claims._held.values()):
        release(holder.claim)


def attend(claim, count, work=lambda stopped: None, address="127.0.0.1"):
    stopped = threading.Event()
    host = Gathering(claim, count, stopped.set)
    with host.attended(address):
        found = host.hosts(f"the model in use for {claim.seat}", meanwhile=lambda: None)
        work(stopped)
        return found


def train_until_stopped(stopped):
    assert stopped.wait(60)
    raise KilledError("A worker process was killed.")


def test_racers_share_one_run_and_learn_the_same_addresses_and_warm_start(arrive):
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(lambda _: attend(arrive(4), 4), range(4)))
    assert sorted(hosts.index for hosts, _ in found) == [0, 1, 2, 3]
    ((addresses, warm_start),) = {(hosts.addresses, warm_start) for hosts, warm_start in found}
    assert (len(set(addresses)), warm_start) == (4, "the model in use for 0")


def test_only_the_leader_can_write_and_a_host_too_many_gets_a_run_of_its_own(arrive):
    leader, other, came = arrive(2), arrive(2), threading.Event()
    with pytest.raises(TrainingError):
        other.write("model.keras", b"")
    with ThreadPoolExecutor(2) as threads:
        both = [threads.submit(attend, claim, 2, lambda _: came.wait(60)) for claim in (leader, other)]
        third = arrive(2)
        came.set()
    assert [host.result()[0].index for host in both] == [0, 1]
    assert (third.run, third.seat) == (f"{RUN}-2", 0)


@pytest.mark.slow
def test_a_machine_that_falls_silent_stops_all_the_others(arrive, monkeypatch):
    monkeypatch.setattr(leases, "SILENCE_SECONDS", 3)
    seats = [arrive(3) for _ in range(3)]
    with socket.create_server(("127.0.0.1", 0)) as port, ThreadPoolExecutor(2) as threads:
        with monkeypatch.context() as patch:
            patch.setattr(leases, "_machine", lambda: "another machine")
            Gathering(seats[2], 3, stop=None)._mark(address=f"127.0.0.1:{port.getsockname()[1]}", reaches_all=True)
        for host in [threads.submit(attend, claim, 3, train_until_stopped) for claim in seats[:2]]:
            with pytest.raises(HostLostError, match="Host 3 .* has given no sign of life"):
                host.result()


@pytest.mark.slow
def test_hosts_that_only_their_leases_keep_alive_outlast_the_silence_and_leave_none(arrive, monkeypatch):
    monkeypatch.setattr(leases, "SILENCE_SECONDS", 3)
    seats = [arrive(2), arrive(2)]
    folder = seats[0].folder

    def work(stopped):
        before = folder.stat("hosts/000001-000.json")
        assert not stopped.wait(4)
        assert folder.stat("hosts/000001-000.json") == before

    with ThreadPoolExecutor(2) as threads:
        found = list(threads.map(lambda claim: attend(claim, 2, work), seats))
    release(seats[0])
    assert ([hosts.index for hosts, _ in found], seats[0].dataset.folder.names("leases")) == ([0, 1], [])


def test_a_host_out_of_reach_is_named_to_all_before_any_trains(arrive):
    seats = [arrive(3) for _ in range(3)]
    with socket.socket() as closed, ThreadPoolExecutor(2) as threads:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        Gathering(seats[2], 3, stop=None)._mark(address=address)
        hosts = [threads.submit(attend, claim, 3, lambda _: pytest.fail("It trained.")) for claim in seats[:2]]
        for host in hosts:
            assert f"cannot reach host 3 at {address} (Connection refused)" in str(host.exception())


def test_a_hosts_own_error_reaches_the_others_and_is_no_reason_to_try_again(arrive):
    def fail(stopped):
        raise TrainingError("Training ran out of memory.")

    with ThreadPoolExecutor(2) as threads:
        leader, _ = (
            threads.submit(attend, arrive(2), 2, train_until_stopped),
            threads.submit(attend, arrive(2), 2, fail),
        )
    assert type(leader.exception()) is TrainingError
    assert str(leader.exception()) == f"Host 2 ({socket.gethostname()}) has stopped: Training ran out of memory."


def test_hosts_that_never_come_and_addresses_that_cannot_work_are_explained(arrive, monkeypatch):
    monkeypatch.setattr(gathering, "_GATHERING_SECONDS", 0)
    with pytest.raises(TrainingError, match="Only 1 of 2 hosts came"):
        attend(arrive(2), 2)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        monkeypatch.setenv("SHARDMILL_ADDRESS", f"127.0.0.1:{taken.getsockname()[1]}")
        with pytest.raises(ConfigError, match=r"cannot listen at 127\.0\.0\.1:\d+ \(Address already in use"):
            attend(arrive(1), 2, address=None)
    with pytest.raises(ConfigError, match=r"other machines cannot reach a host at 127\.0\.1\.1:7001"):
        addresses.check_addresses([(f"m{at}", f"127.0.1.1:700{at}") for at in (1, 2)])
    for address in ("http://localhost", "localhost:port", "localhost:70000", "::1"):
        with pytest.raises(ValueError, match="host:port"):
            Config(train={"address": address})
