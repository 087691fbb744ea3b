"""Reader threads end by themselves once they are idle, so each test here keeps them busy until they are closed."""

import gc
import threading

import pytest
from support.data import numbered_images, write_idx
from support.servers import until

from shardmill.feed.decoding import Decoders
from shardmill.feed.tensors import PendingBatch
from shardmill.feed.threads import DaemonThreads


def no_readers():
    gc.collect()
    return not [thread for thread in threading.enumerate() if thread.name == "shardmill-reader"]


@pytest.fixture
def stall_after(monkeypatch):
    """Makes every job after the first few last until its pool is closed. Gives the futures of all jobs."""
    futures, submit = [], DaemonThreads.submit

    def stall(first):
        def stalling(readers, work):
            def stalled():
                until(lambda: readers._closed, 30, pause=0.01)
                return work()

            futures.append(submit(readers, work if len(futures) < first else stalled))
            return futures[-1]

        monkeypatch.setattr(DaemonThreads, "submit", stalling)
        return futures

    return stall


def test_closing_drops_the_waiting_jobs_and_refuses_new_ones():
    readers, started, dropped, ran = DaemonThreads(1), threading.Event(), threading.Event(), []
    running = readers.submit(lambda: (started.set(), dropped.wait(30))[1])
    readers.submit(lambda: ran.append("waiting")).add_done_callback(lambda _: dropped.set())
    started.wait()
    readers.close()
    assert readers.submit(lambda: ran.append("late")).cancelled()
    assert (running.result(), ran) == (True, [])


def test_a_break_drops_the_reads_ahead_and_leaves_no_thread(mill, tmp_path, stall_after):
    mill.ingest(write_idx(tmp_path / "i", *numbered_images(1000)))
    futures = stall_after(30)
    for _ in mill.open().feed(batch_size=5, window=10, queue=60):
        until(lambda: len(futures) > 60, 10)
        break
    until(no_readers, 10)
    assert any(future.cancelled() for future in futures)


def test_a_break_ends_the_decoding_threads(stall_after):
    futures = stall_after(2)
    batches = Decoders(2).finished(PendingBatch({}, [dict]) for _ in range(200))
    next(batches), next(batches)
    assert len(futures) > 2
    batches.close()
    until(no_readers, 10)
