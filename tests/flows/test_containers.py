"""Docker and Kubernetes pools, and the Compose file. No daemon and no cluster is asked for anything."""

import json
import os
import shlex
import subprocess
import sys

import pytest
import requests
from support.data import upload, write, write_photos
from support.servers import ROOT, SECRET, Handler, serving

pytestmark = pytest.mark.slow
WORKERS, COMPOSE = ROOT / ".tools/workers", ROOT / ".tools/compose/bin/docker-compose"


def through_workers(*arguments):
    environment = os.environ | {"PYTHONPATH": f"{WORKERS}{os.pathsep}{ROOT / 'tests'}"}
    command = [sys.executable, "-m", "support.container_jobs", *arguments]
    return json.loads(subprocess.check_output(command, env=environment) or "null")


@pytest.fixture
def pools_made(api, needs, s3_mill):
    """`deploy` looks into the store, so S3 is MinIO."""
    needs((WORKERS / "prefect_docker").exists(), "prefect-docker and prefect-kubernetes")
    if not api.find("work_pools", work_pools={"name": {"any_": ["docker"]}}):
        through_workers("pools")


def deploy(folder, settings, code=0):
    """What `shardmill deploy` prints."""
    command = [sys.executable, "-m", "shardmill", "deploy", write(folder / "c.toml", settings)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == code, done.stderr
    return done.stdout + done.stderr


def test_a_docker_job_has_the_image_and_the_gpus_and_its_command_runs_elsewhere(s3_mill, api, pools_made, tmp_path):
    source = upload(write_photos(tmp_path / "p", range(5)), f"{s3_mill.store}-source/boxed")
    said = deploy(
        tmp_path,
        f"""
        store = "{s3_mill.store}"
        source.uri = "{source}"
        [deploy]
        settle_seconds = 0
        pool = "docker"
        image = "shardmill:cpu"
        gpus = 2
        job_variables = {{ mem_limit = "4g", env = {{ AWS_SECRET_ACCESS_KEY = "{SECRET}" }} }}
        train_job_variables.image = "shardmill:gpu"
        """,
    )
    assert "prefect worker start --pool docker --type docker" in said
    ingest, retrain = through_workers("ingest/boxed", "retrain/boxed")
    assert [job["image"] for job in (ingest, retrain)] == ["shardmill:cpu", "shardmill:gpu"]
    assert "DeviceRequests" not in ingest["host_config"]
    (request,) = retrain["host_config"]["DeviceRequests"]
    assert (request["Count"], request["Capabilities"]) == (2, [["gpu"]])
    assert retrain["host_config"]["Memory"] == 4 * 2**30
    assert ingest["command"] == "prefect flow-run execute"
    parameters = json.dumps(api.deployment("ingest", "boxed")["parameters"])
    assert not any(private in parameters for private in (str(tmp_path.parent), SECRET))

    (tmp_path / "app").mkdir()
    image = {name: os.environ[name] for name in os.environ if name != "AWS_SECRET_ACCESS_KEY"}
    command = [sys.executable, "-m", *shlex.split(ingest["command"])]
    subprocess.run(command, cwd=tmp_path / "app", env=image | ingest["environment"], check=True)
    assert len(s3_mill.records("boxed")) == 10


def test_only_training_gets_a_gpu_on_kubernetes_and_the_servers_variables_stay(api, pools_made, tmp_path):
    common = 'store = "s3://data/store"\nsource.uri = "s3://data/pods"\ndeploy.image = "team/shardmill:1"\n'
    common += 'deploy.pool = "docker"\ndeploy.train_pool = "kubernetes"\n'
    first = 'deploy.gpus = 1\ndeploy.job_variables = { mem_limit = "1g", env = { OURS = 1 } }\n'
    assert "--pool kubernetes --type kubernetes" in deploy(tmp_path, common + first)
    retrain, training = through_workers("retrain/pods", "train-step/pods")
    assert "DeviceRequests" not in retrain["host_config"]
    assert (training["image"], training["args"]) == ("team/shardmill:1", ["prefect", "flow-run", "execute"])
    assert training["resources"]["limits"] == {"nvidia.com/gpu": 1}
    assert {"name": "OURS", "value": "1"} in training["env"]

    deployment = api.deployment("train-step", "pods")
    edited = deployment["job_variables"] | {"memory_limit": "8Gi"}
    edited["env"] |= {"THEIRS": "2"}
    requests.patch(f"{api.url}/deployments/{deployment['id']}", json={"job_variables": edited}).raise_for_status()
    deploy(tmp_path, common)
    (training,) = through_workers("train-step/pods")
    assert training["resources"]["limits"] == {"memory": "8Gi"}
    assert {"THEIRS", "OURS"} & {entry["name"] for entry in training["env"]} == {"THEIRS"}


BASE = {"store": "s3://data/store", "source.uri": "s3://data/no", "deploy.pool": "docker", "deploy.image": "i:1"}
REFUSALS = [
    ({"store": "here"}, "store is {folder}/here, which a container of the docker pool docker cannot see"),
    ({"store": "/app/store"}, "store is /app/store"),
    ({"source.uri": "/data-2/p", "deploy.job_variables.volumes": ["/x:/data"]}, "source.uri is /data-2/p"),
    ({"source.uri": "http://127.0.0.1:9/a.zip", "deploy.pool": "kubernetes"}, "kubernetes pool kubernetes cannot see"),
    ({"train.model": "mine:build"}, 'and set code_dir = "/app"'),
    ({"predict.inputs": ["s3://data/new"], "predict.output": "/app/out.csv"}, "predict.output is /app/out.csv"),
    ({"deploy.image": None}, "Prefect's own image, which lacks Shardmill"),
    ({"deploy.pool": "absent"}, "prefect work-pool create absent --type docker"),
    ({"deploy.job_variables.volume": []}, "has no variable volume. Did you mean volumes?"),
    ({"deploy.pool": "plain", "deploy.image": None, "deploy.gpus": 1}, "plain is of type process"),
    ({"deploy.pool": "plain"}, "the process pool plain takes no image"),
    ({"deploy.job_variables.privileged": "very"}, "Prefect refuses"),
    ({"source.uri": "/data/no", "deploy.job_variables.volumes": ["/x:/data:ro"]}, "accepted"),
    ({"train.model": "mine:build", "code_dir": "/app"}, "accepted"),
    ({"train.model": "installed.models:build"}, "accepted"),
]
_TRY_EACH = """
import json, sys
from shardmill.config.load import load_config
from shardmill.deployments.serve import deploy
from shardmill.errors import ShardmillError
for flags in json.loads(sys.argv[1]):
    try:
        deploy(load_config(None, flags))
        print("accepted")
    except ShardmillError as error:
        print(repr(error.args[0]).replace("\\\\'", "'"))
"""


def test_what_a_container_could_not_see_or_use_is_refused(api, pools_made, tmp_path):
    write(tmp_path / "mine.py", "def build(): ...")
    cases = json.dumps([BASE | flags for flags, _ in REFUSALS])
    said = subprocess.check_output([sys.executable, "-c", _TRY_EACH, cases], cwd=tmp_path, text=True)
    for line, (_, expected) in zip(said.splitlines(), REFUSALS, strict=True):
        assert expected.format(folder=tmp_path) in line


def test_prefect_clouds_refusal_of_a_process_pool_is_explained(tmp_path, monkeypatch):
    class FreePlan(Handler):
        def do_GET(self):
            known = {"/api/hello": "hello", "/api/admin/version": "3.9.8"}
            if "csrf" in self.path:
                return self.reply(422, b'{"detail": "CSRF protection is disabled."}')
            return self.reply(200 if self.path in known else 404, json.dumps(known.get(self.path, {})).encode())

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.reply(403, b'{"detail": "Your plan does not support hybrid or push work pools."}')

    with serving(FreePlan) as port:
        monkeypatch.setenv("PREFECT_API_URL", f"http://127.0.0.1:{port}/api")
        said = deploy(tmp_path, 'source.uri = "photos"', code=2)
    assert all(words in said for words in ("does not support hybrid", "free plan", "`shardmill serve` needs no pool"))


def composed(folder, *flags, **variables):
    """The Compose file's services, as Compose reads them."""
    command = [COMPOSE, "--file", ROOT / "deployments/compose.yaml", *flags, "config", "--format", "json"]
    environment = os.environ | {"PWD": str(folder)} | variables
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def test_the_compose_file_joins_its_three_services(needs, tmp_path):
    needs(COMPOSE.exists(), "docker-compose")
    services = composed(tmp_path, S3_PASSWORD=SECRET)
    assert sorted(services) == ["prefect", "s3", "worker"]
    prefect, s3, worker = (services[name] for name in sorted(services))
    assert worker["environment"]["AWS_SECRET_ACCESS_KEY"] == s3["environment"]["AWS_SECRET_ACCESS_KEY"] == SECRET
    assert f"-s3.port={worker['environment']['AWS_ENDPOINT_URL'].removeprefix('http://s3:')}" in s3["command"]
    assert worker["environment"]["PREFECT_API_URL"] == f"http://prefect:{prefect['command'][-1]}/api"
    assert (worker["volumes"][0]["source"], worker["volumes"][0]["target"]) == (str(tmp_path), "/app")
    assert {port["host_ip"] for service in (prefect, s3) for port in service["ports"]} == {"127.0.0.1"}
    assert os.path.isfile(os.path.join(prefect["build"]["context"], prefect["build"]["dockerfile"]))


def test_the_compose_files_api_serves_the_workers_store_on_loopback(needs, tmp_path):
    needs(COMPOSE.exists(), "docker-compose")
    variables = {"S3_PASSWORD": SECRET, "SHARDMILL_MODEL": "my photos", "SHARDMILL_API_TOKEN": "token"}
    services = composed(tmp_path, "--profile", "api", **variables)
    api, worker = services["api"], services["worker"]
    assert api["command"] == ["shardmill", "api", "my photos", "--host", "0.0.0.0", "--port", "8000"]
    assert api["environment"] == worker["environment"] | {"SHARDMILL_API_TOKEN": "token"}
    assert (api["image"], api["volumes"]) == (worker["image"], worker["volumes"])
    assert [(port["host_ip"], port["target"]) for port in api["ports"]] == [("127.0.0.1", 8000)]
