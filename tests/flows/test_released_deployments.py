"""What release 0.1.0 registered on users' Prefect servers still runs.

deployments.json was read back from a server by tests/pins/record.py. The dataset `by-command` is from
`shardmill deploy` with a pool for training, and `by-yaml` is from deployments/prefect.yaml.
"""

import json
import subprocess
import sys

import pytest
from pins import cases, inputs
from support.prefect import background
from support.servers import until

RELEASED = cases.released("deployments")


LOAD = """
import inspect, json, sys
from prefect.flows import load_flow_from_entrypoint

for released in json.load(sys.stdin):
    flow = load_flow_from_entrypoint(released["entrypoint"], use_placeholder_flow=False)
    required = [name for name, one in inspect.signature(flow.fn).parameters.items() if one.default is one.empty]
    given = {name: released["parameters"].get(name, "a-run") for name in required}
    print(flow.name, *required, flow.validate_parameters(given)["config"].name)
"""


def test_each_entrypoint_is_a_flow_with_its_released_name_and_parameters():
    """In a process of its own, since this one runs its flows without Prefect."""
    deployments = RELEASED["deployments"]
    loaded = subprocess.check_output([sys.executable, "-c", LOAD], input=json.dumps(deployments), text=True)
    assert [line.split() for line in loaded.splitlines()] == [
        [released["flow"], *released["parameter_openapi_schema"]["required"], released["name"]]
        for released in deployments
    ]


def register(api, dataset, folder):
    """As the release left them, with `folder` in the place of /data."""
    for released in RELEASED["deployments"]:
        if released["name"] == dataset:
            fields = json.loads(json.dumps(released).replace("/data/", f"{folder}/"))
            fields["parameter_openapi_schema"]["definitions"] = RELEASED["definitions"]
            assert fields.pop("path") is None  # The default, and `post` has an argument of that name.
            flow = api.post("flows/", name=fields.pop("flow"))
            api.post("deployments/", flow_id=flow["id"], **fields)


def worker(folder, pool):
    command = ("prefect", "worker", "start", "--type", "process", "--pool", pool)
    return background(folder / pool, *command, PREFECT_WORKER_QUERY_SECONDS="1")


@pytest.mark.slow
def test_released_deployments_retrain_on_workers_through_the_training_step(mill, api, tmp_path):
    inputs.photos(tmp_path / "deployed/photos", 40)
    mill.store = str(tmp_path / "deployed/store")
    with worker(tmp_path, "shardmill"), worker(tmp_path, "training"):
        until(lambda: {"shardmill", "training"} <= {pool["name"] for pool in api.find("work_pools")}, 200)
        register(api, "by-command", tmp_path)
        register(api, "by-yaml", tmp_path)
        retrain = api.ended(api.start("retrain", "by-command"), 500)
        assert retrain["state_type"] == "COMPLETED", retrain["state"]
        ingest = api.ended(api.start("ingest", "by-yaml", deploy={"settle_seconds": 0}))
        assert ingest["state_type"] == "COMPLETED", ingest["state"]

    (step,) = api.runs("train-step", "by-command")
    assert (step["state_type"], step["work_pool_name"]) == ("COMPLETED", "training")
    promoted = mill.cli("show", "by-command")["promoted"]
    assert (promoted["run"], promoted["version"]) == (step["parameters"]["run"], 1)
    assert len(mill.records("by-yaml")) == 40
