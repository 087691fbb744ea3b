"""Against real Prefect servers: the embedded one, the one that `ui` starts, and the one that `serve` starts."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest
import requests
from playwright.sync_api import sync_playwright
from support.data import numbered_images, write, write_idx, write_photos
from support.servers import free_port, until

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def started(mill, *arguments):
    """Yields the dashboard's address, and a function that queries its API."""
    with open("server.log", "a") as log:
        process = subprocess.Popen(mill.command(*arguments, "--port", free_port()), stdout=subprocess.PIPE, stderr=log)
    try:
        url = json.loads(process.stdout.readline())["dashboard"]
        yield url, lambda what, **body: requests.post(f"{url}/api/{what}/filter", json=body, timeout=30).json()
    finally:
        process.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(20)
        process.kill()


def test_local_runs_can_be_read_in_the_dashboard(mill, tmp_path, needs, monkeypatch):
    needs(shutil.which("chromium"), "Chromium")
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "prefect"))
    result = mill.cli(
        "run",
        write_idx(tmp_path / "digits", *numbered_images(400)),
        "--model",
        "softmax",
        "--epochs",
        2,
        "--set",
        "split.test=0.2",
    )
    script = (
        "import shardmill as s; print(s.flows.ingest(s.Config(store='store', source={'uri': 'digits'}))['changed'])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
    with started(mill, "ui") as (url, query):
        runs = {run["name"]: run["id"] for run in query("flow_runs")}
        assert runs.keys() == {"pipeline digits", "ingest digits: nothing new"}
        tasks = query("task_runs", flow_runs={"id": {"any_": [runs["pipeline digits"]]}})
        assert {task["state_type"] for task in tasks} == {"COMPLETED"}
        assert sum(task["name"].startswith("Shard ") for task in tasks) == sum(
            len(s["shards"]) for s in result["ingest"]["splits"].values()
        )
        artifacts = query("artifacts")
        assert {f"digits-{key}" for key in ("dataset-card", "shards", "metrics", "plots")} <= {
            a["key"] for a in artifacts
        }
        assert {a["data"] for a in artifacts if a["type"] == "progress"} == {100}
        assert any(entry["message"].startswith("Epoch 2/2") for entry in query("logs"))
        with sync_playwright() as playwright:
            flags = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
            page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
            page.goto(f"{url}/v2/runs/flow-run/{runs['pipeline digits']}")
            page.get_by_text("Training on the").first.wait_for()
            page.screenshot(path=tmp_path / "run.png")
            page.goto(f"{url}/v2/artifacts/artifact/{next(a['id'] for a in artifacts if a['key'] == 'digits-plots')}")
            page.wait_for_function("document.querySelector('img[alt=\"Confusion matrix\"]')?.naturalWidth > 100")
            page.screenshot(path=tmp_path / "plots.png")


def test_serve_turns_new_photos_into_a_promoted_model(mill, tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "prefect"))
    write_photos(tmp_path / "p", range(30))
    write(
        tmp_path / "c.toml",
        'source.uri = "p"\n[train]\nmodel = "softmax"\nbatch_size = 8\n[deploy]\ninterval = 10\nsettle_seconds = 3\n',
    )
    with started(mill, "serve", "c.toml") as (_, query):
        assert len({deployment["global_concurrency_limit"]["id"] for deployment in query("deployments")}) == 1
        until(lambda: "retrain p@1: promoted" in [run["name"] for run in query("flow_runs")], 200, pause=1)
        for file in write_photos(tmp_path / "new", range(30), ["blue"]).glob("*/*"):
            os.utime(file, (1, 1))  # Settled all at once, so that they make one version.
        (tmp_path / "new/blue").rename(tmp_path / "p/blue")
        until(lambda: "retrain p@2: promoted" in [run["name"] for run in query("flow_runs")], 200, pause=1)
        until(lambda: "NothingNew" in [run["state_name"] for run in query("flow_runs")], 200, pause=1)
    assert mill.cli("predict", "p", "p/blue/0.png")["predictions"][0]["class"] == "blue"
    with started(mill, "serve", "c.toml") as (_, query):
        assert len(query("deployments")) == 4


def test_a_local_dask_cluster_writes_the_same_shards(mill, s3_mill, tmp_path):
    source = write_photos(tmp_path / "p", range(20))
    results = s3_mill.cli("ingest", source, "--set", "ingest.cluster=local"), mill.ingest(source)
    assert (
        len({tuple(shard.rpartition("/")[2] for shard in result["splits"]["train"]["shards"]) for result in results})
        == 1
    )


def test_ctrl_c_ends_every_child_and_publishes_nothing(mill, tmp_path):
    source = write_idx(tmp_path / "i", *numbered_images(4000))
    process = psutil.Popen(
        mill.command("run", source, "--set", "shards.target_mb=0.002"), stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    until(lambda: list(tmp_path.glob("store/datasets/i/shards/*.tfrecord")), 200, pause=0.01)
    children = process.children(recursive=True)
    process.send_signal(signal.SIGINT)
    output, errors = process.communicate(timeout=60)
    assert (process.returncode, json.loads(output)["error"]["code"], b"Traceback" in errors) == (
        130,
        "interrupted",
        False,
    )
    until(lambda: all(not child.is_running() or child.status() == "zombie" for child in children), 10)
    assert not list(tmp_path.glob("store/datasets/i/versions/*"))
