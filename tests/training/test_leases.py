import functools
import threading
import uuid

import psutil
import pytest
from support.servers import until

from shardmill.errors import TransientError
from shardmill.storage import leases
from shardmill.storage.leases import leased, live_leases
from shardmill.storage.store import Store


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "_BEATS_MISSED", 90_000)
    return Store(str(tmp_path)).dataset("d")


@pytest.mark.slow
def test_a_lease_leaves_no_past_in_a_versioned_bucket(s3_mill, monkeypatch):
    monkeypatch.setattr(leases, "_BEATS_MISSED", 9000)
    dataset = Store(f"s3://{uuid.uuid4().hex}/store").dataset("d")
    ask = functools.partial(dataset.folder._call, path="")
    ask("create_bucket")
    ask("put_bucket_versioning", VersioningConfiguration={"Status": "Enabled"})

    def kept():
        page = ask("list_object_versions")
        return [*page.get("Versions", []), *page.get("DeleteMarkers", [])]

    with leased(dataset, "read", 1):
        until(lambda: any(lease.beat > 5 for lease in live_leases(dataset).values()))
        assert 1 <= len(kept()) <= 2  # A beat may be under way.
    assert kept() == []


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
