"""A source and a model that stop at a gate, so that a test can act while a run is at a known step.

While the file `STEP.gate` exists in GATES, a process that reaches STEP writes its id to `STEP.pid`, and waits.
"""

import os
import time
from pathlib import Path

import pyarrow as pa

import shardmill


def wait_at(step):
    gate = Path(os.environ["GATES"], f"{step}.gate")
    if gate.exists():
        gate.with_suffix(".tmp").write_text(str(os.getpid()))
        gate.with_suffix(".tmp").rename(gate.with_suffix(".pid"))
    while gate.exists():
        time.sleep(0.1)


class Numbers(shardmill.Source):
    """Each file of the folder is named for a number, and stands for the 50 rows from there on."""

    def parts(self):
        return [(name, "") for name in sorted(os.listdir(self.location))]

    def read(self, part):
        wait_at("convert")
        numbers = range(int(part), int(part) + 50)
        yield pa.table({"x": [n % 2 + n / 1e4 for n in numbers], "label": ["ab"[n % 2] for n in numbers]})


def model(data):
    import keras

    wait_at("train")
    return keras.Model(data.inputs, keras.layers.Dense(data.outputs)(keras.layers.Reshape((1,))(data.inputs["x"])))
