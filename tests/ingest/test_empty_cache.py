"""Each ingest here starts with an empty cache, as in a container. A proxy counts what is read of the source."""

import csv
import shutil
import types
import uuid

import pytest
from support import servers
from support.data import upload, write_photos

import shardmill
from shardmill.storage.gc import collect
from shardmill.storage.locations import open_folder
from shardmill.storage.store import Store


@pytest.fixture
def bucket(s3_through, minio, in_process, tmp_path):
    """`ingest(path)` gives the result, and `read` then has the source's files that were asked for."""
    name, bucket = uuid.uuid4().hex, types.SimpleNamespace(read=set())

    def note(request):
        if request.command == "GET" and request.path.startswith(f"/data/{name}/"):
            bucket.read.add(request.path.removeprefix(f"/data/{name}/"))

    def ingest(path="", **settings):
        bucket.read.clear()
        return mill.ingest(f"{bucket.source}{path}", cache__dir=str(tmp_path / uuid.uuid4().hex), **settings)

    with servers.proxy(minio, note) as port:
        mill = s3_through(port)
        bucket.source, bucket.ingest, bucket.dataset = f"s3://data/{name}", ingest, Store(mill.store).dataset("d")
        bucket.files = open_folder(bucket.source)
        yield bucket


@pytest.mark.slow
def test_no_file_is_read_if_nothing_changed_and_only_new_ones_if_something_did(bucket, tmp_path):
    upload(write_photos(tmp_path / "p", range(15)), bucket.source)
    bucket.files.write("red/broken.png", b"no image")
    first = bucket.ingest()
    assert len(bucket.read) == 31
    again = bucket.ingest()
    assert (again, bucket.read) == (first | {"changed": False, "converted": 0}, set())

    upload(write_photos(tmp_path / "more", [20], ["red"]), bucket.source)
    assert bucket.ingest()["converted"] == 1
    assert bucket.read == {"red/20.png"}

    bucket.files.write("README.md", b"Photos")
    assert bucket.ingest()["skipped"] == 1
    assert (bucket.ingest()["skipped"], bucket.read) == (1, set())
    assert bucket.ingest(image__size=8)["converted"] == 31


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["table", "archive", "list"])
def test_a_table_an_archive_and_a_list_are_not_read_again_until_they_change(bucket, tmp_path, kind):
    def put(last):
        photos = write_photos(tmp_path / "p", range(4), size=(12, last))
        if kind == "table":
            bucket.files.write("f.csv", b"a,label\n1,x\n2,x\n%d,y\n" % last)
        elif kind == "archive":
            bucket.files.write("f.zip", open_folder(shutil.make_archive(str(tmp_path / "a"), "zip", photos)).read(""))
        else:  # The list stays as it is, and the files that it names change.
            upload(photos, bucket.source)

    path = {"table": "/f.csv", "archive": "/f.zip", "list": "/f.txt"}[kind]
    bucket.files.write("f.txt", "".join(f"{c}/{n}.png {c}\n" for c in ("red", "green") for n in range(4)).encode())
    put(16)
    assert bucket.ingest(path)["changed"]
    assert (bucket.ingest(path)["changed"], bucket.read) == (False, set())
    put(17)
    assert bucket.ingest(path)["changed"]


def test_gc_keeps_the_fingerprints_in_use_and_damaged_ones_only_cost_reading(bucket, tmp_path):
    upload(write_photos(tmp_path / "p", range(6)), bucket.source)
    bucket.ingest()
    folder = bucket.dataset.folder
    kept = folder.names("fingerprints")
    folder.write(f"fingerprints/{'0' * 32}.bin", b"left by a killed run")
    assert collect(bucket.dataset, keep=1, dry_run=False).files == 1
    assert folder.names("fingerprints") == kept

    for name in kept:
        folder.write(f"fingerprints/{name}", b"damaged")
    assert (bucket.ingest()["changed"], len(bucket.read)) == (False, 12)
    assert (bucket.ingest()["changed"], bucket.read) == (False, set())


def test_a_url_is_asked_for_its_tag_and_not_downloaded_again(mill, tmp_path):
    files, seen = {"/t.csv": b"a,label\n1,x\n2,y\n"}, []
    with servers.file_server(files, seen=seen) as port:

        def changed():
            seen.clear()
            return mill.ingest(f"http://127.0.0.1:{port}/t.csv", cache__dir=str(tmp_path / uuid.uuid4().hex))["changed"]

        assert changed()
        assert (changed(), seen) == (False, [("/t.csv", "bytes=0-0")])
        files["/t.csv"] += b"3,y\n"
        assert changed()


def test_corrections_are_applied_to_an_unchanged_source_which_is_then_not_downloaded_again(mill, in_process, tmp_path):
    rows = "".join(f"{number},{'xy'[number % 2]}\n" for number in [*range(20), 0])
    files, seen, sheet = {"/t.csv": f"a,label\n{rows}".encode()}, [], tmp_path / "fixes.csv"
    with servers.file_server(files, seen=seen) as port:

        def ingest(**settings):
            seen.clear()
            return mill.ingest(
                f"http://127.0.0.1:{port}/t.csv", cache__dir=str(tmp_path / uuid.uuid4().hex), **settings
            )

        ingest()
        with open(shardmill.flows.audit(mill.config())["csv"], encoding="utf-8-sig", newline="") as file:
            first, second = (row["record"] for row in csv.DictReader(file))  # The row that is there twice.
        sheet.write_text(f"record,action,new_label\n{first},exclude,\n")
        assert (ingest(ingest__corrections=str(sheet))["version"], len(mill.records())) == (2, 20)

        sheet.write_text(f"record,action,new_label\n{second},exclude,\n")
        assert (ingest(ingest__corrections=str(sheet))["version"], len(mill.records())) == (3, 19)

        sheet.write_text("record,action,new_label\nmistyped,exclude,\n")
        read = ingest(ingest__corrections=str(sheet))
        assert (read["changed"], read["corrections"]["unmatched"]["count"]) == (False, 1)
        assert (ingest(ingest__corrections=str(sheet)), seen) == (read, [("/t.csv", "bytes=0-0")])
