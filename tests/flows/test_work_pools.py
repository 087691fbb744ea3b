"""Process workers that share nothing but the Prefect server and MinIO."""

import json
import os
import re
import subprocess
import sys

import pytest
import requests
from support.data import upload, write, write_photos
from support.prefect import background
from support.servers import ROOT, SECRET, until

pytestmark = pytest.mark.slow
HOSTS = 'train.hosts = 2\ntrain.address = "127.0.0.1"\ntrain.device = "cpu"\n'


def worker(folder, pool, **environment):
    command = ("prefect", "worker", "start", "--type", "process", "--pool", pool)
    return background(folder / pool, *command, PREFECT_WORKER_QUERY_SECONDS="1", **environment)


def first_run(api, flow, dataset):
    """The first that was not scheduled for later."""
    started = until(lambda: [run for run in api.runs(flow, dataset) if run["start_time"]], 200, pause=0.5)
    return api.ended(started[0]["id"], 300)


def test_an_event_retrains_on_two_pools_and_a_failed_training_fails_its_parent(s3_mill, api, tmp_path):
    source = upload(write_photos(tmp_path / "p", range(20)), f"{s3_mill.store}-source/pooled")
    secret = {name: os.environ[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
    script = f"from prefect.blocks.system import Secret; Secret(value={secret!r}).save('keys')"
    subprocess.run([sys.executable, "-c", script], check=True)
    deploy = '[deploy]\nsettle_seconds = 0\npool = "cpu"\ntrain_pool = "gpu"\ncredentials_block = "keys"\n'
    write(tmp_path / "c.toml", f'source.uri = "{source}"\ntrain.model = "softmax"\n{HOSTS}{deploy}')
    assert s3_mill.cli("deploy", "c.toml")["pools"] == ["cpu", "gpu"]

    blind = {"AWS_ACCESS_KEY_ID": "none", "AWS_SECRET_ACCESS_KEY": "none"}
    with worker(tmp_path, "cpu", **blind), worker(tmp_path, "gpu", **blind):
        subprocess.run([sys.executable, ROOT / "examples/announce_new_data.py", "pooled"], check=True)
        assert first_run(api, "retrain", "pooled")["name"] == "retrain pooled@1: promoted"
        state = api.ended(api.start("retrain", "pooled", train={"model": "absent:build"}), 300)["state"]
    assert (state["type"], "cannot load absent:build" in state["message"]) == ("FAILED", True)
    assert [run["device"] for run in s3_mill.cli("show", "pooled")["runs"]] == ["2 x CPU of 2 hosts"]
    assert ["Epoch 1/10" in (tmp_path / pool / "log").read_text() for pool in ("cpu", "gpu")] == [False, True]
    wanted = {"shardmill.version.published", "shardmill.model.promoted", "shardmill.run.failed"}
    until(lambda: wanted <= {e["event"] for e in api.events("shardmill.") if e["payload"].get("dataset") == "pooled"})
    assert SECRET not in json.dumps([api.find(what) for what in ("deployments", "flow_runs", "logs")])


def test_a_published_version_can_start_training(mill, api, tmp_path):
    write_photos(tmp_path / "chained", range(20))
    deploy = '[deploy]\nsettle_seconds = 0\npool = "chained"\ntrain_on_publish = true\n'
    mill.cli("deploy", write(tmp_path / "c.toml", f'source.uri = "chained"\ntrain.model = "softmax"\n{HOSTS}{deploy}'))
    with worker(tmp_path, "chained"):
        subprocess.run([sys.executable, "-m", "prefect", "deployment", "run", "ingest/chained"], check=True)
        assert first_run(api, "train", "chained")["state_type"] == "COMPLETED"
    assert mill.cli("show", "chained")["promoted"]["version"] == 1
    assert [run["device"] for run in mill.cli("show", "chained")["runs"]] == ["2 x CPU of 2 hosts"]


def test_a_run_on_a_process_pool_goes_from_photos_to_a_model_whose_report_the_dashboard_serves(mill, api, tmp_path):
    write_photos(tmp_path / "worked", range(20))
    config = 'source.uri = "worked"\ntrain.model = "softmax"\n[deploy]\nsettle_seconds = 0\npool = "worked"\n'
    assert mill.cli("deploy", write(tmp_path / "c.toml", config))["workers"] == {"worked": "process"}
    with worker(tmp_path, "worked"):
        run = api.post(
            f"deployments/{api.deployment('retrain', 'worked')['id']}/create_flow_run", parameters={"epochs": None}
        )
        run = api.ended(run["id"], 300)
    assert (run["name"], run["work_pool_name"]) == ("retrain worked@1: promoted", "worked")
    link = re.search(r"\[Report\]\((.*?)\)", api.pages("worked-summary")[0]["data"])[1]
    in_use = mill.cli("predict", "worked", "worked/red/0.png")["run"]
    assert in_use in requests.get(api.dashboard + link, timeout=60).text


def test_the_yaml_file_deploys_with_prefects_own_command(mill, api, tmp_path):
    source = write_photos(tmp_path / "p", range(5))
    for file in source.glob("*/*"):
        os.utime(file, (1, 1))  # Long settled.
    environment = os.environ | {"SHARDMILL_NAME": "plain", "SHARDMILL_SOURCE": source, "SHARDMILL_STORE": mill.store}
    command = ["prefect", "--no-prompt", "deploy", "--prefect-file", ROOT / "deployments/prefect.yaml", "--all"]
    with worker(tmp_path, "shardmill"):
        until(lambda: api.find("work_pools", work_pools={"name": {"any_": ["shardmill"]}}))
        subprocess.run([sys.executable, "-m", *command], cwd=tmp_path, env=environment, check=True)
        assert all(api.deployment(flow, "plain") for flow in ("ingest", "train", "pipeline", "retrain", "tune"))
        assert api.deployment("train", "plain")["concurrency_options"]["grace_period_seconds"] == 1800
        assert api.ended(api.start("ingest", "plain"))["name"] == "ingest plain@1"
    assert len(mill.records("plain")) == 10
