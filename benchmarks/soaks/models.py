"""Kill retrains, promotions and `gc`.

After each kill every version and finished run must be whole, and the model in use the old one or the new one. The same
command must then end as an undisturbed one does: with the same weights, the same verdict, or the same files.
"""

import hashlib
import io
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import h5py
import psutil
from support import data

from shardmill.records.shards import verify_shard
from shardmill.storage.runs import Verdict
from shardmill.storage.store import Store

KILLED = Path(__file__).parents[1] / "programs" / "killed.py"
TRAINING = ("train.epochs=4", "train.batch_size=8", "train.checkpoint_seconds=0", "retrain.tolerance=1")


def finishes(store, *arguments, seconds=None, change=0):
    """False if the command was killed, after so many seconds or before that change to the store."""
    command = [sys.executable, KILLED, change, store, *arguments, "--direct", "--store", store]
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    try:
        _, errors = process.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        children = process.children()
        process.kill()
        _, errors = process.communicate()
        psutil.wait_procs(children, 2)  # They end with their parent.
    assert process.returncode in (0, -signal.SIGKILL), errors.decode()
    return process.returncode == 0


def retrain(source):
    return ("retrain", source, "--name", "soak", *(word for setting in TRAINING for word in ("--set", setting)))


def dataset_in(store):
    return Store(str(store)).dataset("soak")


def weights(dataset, run):
    """A hash of the arrays alone, since a Keras file also holds the time."""
    digest = hashlib.sha256()
    with zipfile.ZipFile(io.BytesIO(dataset.run_folder(run).read("model.keras"))) as model:
        arrays = h5py.File(io.BytesIO(model.read("model.weights.h5")))
    arrays.visititems(lambda _, item: digest.update(item[()].tobytes()) if isinstance(item, h5py.Dataset) else None)
    return digest.hexdigest()


def in_use(store):
    """Check that all which the store lists is whole. Returns the run in use, and its weights."""
    dataset = dataset_in(store)
    for manifest in map(dataset.manifest, dataset.versions()):
        assert all(map(dataset.folder.stat, manifest.paths))
        for shard in manifest.shards:
            verify_shard(dataset.folder, shard)
    for run in dataset.runs():
        assert run.version in dataset.versions()
        assert all(map(dataset.run_folder(run.run).stat, run.files))
    return dataset.promoted(), weights(dataset, dataset.promoted())


def outcome(store):
    dataset = dataset_in(store)
    verdict = dataset.load(Verdict, f"runs/{dataset.promoted()}/verdict.json")
    return in_use(store), verdict.promoted, [run.metrics for run in dataset.runs()]


def files(store):
    """Without what a process leaves that is killed before it has its lease."""
    return {entry.path for entry in dataset_in(store).folder.walk() if not entry.path.startswith("leases/")}


def copies(store):
    while True:
        with tempfile.TemporaryDirectory(dir=store.parent) as copy:
            yield shutil.copytree(store, copy, dirs_exist_ok=True)


def kill_retrains(before, after, source, seconds, wanted):
    """Half of the kills come at a random time, and half before a random change that the flow's own process makes."""
    old, new, rng, kills = in_use(before), in_use(after), random.Random(0), 0

    def fate():
        if kills >= wanted:
            return {}
        return {"seconds": seconds * rng.uniform(0.3, 1)} if kills % 2 else {"change": rng.randint(1, 30)}

    for store in copies(before):
        earlier_kills = kills
        while not finishes(store, *retrain(source), **fate()):
            kills += 1
            assert in_use(store) in (old, new)
        assert outcome(store) == outcome(after)
        if kills >= wanted:
            break
        if kills == earlier_kills and kills % 2:  # It ended before its time, so the machine has become quicker.
            seconds *= 0.8
    return kills


def kill_at_each_change(start, arguments, allowed):
    """The last of the `allowed` models is in use in the end."""
    undisturbed = shutil.copytree(start, f"{start}-{arguments[0]}")
    assert finishes(undisturbed, *arguments)
    assert files(undisturbed) != files(start)
    kills = 0
    for store in copies(start):
        if finishes(store, *arguments, change=kills + 1):
            break
        kills += 1
        assert in_use(store) in allowed
        assert finishes(store, *arguments)
        assert in_use(store) == allowed[-1]
        lasting = {path for path in files(store) if not path.endswith(".tmp")}
        assert lasting == files(undisturbed), lasting ^ files(undisturbed)
    return kills


def soak(work, wanted):
    images, labels = data.numbered_images(1200, side=12)
    first, second = data.write_idx(work / "a", images[:800], labels[:800]), data.write_idx(work / "b", images, labels)
    before = work / "before"
    assert finishes(before, *retrain(first))
    after, started = shutil.copytree(before, work / "after"), time.monotonic()
    assert finishes(after, *retrain(second))
    seconds, old, new = time.monotonic() - started, in_use(before), in_use(after)
    assert old != new

    kills = {
        "retrains": kill_retrains(before, after, second, seconds, wanted),
        "promote": kill_at_each_change(after, ("promote", old[0]), [new, old]),
        "gc": kill_at_each_change(after, ("gc", "--keep", 1), [new]),
    }
    for name, count in kills.items():
        print(f"disk: {count} kills of {name}, and nothing was lost.", flush=True)
