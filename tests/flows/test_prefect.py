"""The Prefect servers that Shardmill starts: the embedded one, and those of `ui` and `serve`."""

import contextlib
import csv
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from collections import Counter
from urllib.parse import urlsplit

import psutil
import pytest
import requests
from support.data import numbered_images, write, write_idx, write_photos
from support.prefect import Api, Gated, browser_page, cancel_in_the_dashboard, is_gone
from support.servers import answers, free_port, until

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def fresh_home(tmp_path, monkeypatch):
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "prefect"))


@contextlib.contextmanager
def started(mill, *arguments, auth=None):
    with open("server.log", "a") as log:
        process = subprocess.Popen(mill.command(*arguments, "--port", free_port()), stdout=subprocess.PIPE, stderr=log)
    try:
        yield Api(json.loads(process.stdout.readline())["dashboard"], auth)
    finally:
        process.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(20)
        process.kill()


def test_local_runs_can_be_read_in_the_dashboard(mill, tmp_path, needs):
    needs(shutil.which("chromium"), "Chromium")
    source = write_idx(tmp_path / "digits", *numbered_images(400))
    result = mill.cli("run", source, "--model", "softmax", "--epochs", 2, "--set", "split.test=0.2")
    script = (
        "import shardmill as s; print(s.flows.ingest(s.Config(store='store', source={'uri': 'digits'}))['changed'])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
    with started(mill, "ui") as api:
        runs = {run["name"]: run["id"] for run in api.find("flow_runs")}
        assert runs.keys() == {"pipeline digits", "ingest digits: nothing new"}
        tasks = api.find("task_runs", flow_runs={"id": {"any_": [runs["pipeline digits"]]}})
        assert {task["state_type"] for task in tasks} == {"COMPLETED"}
        shards = sum(len(split["shards"]) for split in result["ingest"]["splits"].values())
        once = dict.fromkeys(("download", "scan", "encode", "plan", "publish", "train", "evaluate", "promote"), 1)
        assert Counter(task["name"].split()[0] for task in tasks) == once | {"convert": shards, "validate": shards}
        artifacts = api.find("artifacts")
        keyed = {artifact["key"]: artifact["id"] for artifact in artifacts}
        assert {f"digits-{key}" for key in ("dataset-card", "shards", "metrics", "plots", "models")} <= keyed.keys()
        assert not [artifact for artifact in artifacts if artifact["type"] == "progress"]
        assert any(entry["message"].startswith("Epoch 2/2") for entry in api.find("logs"))
        with browser_page() as page:
            page.goto(f"{api.dashboard}/v2/runs/flow-run/{runs['pipeline digits']}")
            page.get_by_text("Training on the").first.wait_for()
            page.goto(f"{api.dashboard}/v2/artifacts/artifact/{keyed['digits-plots']}")
            page.wait_for_function("document.querySelector('img[alt=\"Confusion matrix\"]')?.naturalWidth > 100")
            page.goto(f"{api.dashboard}/v2/artifacts/artifact/{keyed['digits-summary']}")
            page.get_by_role("link", name="Report", exact=True).click()
            page.get_by_role("heading", name="softmax on digits@1").wait_for()


def test_serve_promotes_on_new_photos_and_not_on_wrong_labels(mill, tmp_path):
    def arrive(*photos):
        """All at once and long settled, so that they make one version."""
        folder = write_photos(tmp_path / "new", *photos)
        for file in folder.glob("*/*"):
            os.utime(file, (1, 1))
        (name,) = os.listdir(folder)
        (tmp_path / "p" / name).mkdir(exist_ok=True)
        (folder / name).rename(tmp_path / "p" / name / "batch")

    def wait_for(name):
        return until(lambda: [run for run in api.find("flow_runs") if run["name"] == name], 200, pause=1)[0]

    write_photos(tmp_path / "p", range(30))
    settings = '[train]\nmodel = "softmax"\nbatch_size = 8\n[deploy]\ninterval = 10\nsettle_seconds = 3\n'
    recipe = 'source.read = [{ files = "{label}/**/*", as = "image" }]\n'
    with started(mill, "serve", write(tmp_path / "c.toml", f'source.uri = "p"\n{recipe}{settings}')) as api:
        wait_for("retrain p@1: promoted")
        arrive(range(30), ["blue"])
        wait_for("retrain p@2: promoted")
        arrive(range(100, 250), ["red"], "green")
        refused = api.ended(wait_for("retrain p@3: waits for you")["id"])
        check = "retrain p: nothing new, a model waits for you"
        until(lambda: "NothingNew" in [run["state_name"] for run in api.named(check)], 200, pause=1)
        (verdict,) = api.find(
            "artifacts", artifacts={"key": {"any_": ["p-verdict"]}, "flow_run_id": {"any_": [refused["id"]]}}
        )
    assert (refused["state_name"], "Verdict: waits for you" in verdict["data"]) == ("WaitsForYou", True)
    found = mill.cli("predict", "p", "p/blue/batch/0.png", "p/green/0.png")
    assert [one["class"] for one in found["predictions"]] == ["blue", "green"]
    assert found["run"].startswith("p-v2-")
    logged = (tmp_path / "server.log").read_text()
    assert (logged.count("Training on the CPU"), "TypeError" in logged) == (3, False)


def test_a_served_run_leaves_files_that_are_still_arriving_behind_a_password(mill, tmp_path, monkeypatch):
    for name in ("PREFECT_SERVER_API_AUTH_STRING", "PREFECT_API_AUTH_STRING"):
        monkeypatch.setenv(name, "admin:open sesame")
    for file in write_photos(tmp_path / "p", range(10)).glob("*/*"):
        os.utime(file, (1, 1))
    write_photos(tmp_path / "p", range(10, 13))
    config = write(tmp_path / "c.toml", 'source.uri = "p"\ndeploy.settle_seconds = 3600\n')
    with started(mill, "serve", config, auth=("admin", "open sesame")) as api:
        assert requests.post(f"{api.url}/deployments/filter", timeout=30).status_code == 401
        assert api.ended(api.start("ingest", "p"))["name"] == "ingest p@1"
        (link,) = re.findall(r"\]\((/shardmill/.*?)\)", api.pages("p-summary")[0]["data"])
        passwords = (None, ("admin", "wrong"), ("admin", "open sesame"))
        statuses = [requests.get(api.dashboard + link, auth=auth, timeout=60).status_code for auth in passwords]
        assert statuses == [401, 401, 200]
    assert len(mill.records("p")) == 20
    assert mill.cli("ingest", config, "--direct")["converted"] == 6  # By hand, every file is taken.


def test_a_served_config_labels_a_folder_on_its_schedule(mill, tmp_path):
    mill.run(write_photos(tmp_path / "p", range(10)), train__model="softmax", train__epochs=1)
    settings = '[predict]\ninputs = ["p/red"]\noutput = "out/{time}.csv"\n[deploy]\npredict_cron = "0 3 1 1 *"\n'
    with started(mill, "serve", write(tmp_path / "c.toml", f'name = "d"\nsource.uri = "p"\n{settings}')) as api:
        deployment = api.deployment("predict", "d")
        assert [one["schedule"]["cron"] for one in deployment["schedules"]] == ["0 3 1 1 *"]
        assert deployment["global_concurrency_limit"]["name"] != "shardmill-d"
        assert api.ended(api.start("predict", "d"))["state"]["message"].startswith("10 predictions by d-v1-")
        assert "d-predictions" in [artifact["key"] for artifact in api.find("artifacts")]
    [output] = (tmp_path / "out").iterdir()
    assert [row["id"] for row in csv.DictReader(output.read_text().splitlines())] == list("0123456789")


def test_several_serves_share_one_server_in_which_cancel_works_and_which_outlives_the_first(mill, tmp_path, needs):
    needs(shutil.which("chromium"), "Chromium")
    first, second, third = (Gated(tmp_path / name) for name in "abc")
    second.close("convert")
    with contextlib.ExitStack() as earlier, pytest.MonkeyPatch.context() as patch:
        patch.setenv("GATES", str(second.folder))
        api = earlier.enter_context(started(mill, "serve", first.config))
        with started(mill, "serve", second.config, third.config) as joined:
            assert joined.dashboard == api.dashboard
            run = api.start("ingest", second.name)
            worker = second.held("convert")
            cancel_in_the_dashboard(api, run)
            until(lambda: is_gone(worker), 10)
            assert api.ended(run)["state_type"] == "CANCELLED"
            second.open("convert")

            by_hand = subprocess.run(mill.command("ingest", first.config), capture_output=True, text=True, check=True)
            assert "embedded server" not in by_hand.stderr
            earlier.close()
            until(lambda: answers(urlsplit(api.url).port, "/api/health"), 200)
            assert api.ended(api.start("ingest", third.name))["name"] == f"ingest {third.name}@1"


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
    until(lambda: all(map(is_gone, children)), 10)
    assert not list(tmp_path.glob("store/datasets/i/versions/*"))
