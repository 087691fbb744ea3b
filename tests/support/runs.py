"""Runs that need no training."""

from shardmill.storage.runs import Run
from shardmill.storage.store import now


def run_on(dataset, version, since=None):
    """A finished run, as far as `gc` can tell."""
    name = f"d-v{version}-{since or version:08d}"
    numbers = dict.fromkeys(("seed", "epochs", "best_epoch", "seconds", "input_wait"), 1)
    texts = {"run": name, "dataset": "d", "finished": now(), "model": "table", "device": "cpu", "metric": "loss"}
    empty = {"metrics": {}, "history": (), "libraries": {}, "notes": (), "files": (), "chosen": {}}
    run = Run(version=version, trained_since=since or version, **numbers, **texts, **empty)
    dataset.run_folder(name).write("run.json", run.to_bytes())
    return name
