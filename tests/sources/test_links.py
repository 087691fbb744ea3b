"""Tables of images' URLs. Every server is the test's own, on loopback."""

import base64
import json
import socket
import threading
import time
import types
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import servers
from support.data import write, write_photos

import shardmill
from shardmill.errors import DataError, StoreError
from shardmill.sources.fetch.links import client, downloads

ALLOWED = {"download__allow_private": ["127.0.0.1"], "download__retries": 0, "quality__max_rejected": 1}


@pytest.fixture
def site(tmp_path):
    """Serves 12 photos. `faults` has a status, "cut", or a URL to redirect to, by path."""
    photos = write_photos(tmp_path / "photos", range(6))
    files = {f"/test/{file.parent.name}/{file.name}": file.read_bytes() for file in sorted(photos.glob("*/*"))}
    site = types.SimpleNamespace(files=files, faults={}, seen=[], users=set(), delay=0, busy=0, busiest=0)
    lock = threading.Lock()

    class Photos(servers.Handler):
        def do_GET(self):
            with lock:
                site.seen.append(self.path)
                site.users.add(self.headers["Authorization"])
                site.busy += 1
                site.busiest = max(site.busiest, site.busy)
            time.sleep(site.delay)
            with lock:
                site.busy -= 1
            path = self.path.partition("?")[0]
            fault = site.faults.get(path, None if path in files else 404)
            if fault in (None, "cut"):
                return self.reply(200, files[path], cut=bool(fault))
            return self.reply(fault) if isinstance(fault, int) else self.reply(302, headers={"Location": fault})

    with servers.serving(Photos) as site.port:
        site.base = f"http://127.0.0.1:{site.port}"
        site.rows = [(site.base + path, path.split("/")[2]) for path in files]
        yield site


def table(tmp_path, rows, header="url,label\n"):
    write(tmp_path / "links.csv", header + "".join(",".join(row) + "\n" for row in rows))
    return tmp_path / "links.csv"


def reasons(result):
    return {reject["source"].rpartition("/")[2]: reject["reason"] for reject in result["rejected"]["examples"]}


@pytest.mark.parametrize("kind", ["csv", "txt", "headless", "jsonl", "parquet"])
def test_links_give_the_images_and_labels_of_their_folders(mill, site, tmp_path, kind):
    source, objects = tmp_path / f"links.{kind}", [{"label": label, "url": url} for url, label in site.rows]
    if kind == "parquet":
        pq.write_table(pa.Table.from_pylist(objects), source)
    elif kind in ("jsonl", "txt"):
        write(source, "\n".join(map(json.dumps, objects) if kind == "jsonl" else map(" ".join, site.rows)))
    else:
        source = table(tmp_path, site.rows, "url,label\n" * (kind == "csv"))
    result = mill.ingest(source, **ALLOWED)
    found = {record["source"]: (record["image"], result["classes"][record["label"]]) for record in mill.records()}
    assert found == {url: (site.files[url.removeprefix(site.base)], label) for url, label in site.rows}
    assert sum(record["split"] == "train" for record in mill.records()) > 6  # The server's /test/ is no split.


def test_a_bare_list_has_no_labels_and_its_urls_may_hold_commas(mill, site, tmp_path):
    site.files["/w_9,h_9/a.png"] = site.files["/test/red/0.png"]
    write(tmp_path / "links.txt", f"{site.base}/w_9,h_9/a.png\n{site.base}/test/red/1.png\n")
    result = mill.ingest(tmp_path / "links.txt", **ALLOWED)
    assert (result["converted"], result["classes"]) == (2, [])


def test_a_dead_link_is_a_reject_a_passing_fault_is_tried_again_and_nothing_is_fetched_twice(mill, site, tmp_path):
    site.faults = {"/test/red/0.png": 503, "/test/red/1.png": "cut", "/test/red/2.png": 404}
    site.files["/page.png"] = b"<html>Not here</html>"
    rows = [*site.rows, site.rows[0], (f"{site.base}/page.png", "red"), ("", "red")]
    first = mill.ingest(table(tmp_path, rows), **ALLOWED)
    assert (first["converted"], first["rejected"]["count"], len(site.seen)) == (10, 5, 13)
    assert reasons(first)["2.png"] == "dead link: HTTP 404"
    assert "links_pending" in [warning["code"] for warning in first["warnings"]]

    site.faults, site.seen = {}, []
    second = mill.ingest(tmp_path / "links.csv", **ALLOWED)
    assert (second["converted"], second["rejected"]["count"]) == (2, 3)
    assert sorted(site.seen) == ["/test/red/0.png", "/test/red/1.png"]

    site.seen = []
    assert not mill.ingest(tmp_path / "links.csv", cache__dir=str(tmp_path / "empty"), **ALLOWED)["changed"]
    rows[3] = (rows[3][0], "red")
    assert mill.ingest(table(tmp_path, rows), image__size=8, **ALLOWED)["changed"]
    assert not site.seen
    mill.ingest(tmp_path / "links.csv", ingest__rebuild=True, **ALLOWED)
    assert site.seen == ["/test/red/2.png"]


def test_a_broken_off_download_goes_on_and_a_garbled_file_is_fetched_again(mill, site, tmp_path, monkeypatch):
    kept, keep = [], downloads.keep_download

    def keep_five(folder, key, data):
        if len(kept) == 5:
            raise StoreError("The disk is full.")
        keep(folder, key, data)
        kept.append(key)

    settings = ALLOWED | {"download__per_host": 1, "cache__dir": str(tmp_path / "cache")}
    with monkeypatch.context() as patched, pytest.raises(StoreError, match="full"):
        patched.setattr(downloads, "keep_download", keep_five)
        mill.ingest(table(tmp_path, site.rows), **settings)
    next(tmp_path.glob(f"cache/**/{kept[0]}.bin")).write_bytes(b"")
    time.sleep(0.1)
    site.seen = []
    assert mill.ingest(tmp_path / "links.csv", **settings)["converted"] == 12
    assert max(Counter(site.seen).values()) == 1
    assert len(site.seen) == 12 - 5 + 1


def test_the_limit_for_a_host_holds_across_tasks(mill, site, tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "_BATCH_LINKS", 2)
    site.delay = 0.2
    assert mill.ingest(table(tmp_path, site.rows), download__per_host=3, **ALLOWED)["converted"] == 12
    assert 1 < site.busiest <= 3


def test_a_busy_server_is_asked_again_and_a_host_that_is_down_is_given_up(mill, site, tmp_path, monkeypatch):
    monkeypatch.setattr(client, "_FAULTS_OF_A_DOWN_HOST", 2)
    site.faults["/test/red/0.png"], closed = 429, servers.free_port()
    mill.ingest(table(tmp_path, site.rows), **ALLOWED | {"download__retries": 1})
    assert site.seen.count("/test/red/0.png") == 2
    rows = [(f"http://127.0.0.1:{closed}/{number}.png", "red") for number in range(6)]
    with pytest.raises(DataError, match="tried again in the next run"):
        mill.ingest(table(tmp_path, rows), name="down", download__per_host=1, **ALLOWED)
    (listed,) = (tmp_path / "store/datasets/down/reports").iterdir()
    assert listed.read_text().count("its host does not answer") == 4


def test_secrets_are_sent_as_they_are_and_kept_nowhere(mill, site, tmp_path, caplog):
    site.faults = {"/test/red/0.png": 404, "/test/red/1.png": 500}
    signed = [(url.replace("//", "//ann:hush@") + "?sig=hush%2F%7e", label) for url, label in site.rows]
    rows = [(url, label, f"see {url}") for url, label in signed] + [("http://ann:hush/9@host/a.png", "red", "")]
    source = table(tmp_path / "source", rows, "url,label,page\n")
    with caplog.at_level("INFO"):
        result = mill.ingest(source, cache__dir=str(tmp_path / "cache"), **ALLOWED)
    assert (result["converted"], result["rejected"]["count"]) == (10, 3)
    assert {path.partition("?")[2] for path in site.seen} == {"sig=hush%2F%7e"}
    assert site.users == {f"Basic {base64.b64encode(b'ann:hush').decode()}"}
    assert "hush" not in f"{result}{caplog.text}{mill.records()}"
    assert [file for file in tmp_path.rglob("*") if file.is_file() and b"hush" in file.read_bytes()] == [source]


def test_a_link_that_is_signed_anew_is_the_same_and_one_with_another_query_is_not(mill, site, tmp_path):
    def ingest(query):
        site.seen = []
        return mill.ingest(table(tmp_path, [(f"{url}?{query}", label) for url, label in site.rows]), **ALLOWED)

    ingest("size=1&X-Amz-Date=1&X-Amz-Signature=a")
    assert (ingest("size=1&X-Amz-Date=2&X-Amz-Signature=b")["changed"], site.seen) == (False, [])
    ingest("size=2&X-Amz-Date=2&X-Amz-Signature=b")
    assert len(site.seen) == 12


@pytest.mark.slow
def test_a_model_answers_for_links_as_for_the_same_files(mill, site, tmp_path):
    mill.run(table(tmp_path, site.rows), train__model="softmax", train__epochs=1, **ALLOWED)
    write(tmp_path / "new.txt", "".join(f"{url}\n" for url, _ in site.rows))
    answers = {}
    for source in ("new.txt", "photos"):
        out = tmp_path / f"{source}.csv"
        settings = {"predict__inputs": [str(tmp_path / source)], "predict__output": str(out)}
        shardmill.flows.predict(mill.config(**settings, **ALLOWED))
        answers[source] = [line.split(",") for line in out.read_text().splitlines()[1:]]
    assert [row[0] for row in answers["new.txt"]] == [url for url, _ in site.rows]
    assert [row[1] for row in answers["new.txt"]] == [row[1] for row in answers["photos"]]


def test_the_guard_sees_each_address_that_would_be_connected_to(mill, site, tmp_path, monkeypatch):
    """The check is given the address of a name, and of a redirect. A stub resolves names, and all stay on loopback."""
    resolve, check, checked = socket.getaddrinfo, client.check_address, []
    names = {"photos.test": "127.0.0.1", "inner.test": "127.0.0.2"}
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *rest, **more: resolve(names[host], *rest, **more))
    monkeypatch.setattr(client, "check_address", lambda *arguments: checked.append(arguments[0]) or check(*arguments))
    with socket.socket() as inner:
        inner.bind(("127.0.0.2", 0))
        inner.listen()
        port = inner.getsockname()[1]
        site.faults = {
            "/test/red/0.png": f"http://inner.test:{port}/a.png",
            "/test/red/1.png": f"http://127.0.0.2:{port}/a.png",
            "/test/red/2.png": "file:///a.png",
            "/test/red/3.png": "/test/red/3.png",
            "/moved.png": f"http://photos.test:{site.port}/test/red/4.png",
        }
        rows = [*site.rows, (f"http://inner.test:{port}/b.png", "red"), (f"{site.base}/moved.png", "red")]
        found = reasons(mill.ingest(table(tmp_path, rows), download__timeout=5, **ALLOWED))
        inner.setblocking(False)
        with pytest.raises(BlockingIOError):
            inner.accept()
    assert {name for name, reason in found.items() if "private address" in reason} == {"0.png", "1.png", "b.png"}
    assert {name for name, reason in found.items() if "redirects" in reason} == {"2.png", "3.png"}
    assert (len(found), checked.count("127.0.0.2")) == (5, 3)


def test_without_the_setting_no_request_reaches_loopback(mill, site, tmp_path):
    with pytest.raises(DataError, match="download.allow_private"):
        mill.ingest(table(tmp_path, site.rows))
    assert not site.seen


def test_a_table_stays_a_table_if_it_was_one_or_its_urls_are_no_images(mill, site, tmp_path):
    source = table(tmp_path, site.rows)
    mill.ingest(source, source__format="table", source__label="label")
    assert not mill.ingest(source, source__format="")["changed"]
    pages = table(tmp_path, [(url.removesuffix(".png"), label) for url, label in site.rows])
    assert mill.ingest(pages, name="pages", source__label="label", **ALLOWED)["converted"] == 12
    assert not site.seen
    site.files |= {path.removesuffix(".png"): data for path, data in site.files.items()}
    assert mill.ingest(pages, name="named", source__url_column="url", **ALLOWED)["converted"] == len(site.seen) == 12
