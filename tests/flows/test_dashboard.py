"""What an operator who has only the dashboard can find out and do. The tests share one server and one history."""

import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from urllib.parse import quote

import pytest
import requests
from support import servers
from support.data import write, write_photos
from support.prefect import background, browser_page, prefect_server
from support.servers import until

pytestmark = pytest.mark.slow

HISTORY = """
import json, sys, shardmill
from pathlib import Path
from support.data import write_photos

def retrain(uri="p", floor=None, **train):
    settings = {"train": {"model": "softmax", "batch_size": 8, **train}, "retrain": {"floor": floor}}
    return shardmill.flows.retrain(shardmill.Config(store=sys.argv[1], source={"uri": uri}, **settings))

write_photos(Path("q"), range(30))
retrain("q", floor=2)
write_photos(Path("p"), range(30))
first = retrain()
retrain()
retrain()
write_photos(Path("p"), range(100, 250), ["red"], "green")
second = retrain(epochs=7)
print(json.dumps([first["train"], second["train"], second["ingest"]["warnings"], second["audit"]]))
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory, minio):
    """It has the credentials for MinIO, which holds the store."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in servers.s3_environment(minio).items():
            patch.setenv(name, value)
        with prefect_server(tmp_path_factory.mktemp("server")) as running:
            yield running


@pytest.fixture(scope="module")
def history(server, tmp_path_factory):
    """A model that is in use, two checks that found nothing, and a model that has learnt from wrong labels."""
    store = "s3://data/dashboard"
    environment = os.environ | {"PREFECT_API_URL": server.url, "PYTHONPATH": str(servers.ROOT / "tests")}
    command = [sys.executable, "-c", HISTORY, store]
    printed = subprocess.check_output(command, cwd=tmp_path_factory.mktemp("history"), env=environment)
    in_use, refused, warnings, audit = json.loads(printed)
    assert warnings
    return SimpleNamespace(store=store, in_use=in_use, refused=refused, warnings=warnings, audit=audit)


@pytest.fixture(scope="module")
def page(history):
    if not shutil.which("chromium"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    with browser_page() as opened:
        yield opened


def artifact_as_drawn(page, heading=""):
    """Prefect draws an artifact late, and from scratch whenever a query returns. So one script both waits and reads."""
    script = """heading => {
        const shown = document.querySelector("[data-testid=markdown-display]");
        const headings = [...(shown?.querySelectorAll("h1, h2, h3") ?? [])];
        return headings.some(one => one.checkVisibility() && one.innerText.includes(heading))
            && {text: shown.innerText, overflow: shown.scrollWidth - shown.clientWidth};
    }"""
    return page.wait_for_function(script, arg=heading).json_value()


def test_the_list_of_runs_has_the_real_ones_and_the_latest_check(api, history):
    assert {(run["name"], run["state_name"]) for run in api.find("flow_runs") if " p" in run["name"]} == {
        ("retrain p@1: promoted", "Completed"),
        ("retrain p: nothing new", "NothingNew"),
        ("retrain p@2: waits for you", "WaitsForYou"),
        ("retrain q@1: not promoted", "NotPromoted"),
    }
    assert len(api.named("retrain p: nothing new")) == 1
    assert api.named("retrain p@2: waits for you")[0]["state_type"] == "FAILED"
    assert not api.find("artifacts", artifacts={"type": {"any_": ["progress"]}})


def test_the_message_and_the_last_log_line_give_the_score_the_verdict_and_the_locations(api, history):
    (run,), refused = api.named("retrain p@2: waits for you"), history.refused

    def last_line():
        (line,) = api.find("logs", logs={"flow_run_id": {"any_": [run["id"]]}}, sort="TIMESTAMP_DESC", limit=1)
        return line["message"] if line["message"].startswith("Finished") else None

    score = f"test {refused['metric']} of {refused['metrics']['test'][refused['metric']]:.4g}"
    facts = [
        score,
        "Waits for you.",
        "--accept",
        f"in use is {history.in_use['run']}",
        refused["report"],
        refused["model"],
        "New records since version 1: 150. Suspect labels among them:",
        *(warning["message"] for warning in history.warnings),
    ]
    for text in (run["state"]["message"], until(last_line)):
        assert [fact for fact in facts if fact not in text] == []


def test_from_a_run_an_operator_finds_the_model_in_use_its_reason_its_rivals_and_its_report(api, history, page):
    (run,) = api.named("retrain p@2: waits for you")
    page.goto(f"{api.dashboard}/v2/runs/flow-run/{run['id']}?tab=Artifacts")
    page.get_by_test_id("flow-run-artifacts-grid").get_by_role("link").first.click()
    page.get_by_role("link", name="All models of p").click()
    page.locator("a[href*='/artifacts/artifact/']").first.click()
    shown = artifact_as_drawn(page, f"In use: {history.in_use['run']}")["text"]
    assert re.search(r"why\s+It is the first model", shown)
    assert re.search(rf"{history.refused['run']}\t2\t.*waits for you\n{history.in_use['run']}\t1\t.*in use", shown)
    assert re.search(rf"train.epochs.*\n{history.refused['run']}\t.*7", shown)
    page.wait_for_function("document.querySelector('img[alt=\"The score over versions\"]')?.naturalWidth > 100")
    page.get_by_role("link", name="Open the full report").click()
    page.get_by_role("heading", name="Verdict: promoted").wait_for()
    assert page.get_by_alt_text("Learning curves").first.bounding_box()["height"] > 100


def test_no_page_prints_over_the_side_panel(api, history, page):
    for key in ("summary", "models", "dataset-card", "shards", "drift", "metrics", "plots", "verdict", "new-records"):
        page.goto(f"{api.dashboard}/v2/artifacts/artifact/{api.pages(f'p-{key}')[0]['id']}")
        assert artifact_as_drawn(page)["overflow"] == 0, key


def test_every_report_in_s3_opens_from_its_page_and_its_location_can_be_copied(api, history, page):
    summary = api.pages("p-summary")[0]
    page.goto(f"{api.dashboard}/v2/artifacts/artifact/{summary['id']}")
    shown = artifact_as_drawn(page, "Summary")["text"]
    assert [warning for warning in history.warnings if warning["message"] not in shown] == []
    links = re.findall(r"\]\((/shardmill/.*?)\)", summary["data"] + api.pages("p-models")[0]["data"])
    assert {link.partition("/datasets/p/")[2].split("/")[0] for link in links} == {"runs", "reports", "audits"}
    assert {requests.get(api.dashboard + link, timeout=60).status_code for link in links} == {200}

    page.goto(f"{api.dashboard}/v2/artifacts/artifact/{api.pages('p-new-records')[0]['id']}")
    lines = artifact_as_drawn(page, "New in p@2")["text"].splitlines()
    assert history.audit["report"].startswith("s3://")
    assert {history.audit["report"], history.audit["csv"]} <= set(lines)
    page.get_by_role("link", name="Open the whole page").click()
    photo = page.locator(".gallery img").first
    for is_enlarged in (True, False):
        photo.click()
        assert (photo.bounding_box()["height"] > 900) == is_enlarged


def test_only_reports_that_a_page_links_to_are_served(api, history, tmp_path):
    def get(location):
        return requests.get(f"{api.dashboard}/shardmill/report?at={quote(str(location))}", timeout=60)

    report = history.in_use["report"]
    assert history.in_use["run"] in get(report).text
    assert get(report).headers["Content-Security-Policy"].startswith("sandbox;")
    unlinked = write(tmp_path / "datasets/p/runs/p-v1-0123abcd/report.html", "private")
    others = [history.in_use["model"], history.in_use["config"], f"{report}/../run.json", history.store, unlinked, ""]
    assert {get(location).status_code for location in others} == {404}


def test_a_rollback_by_hand_shows_at_once(api, history, mill):
    mill.store = history.store
    mill.cli("promote", history.refused["run"])
    assert f"## In use: {history.refused['run']}" in api.pages("p-models")[0]["data"]
    promotions = [event["payload"] for event in api.events("shardmill.model.promoted")]
    assert {(one["run"], one["replaced"]) for one in promotions} == {
        (history.in_use["run"], None),
        (history.refused["run"], history.in_use["run"]),
    }
    mill.cli("promote", history.in_use["run"])


def test_runs_that_are_submitted_at_once_are_all_taken(api):
    """Each reads its deployment and then writes. Prefect's own server answers 503 if another has written in between."""
    deployment = api.post("deployments/", name="busy", flow_id=api.post("flows/", name="busy")["id"])["id"]
    url = f"{api.url}/deployments/{deployment}/create_flow_run"
    with ThreadPoolExecutor(8) as threads:
        statuses = threads.map(lambda _: requests.post(url, json={"name": "busy"}, timeout=120).status_code, range(24))
    assert list(statuses) == [201] * 24


def test_a_run_from_the_form_has_its_name_and_its_changes_and_reads_no_photo_again(api, page, tmp_path):
    for file in write_photos(tmp_path / "formed", range(20)).glob("*/*"):
        os.utime(file, (1, 1))
    write_photos(tmp_path / "formed", range(20, 22))
    config = write(tmp_path / "c.toml", 'source.uri = "formed"\ntrain.model = "softmax"\ndeploy.settle_seconds = 3600')
    with background(tmp_path / "home", "shardmill", "serve", config):
        until(lambda: "The dashboard is at" in (tmp_path / "home/log").read_text(), 300)
        first = api.ended(api.start("ingest", "formed"), 300)
        page.goto(f"{api.dashboard}/v2/deployments/deployment/{api.deployment('pipeline', 'formed')['id']}/run")
        page.get_by_label("Run Name").fill("my-trial")
        assert page.get_by_text("Passes over the train split.").bounding_box()["y"] < 600
        assert page.locator("form").bounding_box()["height"] < 2000
        assert not page.get_by_text("Property is type").count()
        page.get_by_role("spinbutton").first.fill("3")
        with page.expect_response("**/create_flow_run") as reply:
            page.get_by_role("button", name="Submit").click()
        run = api.ended(reply.value.json()["id"], 400)
        later = api.ended(api.start("retrain", "formed"), 300)
    assert "is already trained and judged" in later["state"]["message"]  # It keeps the 3 epochs, as the form says.
    assert "4 files are too new" in first["state"]["message"]
    assert (run["name"], run["state_type"]) == ("my-trial", "COMPLETED")
    (recorded,) = tmp_path.glob("home/shardmill-store/datasets/formed/runs/*/run.json")
    assert json.loads(recorded.read_text())["epochs"] == 3
    tasks = {task["name"].split()[0] for task in api.find("task_runs", flow_runs={"id": {"any_": [run["id"]]}})}
    assert ("scan" in tasks, "encode" in tasks) == (True, False)
    with pytest.raises(AssertionError, match="Validation failed"):
        api.start("ingest", "formed", shards={"target_mb": "large"})
