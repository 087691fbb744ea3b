"""How the pinned fixtures were made. Never make one again: for a later release, record another folder.

With that commit installed, and an empty /data, so that no path of one machine is stored:

    PYTHONPATH=tests python -m pins.record conversions|store tests/fixtures/release-0.1.0    # e053199
    PYTHONPATH=tests python -m pins.record store-2 tests/fixtures/format-2                   # ead6a00
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
from support import servers
from support.backbones import tiny_resnet
from support.data import write
from support.prefect import kill_family

import shardmill
from pins import cases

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
    location = DATA / "store"
    photos, visits, scans = cases.STORED.values()
    cli(location, "run", *photos.arguments(DATA, *photos.counts), *cases.TRAINED["photos"])
    for count in visits.counts:
        cli(location, "retrain", *visits.arguments(DATA, count), *cases.TRAINED["visits"])
    cli(location, "ingest", *scans.arguments(DATA, *scans.counts))
    return kept(location, destination, cases.STORED, cases.TRAINED)


def store_2(destination):
    location = DATA / "store"
    for name, case in cases.STORED_2.items():
        scaler = cases.settings("image.scaler=pillow") if name in cases.SHRUNK_BY_PILLOW else ()
        flow = ("retrain", *cases.TRAINED_2[name]) if name in cases.TRAINED_2 else ("ingest",)
        for count in case.counts:
            cli(location, *flow, *case.arguments(DATA, count), *scaler)
    backbone = tiny_resnet(DATA / "backbone")
    cli(location, "train", "listed", "--direct", "--model", backbone, "--epochs", 1)
    shutil.copytree(backbone, destination / "backbone")
    found = kept(location, destination, cases.STORED_2, cases.TRAINED_2)
    for report in destination.glob("store/datasets/*/runs/*/report.html"):  # Large files that Shardmill never reads.
        shutil.rmtree(report.with_name("saved_model"))
        report.unlink()
    return found


def kept(location, destination, stored, trained):
    """Add a killed run, copy the store, and give what the release says of it."""
    checkpoint = kill_training(location)
    for disposable in ("leases", "work", "runs/*/claims"):
        for folder in location.glob(f"datasets/*/{disposable}"):
            shutil.rmtree(folder)  # A lease or a claim names the machine.
    shutil.copytree(location, destination / "store")

    found = {"versions": {}, "shown": {}, "predictions": {}}
    for name, case in stored.items():
        found["shown"][name] = cli(location, "show", name)
        for version in range(1, len(case.counts) + 1):
            data = shardmill.open_dataset(f"{name}@{version}", location)
            found["versions"][f"{name}@{version}"] = {"classes": data.classes, "members": case.members(data)}
    for name in trained:
        found["predictions"][name] = cli(location, "predict", name, *cases.unseen(name, DATA / "unseen"))["predictions"]
    return found | {"resumed": {"step": int(checkpoint.name[:12]), "result": cli(location, *cases.KILLED)}}


def kill_training(location):
    """Kill a run a few epochs in, and give its last checkpoint."""

    def checkpoints():
        return sorted(location.glob("datasets/photos/runs/*/checkpoints/0*.npz"))

    process = psutil.Popen(command(location, *cases.KILLED, "--set", "train.checkpoint_seconds=0"), cwd=DATA)
    servers.until(lambda: any(int(path.name[:12]) >= 25 for path in checkpoints()), 200, pause=0.001)
    kill_family(process)
    process.wait()
    return checkpoints()[-1]


if __name__ == "__main__":
    os.environ.update(servers.OFFLINE, SHARDMILL_CACHE=str(DATA / "cache"))
    part, destination = sys.argv[1], Path(sys.argv[2])
    recorded = {"conversions": conversions, "store": store, "store-2": store_2}[part](destination)
    text = json.dumps(recorded, indent=1)
    one_line_for_numbers = re.sub(r"\[[\d\s,.]+\]", lambda numbers: json.dumps(json.loads(numbers[0])), text)
    write(destination / f"{part}.json", one_line_for_numbers + "\n")
