"""How long training takes, and what the feed costs it."""

import sys

import inputs
import rows
from measure import ALL_TRAIN, HERE, ROUNDS, STORE, alternately, ingest, program, run, shardmill

from shardmill.execution.pools import TENSORFLOW_ENVIRONMENT


def train_speed():
    ingest(inputs.raw_images("raw-20000", 20_000), *ALL_TRAIN)
    found = program("training", STORE, ROUNDS, **TENSORFLOW_ENVIRONMENT).json
    rows.slower("An epoch of the CNN on 20,000 images; from memory", found["shards"], found["memory"], 1.1)


def train_memory():
    def peak(count):
        ingest(inputs.raw_images(f"raw-{count}", count))
        return shardmill("train", "bench", "--direct", "--epochs", 1, watch=True).memory.peak

    rows.more_memory("Peak memory of `train` on 200,000 images; on 20,000", peak(200_000), peak(20_000), 1.2)


def table_training():
    """The script holds out a tenth too, though not the same one."""
    source = inputs.learnable_table("learnable-1000000.csv", 1_000_000)
    if not (libraries := HERE.parent / ".tools" / "quality").exists():
        raise inputs.Lacking("run `make .tools/quality`")
    errors = {}

    def ours():
        ingest(source)
        ran = shardmill("train", "bench", "--direct")
        errors["ours"] = 1 - ran.json["metrics"]["test"]["accuracy"]
        return ran

    def theirs():
        ran = run(sys.executable, HERE / "programs" / "plain_lightgbm.py", source, PYTHONPATH=str(libraries))
        errors["theirs"] = 1 - ran.json["accuracy"]
        return ran

    rows.slower("`train` on a million rows; a whole script with LightGBM", *alternately(ours, theirs), 5)
    rows.error("The same, by 1 − accuracy", errors["ours"], {"LightGBM": errors["theirs"]}, 1)


def wide_tables():
    def trained(columns):
        ingest(inputs.wide_table(f"columns-{columns}.csv", columns))
        ran = shardmill("train", "bench", "--direct", "--epochs", 1)
        assert ran.json["saved_model"]
        return ran

    narrow, wide = alternately(lambda: trained(50), lambda: trained(500))
    rows.slower("An epoch and the export, on 500 columns; on 50", wide, narrow, 2)
    rows.slower("The same on 5,000 columns; on 50", [trained(5000).seconds], narrow)


BENCHMARKS = (train_speed, train_memory, table_training, wide_tables)
