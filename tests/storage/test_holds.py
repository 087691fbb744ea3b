"""An open dataset keeps its version from gc."""

import errno
import gc
import os
import pickle
import subprocess
import sys

import pytest
from support.data import write

from shardmill.errors import ConfigError
from shardmill.storage import holds, local
from shardmill.storage.gc import collect
from shardmill.storage.store import Store


def two_versions(mill, tmp_path):
    for start in (0, 20):
        rows = "".join(f"{n},{'ab'[n % 2]}\n" for n in range(start, start + 100))
        mill.ingest(write(tmp_path / "t.csv", f"x,label\n{rows}"))
    return Store(mill.store).dataset("d")


def freed(dataset):
    gc.collect()
    return collect(dataset, 1, dry_run=False).versions


READERS = {
    "itself": (lambda data: data, lambda data: len(list(data.records("train")))),
    "a pickle": (lambda data: pickle.loads(pickle.dumps(data)), lambda data: len(list(data.records("train")))),
    "records": (lambda data: data.records("train"), lambda records: len(list(records))),
    "batches": (lambda data: data.batches(), lambda batches: sum(len(labels) for _, labels in batches)),
}


@pytest.mark.slow
@pytest.mark.parametrize(("make", "count"), READERS.values(), ids=READERS)
def test_a_version_stays_while_anything_can_read_it(mill, in_process, tmp_path, make, count):
    dataset = two_versions(mill, tmp_path)
    reader = make(mill.open("d@1"))
    assert freed(dataset) == ()
    assert count(reader) == 80
    del reader
    assert freed(dataset) == (1,)


def test_close_lets_go_at_once(mill, in_process, tmp_path):
    dataset = two_versions(mill, tmp_path)
    data = mill.open("d@1")
    data.close()
    assert freed(dataset) == (1,)


def test_a_version_that_is_freed_while_it_is_being_opened_is_not_handed_out(mill, in_process, tmp_path, monkeypatch):
    dataset, leased = two_versions(mill, tmp_path), holds.leased
    monkeypatch.setattr(holds, "leased", lambda *arguments: freed(dataset) and leased(*arguments))
    with pytest.raises(ConfigError, match="no version 1"):
        mill.open("d@1")


def test_a_read_only_disk_is_read_without_a_lease(mill, in_process, tmp_path, monkeypatch):
    dataset = two_versions(mill, tmp_path)

    def open_to_read(path, mode="r", **options):
        if "x" in mode:
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        return open(path, mode, **options)

    monkeypatch.setattr(local, "open", open_to_read, raising=False)
    data = mill.open()
    assert (len(list(data.records("train"))), dataset.folder.names("leases")) == (data.count("train"), [])


@pytest.mark.slow
def test_a_lease_is_ended_with_the_credentials_that_took_it(s3_mill, in_process, tmp_path, monkeypatch):
    dataset, data = two_versions(s3_mill, tmp_path), s3_mill.open()
    with monkeypatch.context() as later:
        later.setenv("AWS_SECRET_ACCESS_KEY", "another")
        data.close()
    assert dataset.folder.names("leases") == []


FORK_AND_EXIT = """
import os, sys, shardmill
from shardmill.storage.store import Store

data = shardmill.open_dataset("d@1", sys.argv[1])
if not os.fork():
    print(len(list(data.records("train"))), flush=True)
    data.close()
    sys.exit()
os.wait()
print(len(Store(sys.argv[1]).dataset("d").folder.names("leases")))
"""


@pytest.mark.slow
@pytest.mark.parametrize("where", ["mill", "s3_mill"])
def test_a_forked_child_leaves_the_lease_and_the_programs_end_takes_it(request, in_process, tmp_path, where):
    mill = request.getfixturevalue(where)
    dataset = two_versions(mill, tmp_path)
    command = [sys.executable, "-W", "ignore", "-c", FORK_AND_EXIT, mill.store]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.stdout.split(), done.stderr, dataset.folder.names("leases")) == (["80", "1"], "", [])


READING_ON = """
import shardmill, sys, threading
from shardmill.storage.leases import live_leases
from shardmill.storage.store import Store
data = shardmill.open_dataset("d", sys.argv[1])
def read():
    threading.main_thread().join()
    print(len(live_leases(Store(sys.argv[1]).dataset("d"))))
threading.Thread(target=read).start()
"""


def test_a_thread_that_outlasts_the_main_one_keeps_the_lease(mill, in_process, tmp_path):
    mill.ingest(write(tmp_path / "t.csv", "a\n1\n2\n"))
    assert subprocess.check_output([sys.executable, "-c", READING_ON, mill.store], text=True).strip() == "1"
