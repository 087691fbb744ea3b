import threading

import psutil
import pytest

from shardmill.errors import TransientError
from shardmill.storage import leases
from shardmill.storage.leases import leased, live_leases
from shardmill.storage.store import Store


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "_BEATS_MISSED", 90_000)
    return Store(str(tmp_path)).dataset("d")


def test_a_lease_outlasts_a_change_of_the_clock(dataset, monkeypatch):
    with leased(dataset, "read", 3):
        started = psutil.Process().create_time()
        monkeypatch.setattr(psutil.Process, "create_time", lambda _: started + 3600)
        assert [lease.version for lease in live_leases(dataset).values()] == [3]


def test_beats_go_on_after_an_outage_and_a_late_one_does_not_bring_the_lease_back(dataset, monkeypatch):
    write, faults = type(dataset.folder).write, [TransientError("The store is away.")] * 3
    beating, written = threading.Event(), threading.Event()

    def slow(*arguments, **options):
        if faults:
            raise faults.pop()
        beating.set()
        written.wait(0.3)
        write(*arguments, **options)
        written.set()

    with leased(dataset, "read"):
        monkeypatch.setattr(type(dataset.folder), "write", slow)
        assert beating.wait(60)
    assert written.wait(60)
    assert not live_leases(dataset)
