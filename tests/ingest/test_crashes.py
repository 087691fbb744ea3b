import errno
import importlib
import os
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from support.data import numbered_images, write, write_idx, write_photos
from support.servers import until

from shardmill.errors import StoreError
from shardmill.storage.gc import collect
from shardmill.storage.leases import leased
from shardmill.storage.local import LocalFolder
from shardmill.storage.manifest import Shard
from shardmill.storage.store import Store


def names(result):
    return [Path(shard).name for split in result["splits"].values() for shard in split["shards"]]


@pytest.mark.slow
def test_a_failure_at_any_write_leaves_the_old_version_or_the_whole_new_one(mill, tmp_path, monkeypatch, in_process):
    old, new = write_photos(tmp_path / "old", range(8)), write_photos(tmp_path / "new", range(1, 12))
    mill.ingest(old)
    expected, records = names(mill.ingest(new)), [mill.records("d@1"), mill.records()]
    for failing in range(1000):
        mill.store, writes = str(tmp_path / f"store-{failing}"), iter(range(1000))
        mill.ingest(old)

        def full_disk(real, writes=writes, failing=failing):
            def call(*arguments):
                if next(writes) >= failing:
                    raise OSError(errno.ENOSPC, "No space left on device")
                return real(*arguments)

            return call

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", full_disk(os.replace))
            patch.setattr(os, "link", full_disk(os.link))
            try:
                mill.ingest(new)
                break
            except StoreError as error:
                assert "No space left" in str(error)
        assert mill.records() in records
        assert names(mill.ingest(new)) == expected
    assert failing > 15


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["parent", "worker", "ctrl-c"])
def test_a_killed_ingest_goes_on_to_the_bytes_of_an_undisturbed_one(mill, tmp_path, victim):
    source = write_idx(tmp_path / "idx", *numbered_images(4000))
    arguments = ("ingest", source, "--direct", "--set", "shards.target_mb=0.004")
    process = psutil.Popen(
        mill.command(*arguments, "--workers", 1), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    until(lambda: list(tmp_path.glob("store/datasets/idx/work/units/*.json")), pause=0.005)
    children = process.children()
    (children[0] if victim == "worker" else process).send_signal(
        signal.SIGINT if victim == "ctrl-c" else signal.SIGKILL
    )
    assert process.wait() == {"parent": -9, "worker": 0, "ctrl-c": 130}[victim]
    until(lambda: all(not child.is_running() or child.status() == "zombie" for child in children), 10)
    assert bool(list(tmp_path.glob("store/datasets/idx/versions/*.json"))) == (victim == "worker")
    resumed = mill.cli(*arguments)
    assert resumed["converted"] < 4000
    assert names(resumed) == names(mill.ingest(source, shards__target_mb=0.004))


def before_first_call(monkeypatch, task, function, action):
    """Do something just before the core function that a task wraps is first called."""
    module = importlib.import_module(f"shardmill.tasks.{task}")
    real = getattr(module, function)

    def meddle(*arguments):
        monkeypatch.setattr(module, function, real)
        action()
        return real(*arguments)

    monkeypatch.setattr(module, function, meddle)


def test_a_file_that_changes_while_it_is_read_is_read_again(mill, tmp_path, monkeypatch, in_process):
    source = write(tmp_path / "t.csv", "n,label\n1,a\n2,b\n")
    before_first_call(monkeypatch, "encode", "encode_parts", lambda: write(source, "n,label\n1,a\n2,b\n3,a\n"))
    mill.ingest(source)
    assert sorted(record["n"] for record in mill.records()) == [1, 2, 3]


def test_two_ingests_from_different_machines_both_end_cleanly(mill, tmp_path, monkeypatch):
    source = write_photos(tmp_path / "p", range(10))

    def overtake():
        mill.ingest(write_photos(source, range(3), ["blue"]), cache__dir=str(tmp_path / "elsewhere"))

    before_first_call(monkeypatch, "publish", "publish_version", overtake)
    result = mill.ingest(source)
    assert (result["version"], result["changed"], len(mill.records())) == (1, False, 23)


def test_a_shard_that_the_store_spoilt_is_written_again_before_it_is_published(mill, tmp_path, monkeypatch, in_process):
    def spoil():
        (shard,) = tmp_path.glob("store/datasets/d/shards/*.tfrecord")
        shard.write_bytes(shard.read_bytes()[:-1] + b"?")

    before_first_call(monkeypatch, "validate", "validate_shard", spoil)
    mill.ingest(write_idx(tmp_path / "i", *numbered_images(100)))
    assert len(mill.records()) == 100


def test_a_shard_has_its_receipt_only_once_all_its_files_are_synced(mill, tmp_path, monkeypatch):
    synced, shards, write_file = set(), [], LocalFolder.write

    def checked_write(folder, path, *chunks, **options):
        if path.startswith("work/units/"):
            shards.append(Shard.model_validate_json(chunks[0]))
            assert synced.issuperset(shards[-1].paths)
        write_file(folder, path, *chunks, **options)

    monkeypatch.setattr(LocalFolder, "sync", lambda _, paths: synced.update(paths))
    monkeypatch.setattr(LocalFolder, "write", checked_write)
    result = mill.ingest(write_idx(tmp_path / "i", *numbered_images(100)))
    assert sorted(Path(shard.path).name for shard in shards) == sorted(names(result))


def test_gc_frees_only_what_is_ours_and_not_in_use(mill, tmp_path):
    for start in range(3):
        mill.ingest(write(tmp_path / "t.csv", "n,label\n" + "".join(f"{n},a\n" for n in range(start, 50))))
    dataset = Store(mill.store).dataset("d")
    stranger, before = write(tmp_path / "store/datasets/d/shards/mine.tfrecord", "x"), mill.records()
    with leased(dataset, "ingest"):
        assert collect(dataset, 1, dry_run=False).busy
    assert mill.cli("gc", "--keep", 1, "--dry-run")["datasets"][0]["versions"] == [1, 2]
    with leased(dataset, "read", version=1):
        assert collect(dataset, 1, dry_run=False).versions == (2,)
    assert len(mill.records("d@1")) == 50
    assert mill.cli("gc", "--keep", 1)["bytes"] > 0
    assert (dataset.versions(), stranger.exists(), mill.records()) == ([3], True, before)
