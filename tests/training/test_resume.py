import json
import subprocess
import sys
import time

import keras
import numpy as np
import pytest
from support import servers
from support.data import numbered_images, write_idx

from shardmill.runs.train import train

pytestmark = pytest.mark.slow


def test_a_killed_run_ends_with_the_weights_of_an_undisturbed_one(mill, tmp_path):
    mill.ingest(write_idx(tmp_path / "i", *numbered_images(600, side=12)))
    arguments = (
        "train",
        "d",
        "--direct",
        "--epochs",
        3,
        "--set",
        "train.batch_size=8",
        "--set",
        "train.checkpoint_seconds=0",
    )

    def checkpoints():
        return sorted(tmp_path.glob("store/datasets/d/runs/*/checkpoints/*.npz"))

    with subprocess.Popen(mill.command(*arguments), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        servers.until(lambda: [path for path in checkpoints() if int(path.name[:12]) > 70], 200, pause=0.01)
        process.kill()
    time.sleep(0.5)
    checkpoints()[-1].write_bytes(b"half")
    resumed = subprocess.run(mill.command(*arguments), capture_output=True, text=True, check=True)
    assert "is damaged, and is not used" in resumed.stderr
    assert "Resuming at step" in resumed.stderr
    undisturbed = train(mill.config(train__epochs=3, train__batch_size=8), mill.runner)
    assert undisturbed["run"] == json.loads(resumed.stdout)["run"] + "-2"
    models = (keras.saving.load_model(result["model"]) for result in (json.loads(resumed.stdout), undisturbed))
    np.testing.assert_equal(*(model.get_weights() for model in models))


MIRRORED = """
import sys, tensorflow as tf
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
from shardmill import Config
from shardmill.running.runner import Runner
from shardmill.runs.train import train

class Here(Runner):
    def with_tensorflow(self, name, function, *arguments):
        return function(*arguments)

config = Config(name="d", store=sys.argv[1], train={"epochs": 6, "batch_size": 29, "device": "cpu"})
result = train(config, Here(config))
print(result["device"], result["metrics"]["test"]["accuracy"] > 0.9)
"""


def test_two_devices_train_under_a_mirrored_strategy(mill, tmp_path):
    mill.ingest(write_idx(tmp_path / "i", *numbered_images(400, 2)))  # The last batch has one record.
    done = subprocess.run([sys.executable, "-c", MIRRORED, mill.store], capture_output=True, text=True)
    assert done.stdout.strip() == "2 x CPU True", done.stderr[-3000:]


def test_a_slow_store_is_named_as_the_cause_of_waiting(s3_through, minio, tmp_path):
    with servers.proxy(
        minio, lambda request: time.sleep(0.1 * (request.command == "GET" and ".tfrecord" in request.path))
    ) as port:
        mill = s3_through(port)
        mill.ingest(write_idx(tmp_path / "i", *numbered_images(1000)))
        result = train(
            mill.config(train__model="softmax", train__epochs=2, feed__threads=1, cache__blocks_mb=0), mill.runner
        )
    assert result["input_wait"] > 0.3
    assert "The cause is reading from the store. Raise feed.threads" in " ".join(result["notes"])
