import itertools
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import botocore.auth
import botocore.session
import pytest
from support import servers
from support.data import numbered_images, numbers_in, write_idx, write_photos

import shardmill
from shardmill.errors import ShardmillError, StoreError
from shardmill.storage import s3
from shardmill.storage.locations import open_folder


@pytest.fixture(params=["minio", pytest.param("seaweedfs", marks=pytest.mark.slow)])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def s3_mill(s3_through, server):
    return s3_through(server)


def copy(source, target):
    source, target = open_folder(str(source)), open_folder(str(target))
    for entry in source.walk():
        target.write(entry.path, source.read(entry.path))


def epoch(data, **options):
    return [number for images, _ in data.feed(**options) for number in numbers_in(images)]


@pytest.mark.slow
def test_a_source_and_a_store_in_s3_give_the_bytes_of_a_disk(mill, s3_mill, tmp_path):
    copy(write_photos(tmp_path / "p", range(20)), f"{s3_mill.store}-source")
    remote, local = s3_mill.ingest(f"{s3_mill.store}-source"), mill.ingest(tmp_path / "p")
    assert remote["splits"]["train"]["shards"][0].startswith("s3://data/")
    assert [Path(s).name for s in remote["splits"]["train"]["shards"]] == [
        Path(s).name for s in local["splits"]["train"]["shards"]
    ]
    copy(s3_mill.store, tmp_path / "moved")
    assert list(shardmill.open_dataset("d", tmp_path / "moved").records("test")) == list(mill.open().records("test"))


@pytest.mark.slow
def test_faults_are_retried(s3_through, server, tmp_path, monkeypatch):
    faults = itertools.chain(
        [None] * 3,
        ["stall"],
        itertools.cycle([None, None, 503, None, "reset", None, None, "cut", None, 500, None, "lost"]),
    )
    monkeypatch.setenv("SHARDMILL_S3_TIMEOUT", "1")
    with servers.proxy(server, lambda request: next(faults)) as port:
        mill = s3_through(port)
        assert mill.ingest(write_idx(tmp_path / "i", *numbered_images(30)), split__validation=0, split__test=0)[
            "changed"
        ]
        assert sorted(epoch(mill.open())) == list(range(30))


@pytest.mark.slow
def test_long_listings_are_whole_and_one_creator_wins(s3_mill):
    folder = open_folder(s3_mill.store)
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda n: folder.write(f"many/{n}", b""), range(1100)))
        assert sum(threads.map(lambda n: folder.create("one", b"same"), range(8))) == 1
    assert len(folder.names("many")) == len(list(folder.walk("many"))) == 1100


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"), [("secret", "denied access"), ("bucket", "does not exist"), ("endpoint", "cannot connect")]
)
def test_a_wrong_setup_is_explained_within_seconds(s3_mill, monkeypatch, fault, message):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong-secret" if fault == "secret" else servers.SECRET)
    if fault == "endpoint":
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{servers.free_port()}")
    started = time.monotonic()
    with pytest.raises(ShardmillError, match=message) as caught:
        shardmill.open_dataset("d", "s3://absent/x" if fault == "bucket" else s3_mill.store)
    assert time.monotonic() - started < 30  # Not a speed target: only that it does not hang.
    assert "secret" not in str(caught.value)


@pytest.mark.slow
@pytest.mark.parametrize("cache_mb", [10, 0.02])
def test_the_cache_is_checked_and_keeps_to_its_limit(s3_through, server, tmp_path, monkeypatch, cache_mb):
    reads = []
    monkeypatch.setenv("SHARDMILL_CACHE", str(tmp_path / "cache"))
    with servers.proxy(
        server, lambda request: reads.append(request.headers["Range"]) if ".tfrecord" in request.path else None
    ) as port:
        mill = s3_through(port)
        mill.ingest(write_idx(tmp_path / "i", *numbered_images(400)))
        reads.clear()
        first, cold = epoch(mill.open(), cache_mb=cache_mb), len(reads)
        blocks = list(tmp_path.glob("cache/blocks/*"))
        assert all(reads)
        assert 0 < sum(block.stat().st_size for block in blocks) <= cache_mb * 2**20
        blocks[0].write_bytes(b"damaged")
        assert epoch(mill.open(), cache_mb=cache_mb) == first
        assert len(reads) - cold == cold - len(blocks) + 1


@pytest.mark.slow
def test_photos_go_from_a_killed_ingest_to_two_models_and_an_export(s3_mill, tmp_path):
    source, shards = write_photos(tmp_path / "p", range(150)), open_folder(f"{s3_mill.store}/datasets/p")
    arguments = ("ingest", source, "--direct", "--set", "shards.target_mb=0.005")
    with subprocess.Popen(s3_mill.command(*arguments), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        servers.until(lambda: shards.names("work/units"), pause=0.01)
        process.kill()
    assert 0 < s3_mill.cli(*arguments)["converted"] < 300
    write_photos(source, range(20), ["blue"])
    assert s3_mill.cli(*arguments)["converted"] == s3_mill.cli("diff", "p@1", "p@2")["added"] == 20
    for version in ("p@1", "p@2"):
        assert s3_mill.cli("train", version, "--direct", "--model", "softmax", "--epochs", 1)["report"].startswith(
            "s3://"
        )
    assert s3_mill.cli("gc", "--keep", 1)["datasets"][0]["versions"] == []  # The promoted model's version stays.
    assert [s3_mill.cli("verify", version)["records"] for version in ("p@1", "p@2")] == [300, 320]
    assert sum(split["records"] for split in s3_mill.cli("export", "p", tmp_path / "out")["splits"].values()) == 320


def test_a_key_that_looks_like_a_version_is_only_a_key(s3_mill):
    folder = open_folder(s3_mill.store)
    folder.write("a", b"another file")
    folder.write("a?versionId=1", b"0123456789")
    assert folder.read("a?versionId=1") == b"0123456789"
    with folder.open("a?versionId=1") as stream:
        stream.seek(7)
        assert stream.read() == b"789"


PART = 5 << 20  # The least that S3 takes.


@pytest.mark.slow
@pytest.mark.parametrize("way", ["write", "copy_in"])
def test_a_large_file_goes_in_parts_though_every_reply_is_lost_once(s3_through, server, tmp_path, monkeypatch, way):
    sizes = {}

    def lose_the_first(request):
        if request.command in ("PUT", "POST") and request.path not in sizes:
            sizes[request.path] = int(request.headers.get("Content-Length", 0))
            return "lost"
        return None

    monkeypatch.setattr(s3, "_PART_BYTES", PART)
    data = os.urandom(2 * PART + 17)
    with servers.proxy(server, lose_the_first) as port:
        folder = open_folder(s3_through(port).store)
        if way == "write":
            folder.write("large", data[:3], b"", memoryview(data)[3 : PART + 9], bytearray(data[PART + 9 :]))
        else:
            (tmp_path / "large").write_bytes(data)
            folder.copy_in("large", tmp_path / "large")
        assert folder.read("large") == data
        assert [entry.stamp for entry in folder.walk()] == [folder.stat("large").stamp]
    assert [size for path, size in sizes.items() if "partNumber" in path] == [PART, PART, 17]


@pytest.mark.slow
def test_an_upload_that_fails_leaves_the_old_file_and_no_parts(s3_through, server, monkeypatch):
    monkeypatch.setattr(s3, "_PART_BYTES", PART)
    with servers.proxy(server, lambda request: 507 if "partNumber=2" in request.path else None) as port:
        folder = open_folder(s3_through(port).store)
        folder.write("large", b"old")
        with pytest.raises(StoreError, match="507"):
            folder.write("large", bytes(2 * PART))
        assert folder.read("large") == b"old"
        unfinished = botocore.session.get_session().create_client("s3").list_multipart_uploads(Bucket="data")
    assert not [one for one in unfinished.get("Uploads", []) if folder.url("large").endswith(one["Key"])]


def test_a_clock_that_is_wrong_is_named(s3_mill, monkeypatch):
    folder = open_folder(s3_mill.store)
    folder.write("a", b"")
    now = botocore.auth.get_current_datetime
    monkeypatch.setattr(botocore.auth, "get_current_datetime", lambda: now() - timedelta(hours=1))
    for ask in (folder.read, folder.stat, folder.names):
        with pytest.raises(StoreError, match="Set the clock"):
            ask("a")
