"""gc trims the cache."""

import io
import os
import sqlite3
import time
import zipfile
from pathlib import Path

import pytest
from support import servers
from support.data import write

from shardmill.ingest.scratch import local_scratch, scratch_lock
from shardmill.records.checksums import key_of
from shardmill.storage.store import Store
from shardmill.storage.trimming import Trimmed, trim_cache


@pytest.fixture
def cache(tmp_path, monkeypatch, in_process):
    monkeypatch.setenv("SHARDMILL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def zipped(count):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("t.csv", "x,label\n" + "".join(f"{n},{'ab'[n % 2]}\n" for n in range(count)))
    return data.getvalue()


def leave_for(days, cache):
    for path in cache.rglob("*"):
        os.utime(path, (time.time() - days * 86_400,) * 2)


def files_in(cache):
    return {path: path.stat().st_size for path in cache.rglob("*") if path.is_file() and path.name != "trim.lock"}


@pytest.mark.slow
def test_gc_frees_what_is_long_unused_and_can_be_had_again(mill, cache, tmp_path):
    with sqlite3.connect(tmp_path / "a.db") as link:
        link.execute("CREATE TABLE t (x integer, label text)")
        link.executemany("INSERT INTO t VALUES (?, ?)", [(n, "ab"[n % 2]) for n in range(30)])
    mill.ingest(tmp_path / "a.db", store=str(tmp_path / "another"), source__cursor="x")
    with servers.file_server({"/monday.zip": zipped(40), "/tuesday.zip": zipped(50)}) as port:
        monday, tuesday = (f"http://127.0.0.1:{port}/{day}.zip" for day in ("monday", "tuesday"))
        for url in (monday, tuesday):
            mill.ingest(url)
        going = [write(cache / name, "x") for name in ("blocks/a-0", "predictions/a/b", "scratch/a/scans/b")]
        going += [cache / "downloads" / key_of(monday) / "monday.zip", *cache.glob("unpacked/**/t.csv")]
        staying = [write(cache / name, "x") for name in ("scratch/a/links/b.bin", "mine/notes.txt")]
        staying += [cache / "downloads" / key_of(tuesday) / "tuesday.zip", *cache.glob("**/rows.parquet")]
        assert (len(going), len(staying)) == (6, 4)
        leave_for(20, cache)
        assert mill.cli("gc")["cache"]["files"] == 0
        leave_for(31, cache)
        staying.append(write(cache / "blocks/b-0", "x"))
        mill.cli("gc", "--cache-days", 40)
        planned, before = mill.cli("gc", "--dry-run")["cache"], files_in(cache)
        assert all(map(Path.exists, going))
        assert mill.cli("gc")["cache"] == planned
        assert planned["bytes"] == sum(before.values()) - sum(files_in(cache).values())
        assert not any(map(Path.exists, going)) and all(map(Path.exists, staying))
        assert not list(cache.glob("scratch/*/scans/*"))  # Those of the dataset that gc has just swept too.
        assert not mill.ingest(tuesday)["changed"]


def test_an_ingest_renews_what_it_uses_and_nothing_goes_while_one_runs(mill, cache):
    with servers.file_server({"/t.zip": zipped(40)}) as port:
        mill.ingest(f"http://127.0.0.1:{port}/t.zip", ingest__rebuild=True)
        leave_for(31, cache)
        mill.ingest(f"http://127.0.0.1:{port}/t.zip", ingest__rebuild=True)
    assert trim_cache(cache, 1, set, dry_run=False) == Trimmed()
    with scratch_lock(local_scratch(mill.config(), Store(mill.store).dataset("other"))):
        leave_for(31, cache)
        before = files_in(cache)
        assert trim_cache(cache, 1, set, dry_run=False).busy
        assert files_in(cache) == before
    assert trim_cache(cache, 1, set, dry_run=False).files > 0
