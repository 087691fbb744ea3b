"""Prefect's own Docker and Kubernetes workers, as far as they go without a daemon or a cluster.

python -m support.container_jobs pools             makes the pools docker and kubernetes
python -m support.container_jobs FLOW/DATASET ...  prints the job that each deployment's next run would get
"""

import asyncio
import json
import sys
import types

from docker.models.containers import _create_container_args
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.states import Pending
from prefect_docker.worker import DockerWorker
from prefect_kubernetes.worker import KubernetesWorker

WORKERS = {"docker": DockerWorker, "kubernetes": KubernetesWorker}


async def job(client, name):
    deployment = await client.read_deployment_by_name(name)
    pool = await client.read_work_pool(deployment.work_pool_name)
    parameters = {"run": "any"} if name.startswith("train-step/") else {}
    run = await client.create_flow_run_from_deployment(deployment.id, parameters=parameters, state=Pending())
    configuration = await WORKERS[pool.type].job_configuration.resolve_for_flow_run(
        run, client=client, work_pool=pool, worker_name="test"
    )
    if pool.type == "kubernetes":
        return configuration.job_manifest["spec"]["template"]["spec"]["containers"][0]
    daemon = types.SimpleNamespace(version=lambda: {"Version": "27.0.0"})
    settings = DockerWorker._build_container_settings(None, daemon, configuration)
    return _create_container_args(settings | {"version": "1.45"})  # What docker-py would send.


async def main(names):
    async with get_client() as client:
        if names != ["pools"]:
            return print(json.dumps([await job(client, name) for name in names]))
        for kind, worker in WORKERS.items():
            template = worker.get_default_base_job_template()
            await client.create_work_pool(WorkPoolCreate(name=kind, type=kind, base_job_template=template))
    return None


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
