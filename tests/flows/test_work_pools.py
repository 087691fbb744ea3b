"""A real Prefect server and two process workers that share nothing but it and MinIO."""

import contextlib
import json
import os
import subprocess
import sys
from datetime import UTC, datetime
from uuid import uuid4

import psutil
import pytest
import requests
from support import servers
from support.data import write, write_photos

from shardmill.storage.locations import open_folder

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def background(folder, *command, **environment):
    folder.mkdir(exist_ok=True)
    environment = os.environ | {"PREFECT_HOME": str(folder), "SHARDMILL_CACHE": str(folder / "cache")} | environment
    with (folder / "log").open("w") as log:
        process = psutil.Popen(
            [sys.executable, "-m", *map(str, command)], cwd=folder, env=environment, stdout=log, stderr=log
        )
    try:
        yield process
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            for member in [process, *process.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
        process.wait()


@pytest.fixture
def api(tmp_path, monkeypatch):
    port = servers.free_port()
    with background(
        tmp_path / "server", "prefect", "server", "start", "--host", "127.0.0.1", "--port", port, "--no-ui"
    ):
        servers.until(lambda: servers.answers(port, "/api/health"), 200)
        monkeypatch.setenv("PREFECT_API_URL", url := f"http://127.0.0.1:{port}/api")

        def post(path, body=None):
            reply = requests.post(f"{url}/{path}", json=body or {}, timeout=30)
            assert reply.ok, reply.text
            return reply.content and reply.json()

        yield post


def upload(folder, location):
    for file in folder.glob("*/*"):
        open_folder(location).write(file.relative_to(folder).as_posix(), file.read_bytes())
    return location


def test_an_event_retrains_on_two_pools_and_a_failed_training_fails_its_parent(s3_mill, api, tmp_path):
    source = upload(write_photos(tmp_path / "p", range(20)), f"{s3_mill.store}-source/p")
    secret = {name: os.environ[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")}
    script = f"from prefect.blocks.system import Secret; Secret(value={secret!r}).save('keys')"
    subprocess.run([sys.executable, "-c", script], check=True)
    deploy = '[deploy]\nsettle_seconds = 0\ntrain_pool = "gpu"\ncredentials_block = "keys"\n'
    write(tmp_path / "c.toml", f'source.uri = "{source}"\ntrain.model = "softmax"\n{deploy}')
    assert s3_mill.cli("deploy", "c.toml")["pools"] == ["gpu", "shardmill"]
    deployments = api("deployments/filter")
    assert servers.SECRET not in json.dumps(deployments)
    retrain = next(found for found in deployments if found["entrypoint"].endswith("retrain"))

    def ended(count):
        runs = api("flow_runs/filter", {"deployments": {"id": {"any_": [retrain["id"]]}}, "sort": "START_TIME_ASC"})
        return len(runs) == count and all(run["end_time"] for run in runs) and runs

    blind = {"AWS_ACCESS_KEY_ID": "none", "AWS_SECRET_ACCESS_KEY": "none", "PREFECT_WORKER_QUERY_SECONDS": "1"}
    worker = ("prefect", "worker", "start", "--type", "process", "--pool")
    with (
        background(tmp_path / "cpu", *worker, "shardmill", **blind),
        background(tmp_path / "gpu", *worker, "gpu", **blind),
    ):
        event = {"event": "shardmill.data.arrived", "resource": {"prefect.resource.id": "shardmill.dataset.p"}}
        api("events", [event | {"id": str(uuid4()), "occurred": datetime.now(UTC).isoformat()}])
        assert servers.until(lambda: ended(1), 300, pause=1)[0]["name"] == "retrain p@1: promoted"
        config = retrain["parameters"]["config"] | {"train": {"model": "absent:build"}}
        api(f"deployments/{retrain['id']}/create_flow_run", {"parameters": {"config": config}})
        state = servers.until(lambda: ended(2), 300, pause=1)[1]["state"]
    assert (state["type"], "cannot load absent:build" in state["message"]) == ("FAILED", True)
    assert ["Epoch 1/10" in (tmp_path / pool / "log").read_text() for pool in ("cpu", "gpu")] == [False, True]
    wanted = {"shardmill.version.published", "shardmill.model.promoted", "shardmill.run.failed"}
    ours = {"filter": {"event": {"prefix": ["shardmill."]}}}
    servers.until(lambda: wanted <= {found["event"] for found in api("events/filter", ours)["events"]}, pause=1)


def test_the_yaml_file_deploys_with_prefects_own_command(api, tmp_path):
    api("work_pools/", {"name": "shardmill", "type": "process"})
    environment = os.environ | {"SHARDMILL_SOURCE": "/data/photos", "SHARDMILL_STORE": "/data/store"}
    command = ["prefect", "--no-prompt", "deploy", "--prefect-file", servers.ROOT / "deployments/prefect.yaml", "--all"]
    subprocess.run([sys.executable, "-m", *command], cwd=tmp_path, env=environment, check=True)
    (deployment,) = api("deployments/filter")
    assert deployment["parameters"]["config"]["source"]["uri"] == "/data/photos"
