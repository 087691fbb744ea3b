import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from shardmill.errors import TrainingError
from shardmill.storage import leases
from shardmill.storage.gc import collect
from shardmill.storage.store import Store
from shardmill.training.files import claims
from shardmill.training.files.claims import accept_run, claim_run, kept_to_the_end, offer, release

RUN = "d-v1-0123abcd"


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    monkeypatch.setattr(claims, "_POLL_SECONDS", 0.02)
    yield Store(str(tmp_path)).dataset("d")
    for holder in list(claims._held.values()):
        release(holder.claim)


def claimed_elsewhere(dataset, monkeypatch, beats=False):
    """Without `beats`, it is as a machine that is cut off, or suspended."""
    with monkeypatch.context() as patch:
        patch.setattr(leases, "_machine", lambda: "another machine")
        patch.setattr(leases, "SILENCE_SECONDS", 0.3 if beats else 6000)
        return claim_run(dataset, RUN, 1)


def test_racers_each_get_a_run_of_their_own(dataset):
    start = threading.Barrier(6)
    with ThreadPoolExecutor(6) as threads:
        runs = threads.map(lambda _: (start.wait(), claim_run(dataset, RUN, 1).run)[1], range(6))
    assert sorted(runs) == [RUN, *(f"{RUN}-{number}" for number in range(2, 7))]


def test_a_released_run_is_taken_again_and_a_finished_one_never(dataset):
    release(claim_run(dataset, RUN, 1))
    with kept_to_the_end(claim_run(dataset, RUN, 1)) as claim:
        claim.finish(b"{}")
    assert (claim.run, list(claim.folder.walk("claims"))) == (RUN, [])
    assert claim_run(dataset, RUN, 1).run == f"{RUN}-2"


def claim_and_die(dataset):
    claim_run(dataset, RUN, 1)
    os._exit(0)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_dead_process_on_this_machine_is_taken_over_without_waiting(dataset, monkeypatch):
    process = multiprocessing.get_context("fork").Process(target=claim_and_die, args=[dataset])
    process.start()
    process.join()
    monkeypatch.setattr(claims.time, "sleep", lambda _: pytest.fail("It waited."))
    claim = claim_run(dataset, RUN, 1)
    assert (claim.run, claim.number) == (RUN, 2)


def test_a_machine_that_gives_signs_of_life_keeps_its_run(dataset, monkeypatch):
    first = claimed_elsewhere(dataset, monkeypatch, beats=True)
    written = first.folder.stat(first.path)
    assert claim_run(dataset, RUN, 1).run == f"{RUN}-2"
    assert first.stands()
    assert first.folder.stat(first.path) == written  # Only its lease beats.


def test_a_claim_whose_lease_has_expired_is_taken_without_waiting(dataset, monkeypatch):
    claimed_elsewhere(dataset, monkeypatch)
    (path,) = leases.live_leases(dataset)
    os.utime(dataset.folder.url(path), (0, 0))
    monkeypatch.setattr(claims.time, "sleep", lambda _: pytest.fail("It waited."))
    assert claim_run(dataset, RUN, 1).run == RUN


def test_a_silent_machine_loses_its_run_and_then_writes_nothing(dataset, monkeypatch):
    monkeypatch.setattr(leases, "SILENCE_SECONDS", 0.3)
    slow = claimed_elsewhere(dataset, monkeypatch)
    slow.publish("model.keras", b"half of the slow one")
    fast = claim_run(dataset, RUN, 1)
    assert fast.run == RUN
    fast.publish("model.keras", b"fast")
    for finished in (False, True):
        if finished:
            fast.finish(b"fast")
            release(fast)
        for write in (slow.publish, slow.write, lambda _, data: slow.finish(data)):
            with pytest.raises(TrainingError, match="taken over"):
                write("model.keras", b"slow")
    release(slow)
    assert {entry.path: fast.folder.read(entry.path) for entry in fast.folder.walk()} == {
        "model.keras": b"fast",
        "run.json": b"fast",
    }


def test_a_write_that_stalls_until_the_run_is_lost_replaces_nothing(dataset, monkeypatch):
    monkeypatch.setattr(leases, "SILENCE_SECONDS", 0.3)
    slow, create = claimed_elsewhere(dataset, monkeypatch), type(dataset.folder).create

    def stalled(folder, path, data):
        if data == b"slow":
            claim_run(dataset, RUN, 1).publish(path, b"fast")
        return create(folder, path, data)

    monkeypatch.setattr(type(dataset.folder), "create", stalled)
    with pytest.raises(TrainingError, match="taken over"):
        slow.publish("model.keras", b"slow")
    assert slow.folder.read("model.keras") == b"fast"


def test_an_offered_run_goes_to_one_flow_on_the_pool_and_to_no_other(dataset):
    launcher = claim_run(dataset, RUN, 1)
    offer(launcher)
    assert claim_run(dataset, RUN, 1).run == f"{RUN}-2"
    on_pool = accept_run(dataset, RUN, 1)
    release(launcher)
    assert on_pool.stands()
    with pytest.raises(TrainingError, match="another process is training it"):
        accept_run(dataset, RUN, 1)


def test_a_second_try_at_the_last_step_has_the_claim_again(dataset):
    claim = claim_run(dataset, RUN, 1)
    with pytest.raises(OSError), kept_to_the_end(claim):
        raise OSError
    with kept_to_the_end(claim) as again:
        assert claim_run(dataset, RUN, 1).run == f"{RUN}-2"
        again.check()


def test_gc_leaves_a_claimed_run_alone_and_clears_an_abandoned_one(dataset):
    claim = claim_run(dataset, RUN, 1)
    collect(dataset, keep=1, dry_run=False)
    assert claim.stands()
    release(claim)
    collect(dataset, keep=1, dry_run=False)
    assert not list(claim.folder.walk())
