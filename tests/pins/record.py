"""How tests/fixtures/release-0.1.0 was made. Never make it again: for a later release, record another folder.

With the release installed, and an empty /data, so that no path of one machine is stored:

    PYTHONPATH=tests python -m pins.record conversions|store|deployments DESTINATION
"""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib import resources
from pathlib import Path

import numpy as np
import psutil
from support import servers
from support.data import write
from support.prefect import kill_family, prefect_server

import shardmill
from pins import cases, inputs

DATA = Path("/data")


def command(store, *arguments):
    return [sys.executable, "-m", "shardmill", *map(str, arguments), "--store", str(store), "--json"]


def cli(store, *arguments):
    return json.loads(subprocess.run(command(store, *arguments), cwd=DATA, stdout=subprocess.PIPE, check=True).stdout)


def conversions(destination):
    folder = DATA / "conversions"
    store, versions = folder / "store", {}
    for name, case in cases.CONVERTED.items():
        for count in case.counts:
            cli(store, "ingest", *case.arguments(folder, count))
            data = shardmill.open_dataset(name, store)
            found = {"classes": data.classes, "shards": cases.shard_checksums(data), "members": case.members(data)}
            versions[f"{name}@{data.version}"] = found
    feeds = {
        name: cases.batches(shardmill.open_dataset(version, store), arguments)
        for name, (version, arguments) in cases.FEEDS.items()
    }
    return {"versions": versions, "feeds": feeds}


def store(destination):
    import keras

    location = DATA / "store"
    photos, visits, scans = cases.STORED.values()
    cli(location, "run", *photos.arguments(DATA, *photos.counts), *cases.TRAINED["photos"])
    for count in visits.counts:
        cli(location, "retrain", *visits.arguments(DATA, count), *cases.TRAINED["visits"])
    cli(location, "ingest", *scans.arguments(DATA, *scans.counts))
    checkpoint = kill_training(location)
    for disposable in [*location.glob("datasets/*/leases"), *location.glob("datasets/*/work")]:
        shutil.rmtree(disposable)  # A lease names the machine.
    shutil.copytree(location, destination / "store")

    found = {"versions": {}, "shown": {}, "predictions": {}}
    for name, case in cases.STORED.items():
        found["shown"][name] = cli(location, "show", name)
        for version in range(1, len(case.counts) + 1):
            data = shardmill.open_dataset(f"{name}@{version}", location)
            found["versions"][f"{name}@{version}"] = {"classes": data.classes, "members": case.members(data)}
    for name in cases.TRAINED:
        found["predictions"][name] = cli(location, "predict", name, *cases.unseen(name, DATA / "unseen"))["predictions"]
    resumed = cli(location, *cases.KILLED)
    np.savez(destination / "resumed-weights.npz", *keras.saving.load_model(resumed["model"]).get_weights())
    return found | {"resumed": {"step": int(checkpoint.name[:12]), "result": resumed}}


def kill_training(location):
    """Kill a run a few epochs in, and give its last checkpoint."""

    def checkpoints():
        return sorted(location.glob("datasets/photos/runs/*/checkpoints/0*.npz"))

    process = psutil.Popen(command(location, *cases.KILLED, "--set", "train.checkpoint_seconds=0"), cwd=DATA)
    servers.until(lambda: any(int(path.name[:12]) >= 25 for path in checkpoints()), 200, pause=0.001)
    kill_family(process)
    process.wait()
    return checkpoints()[-1]


def deployments(destination):
    folder = DATA / "deployed"
    source = inputs.photos(folder / "photos", 40)
    deploy = '[deploy]\nsettle_seconds = 0\npool = "shardmill"\ntrain_pool = "training"\n'
    config = write(folder / "c.toml", f'name = "by-command"\nsource.uri = "photos"\ntrain.model = "softmax"\n{deploy}')
    variables = {"SHARDMILL_NAME": "by-yaml", "SHARDMILL_SOURCE": source, "SHARDMILL_STORE": folder / "store"}
    yaml = shutil.copy(resources.files("shardmill.deployments") / "prefect.yaml", folder)
    with prefect_server(folder / "server") as api:
        os.environ["PREFECT_API_URL"] = api.url
        cli(folder / "store", "deploy", config)
        prefect = [sys.executable, "-m", "prefect", "--no-prompt", "deploy", "--prefect-file", yaml, "--all"]
        subprocess.run(prefect, cwd=folder, env=os.environ | variables, check=True)
        flows = {flow["id"]: flow["name"] for flow in api.find("flows")}
        registered = api.find("deployments")

    fields = ["name", "entrypoint", "path", "pull_steps", "parameters", "parameter_openapi_schema"]
    fields += ["enforce_parameter_schema", "work_pool_name", "job_variables", "tags"]
    found = [{"flow": flows[one["flow_id"]]} | {field: one[field] for field in fields} for one in registered]
    # Every schema has the same long definitions of the settings, so they are kept once.
    first, *others = (one["parameter_openapi_schema"].pop("definitions") for one in found)
    assert all(other == first for other in others)
    return {"deployments": sorted(found, key=lambda one: (one["name"], one["flow"])), "definitions": first}


if __name__ == "__main__":
    os.environ.update(servers.OFFLINE, SHARDMILL_CACHE=str(DATA / "cache"))
    part, destination = sys.argv[1], Path(sys.argv[2])
    recorded = {"conversions": conversions, "store": store, "deployments": deployments}[part](destination)
    text = json.dumps(recorded, indent=1)
    one_line_for_numbers = re.sub(r"\[[\d\s,.]+\]", lambda numbers: json.dumps(json.loads(numbers[0])), text)
    write(destination / f"{part}.json", one_line_for_numbers + "\n")
