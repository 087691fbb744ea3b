"""`shardmill api` as a client meets it."""

import asyncio
import http.client
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import pytest
import requests
from support.data import upload
from support.mill import Mill
from support.payments import api_server, payments, write_rows
from support.prefect import prefect_server
from support.servers import until

from shardmill.api import limits
from shardmill.api.app import app_for
from shardmill.api.batch import Reply
from shardmill.api.metrics import Metrics
from shardmill.storage.store import Store
from shardmill.watch.summaries import summaries

ROWS = {"rows": payments(2, seed=1)}
CUT_SHORT = b'--x\r\nContent-Disposition: form-data; name="files"; filename="a.csv"\r\n\r\na,b\r\n' * 2
TOKEN = {"Authorization": "Bearer s3cret"}


@pytest.fixture(scope="module")
def url(paying):
    with api_server(paying.store, paying.first, SHARDMILL_API_TOKEN="s3cret") as server:
        yield server.url


def test_an_upload_gets_what_predict_prints(url, paying, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    file = write_rows(tmp_path / "new.csv", payments(30, seed=3))
    files = {"files": (file.name, file.read_bytes())}
    reply = requests.post(f"{url}/predict?threshold=0.2", files=files, headers=TOKEN)
    assert reply.json() == paying.cli("predict", "d", file.name, "--threshold", "0.2")


def test_all_but_health_needs_the_token(url, paying):
    assert requests.get(f"{url}/health").json() == {"run": paying.first}
    for method, path in [("POST", "predict"), ("GET", "metrics"), ("GET", "docs"), ("GET", "openapi.json")]:
        ways = [{}, {"headers": {"Authorization": "Bearer s3cre"}}, {"headers": TOKEN}, {"auth": ("me", "s3cret")}]
        body = {"json": ROWS} if method == "POST" else {}
        assert [requests.request(method, f"{url}/{path}", **body, **way).status_code for way in ways] == [
            401,
            401,
            200,
            200,
        ]
    assert 'shardmill_requests_total{status="401"} 2.0' in requests.get(f"{url}/metrics", headers=TOKEN).text


def test_another_address_needs_a_token(paying):
    assert "SHARDMILL_API_TOKEN" in paying.cli("api", "d", "--host", "0.0.0.0", code=2)["error"]["message"]


@pytest.mark.parametrize(
    ("request_", "status", "words"),
    [
        ({"data": b'{"rows": [{"amount": NaN}]}'}, 400, "Send JSON"),
        ({"data": b'{"rows": [{"\xff": 1}]}'}, 400, "Send JSON"),
        ({"data": b'{"rows": [{"a": ' + b"[" * 100_000}, 400, "Send JSON"),
        ({"json": {"rows": []}}, 422, "rows"),
        ({"json": {"rows": [{"amount": 1}]}}, 422, "column items"),
        ({"json": ROWS, "params": {"threshold": "2"}}, 422, "threshold"),
        ({"files": {"file": ("a.csv", b"a")}}, 422, "named files"),
        (
            {"data": CUT_SHORT, "headers": TOKEN | {"Content-Type": "multipart/form-data; boundary=x"}},
            400,
            "ends before",
        ),
        ({"data": iter([b" " * 2**20] * 33)}, 413, "32 MB"),
    ],
    ids=range(9),
)
def test_a_bad_request_is_told_why(url, request_, status, words):
    reply = requests.post(f"{url}/predict", **{"headers": TOKEN} | request_)
    assert reply.status_code == status
    assert words in reply.json()["error"]["message"]


def test_a_large_body_is_refused_before_it_is_sent(url):
    connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=60)
    connection.request("POST", "/predict", headers=TOKEN | {"Content-Length": str(limits.BODY_BYTES + 1)})
    assert connection.getresponse().status == 413


def test_a_full_queue_refuses_at_once_and_those_in_it_are_one_batch():
    release, sizes = threading.Event(), []

    def answer(batch):
        sizes.append(len(batch))
        release.wait()
        return [Reply({"count": 1})] * len(batch)

    async def crowd():
        transport = httpx.ASGITransport(app_for(SimpleNamespace(answer=answer, metrics=Metrics()), None))
        async with httpx.AsyncClient(transport=transport, base_url="http://api") as client:
            waiting = [
                asyncio.create_task(client.post("/predict", json=ROWS)) for _ in range(limits.WAITING_REQUESTS + 1)
            ]
            (first,), _ = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
            release.set()
            return first.result(), await asyncio.gather(*waiting)

    refused, replies = asyncio.run(crowd())
    assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
    assert sum(reply.status_code == 200 for reply in replies) == sum(sizes) == limits.WAITING_REQUESTS
    assert len(sizes) <= 2


def test_an_upload_that_stalls_gives_up_its_place(monkeypatch):
    monkeypatch.setattr(limits, "BODY_SECONDS", 0.05)
    model = SimpleNamespace(answer=None, metrics=Metrics())

    async def stalling():
        yield b"{"
        await asyncio.Event().wait()

    async def send():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app_for(model, None))) as client:
            return await client.post("http://api/predict", content=stalling())

    assert asyncio.run(send()).status_code == 400
    assert model.metrics.registry.get_sample_value("shardmill_waiting_requests") == 0


@pytest.mark.slow
@pytest.mark.parametrize("where", ["disk", "s3"])
def test_it_follows_promotions_outlasts_a_broken_model_and_drops_no_request(paying, tmp_path, request, where):
    if where == "disk":
        mill = Mill(shutil.copytree(paying.store, tmp_path / "copy"))
    else:
        mill = request.getfixturevalue("s3_through")(request.getfixturevalue("minio"))
        upload(shutil.copytree(paying.store, tmp_path / "copy"), mill.store)
    dataset, done = Store(mill.store).dataset("d"), threading.Event()

    def ask():
        replies = []
        while not done.wait(0.02):
            replies.append(requests.post(f"{server.url}/predict", json=ROWS))
        return replies

    def follows(run, replacing):
        assert dataset.promote(run, replacing, "by hand")
        until(lambda: requests.get(f"{server.url}/health").json()["run"] == run, 120)
        assert requests.post(f"{server.url}/predict", json=ROWS).json()["run"] == run

    with api_server(mill.store, "d") as server, ThreadPoolExecutor(1) as client:
        asking = client.submit(ask)
        try:
            follows(paying.second, paying.first)
            follows(paying.first, paying.second)
            dataset.run_folder(paying.second).write("model.keras", b"cut short")
            dataset.promote(paying.second, paying.first, "by hand")
            until(lambda: "shardmill_failed_loads_total 1" in requests.get(f"{server.url}/metrics").text, 120)
            mill.cli("gc", "--keep", "1")
            assert dataset.run_folder(paying.first).stat("model.keras")
        finally:
            done.set()
        replies = asking.result()
    assert {reply.status_code for reply in replies} == {200}
    assert replies[-1].json()["run"] == paying.first
    assert sum(one.work.items for one in summaries(dataset, 2)) >= 2 * (len(replies) + 2)
    assert server.returncode == 0
    mill.cli("gc", "--keep", "1")
    assert not dataset.run_folder(paying.first).stat("model.keras")


@pytest.mark.slow
def test_a_drift_is_an_event_and_a_plot_and_its_summary_has_no_value(paying, tmp_path):
    store = shutil.copytree(paying.store, tmp_path / "copy", ignore=shutil.ignore_patterns("watch"))
    rows = [row | {"amount": 0.123456, "country": "Atlantis"} for row in payments(50, seed=5)]
    with prefect_server(tmp_path / "prefect") as prefect:
        with api_server(store, "d", PREFECT_API_URL=prefect.url) as server:
            for row in rows:
                assert requests.post(f"{server.url}/predict", json={"rows": [row]}).ok
        until(lambda: prefect.events("shardmill.drift"))
        (event,) = prefect.events("shardmill.drift")
        assert (event["event"], event["payload"]["run"]) == ("shardmill.drift.detected", paying.first)
        assert "amount" in event["payload"]["message"]
        assert "The model in use, over the last" in prefect.pages("d-models")[0]["data"]
    kept = "".join(path.read_text() for path in store.glob("datasets/d/watch/*/*.json"))
    assert '"items": 50' in kept
    assert not re.search("Atlantis|'[A-Z]{2}'|below", kept)
    assert "0.123456" not in kept
