"""What a job that trains gets from a container pool. Prefect's own workers build the jobs, and none is started."""

import json
import os
import subprocess
import sys

import pytest
from support.servers import ROOT

pytestmark = pytest.mark.slow
WORKERS = ROOT / ".tools/workers"

# Deploys each set of settings, and prints the refusal, or each flow's deployment and its next job.
_DEPLOY_EACH = """
import asyncio, json, sys
from prefect import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from support.container_jobs import WORKERS
from shardmill.config.load import load_config
from shardmill.deployments.serve import deploy
from shardmill.errors import ConfigError

async def job_of(flow):
    async with get_client() as client:
        deployment = await client.read_deployment_by_name(f"{flow}/gpu-jobs")
        pool = await client.read_work_pool(deployment.work_pool_name)
        job = await WORKERS[pool.type].job_configuration.from_template_and_values(
            pool.base_job_template, deployment.job_variables, client=client
        )
        return job.model_dump(mode="json") | {"deployment": deployment.model_dump(mode="json")}

with get_client(sync_client=True) as client:
    for kind, worker in WORKERS.items():
        template = worker.get_default_base_job_template()
        client.create_work_pool(WorkPoolCreate(name=f"gpu-{kind}", type=kind, base_job_template=template))
for flags in json.loads(sys.argv[1]):
    try:
        deploy(load_config(None, flags))
        print(json.dumps([asyncio.run(job_of(flow)) for flow in ("retrain", "train")]))
    except ConfigError as error:
        print(json.dumps(str(error)))
"""
BASE = {"name": "gpu-jobs", "store": "s3://data/store", "source.uri": "s3://data/p", "deploy.image": "i:1"}
DOCKER = BASE | {"deploy.pool": "gpu-docker", "deploy.train_pool": "gpu-docker"}
KUBERNETES = BASE | {"deploy.pool": "gpu-kubernetes", "deploy.train_pool": "gpu-kubernetes", "deploy.gpus": 2}


def test_a_job_must_use_its_gpus_has_shared_memory_is_reachable_and_is_removed(api, needs, s3_mill):
    needs((WORKERS / "prefect_docker").exists(), "prefect-docker and prefect-kubernetes")
    cases = [
        DOCKER | {"deploy.gpus": 2},
        DOCKER | {"train.hosts": 2},
        DOCKER | {"train.hosts": 2, "deploy.train_job_variables": {"network_mode": "host", "auto_remove": False}},
        KUBERNETES,
        KUBERNETES,  # The template has its variables by now.
    ]
    environment = os.environ | {"PYTHONPATH": f"{WORKERS}{os.pathsep}{ROOT / 'tests'}"}
    said = subprocess.check_output([sys.executable, "-c", _DEPLOY_EACH, json.dumps(cases)], env=environment)
    (launcher, trainer), bridged, (_, on_host), _, pods = map(json.loads, said.splitlines())

    assert (trainer["container_create_kwargs"]["shm_size"], launcher["container_create_kwargs"]) == ("2g", None)
    assert [job["auto_remove"] for job in (launcher, trainer, on_host)] == [True, True, False]
    settings = [job["deployment"]["parameters"]["config"].get("train", {}) for job in (launcher, trainer, on_host)]
    assert [one.get("device") for one in settings] == ["gpu", "gpu", None]
    assert launcher["deployment"]["concurrency_options"]["grace_period_seconds"] == 1800
    assert "on Docker's bridge network" in bridged

    launching, training = (job["job_manifest"]["spec"] for job in pods)
    assert launching["ttlSecondsAfterFinished"] == training["ttlSecondsAfterFinished"] == 86400
    assert (
        launching["template"]["spec"]["volumes"] == launching["template"]["spec"]["containers"][0]["volumeMounts"] == []
    )
    (volume,), (container,) = (training["template"]["spec"][key] for key in ("volumes", "containers"))
    assert volume["emptyDir"] == {"medium": "Memory", "sizeLimit": "2Gi"}
    assert container["volumeMounts"] == [{"name": volume["name"], "mountPath": "/dev/shm"}]
