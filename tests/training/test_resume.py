import json
import subprocess
import time

import keras
import numpy as np
import psutil
import pytest
from support import servers
from support.data import numbered_images, write, write_idx

from shardmill.storage.locations import open_folder

pytestmark = pytest.mark.slow

TRAIN = ("train", "d", "--epochs", 3, "--set", "train.batch_size=8", "--set", "train.checkpoint_seconds=0")


def checkpoints(mill):
    """Their paths in the store, in order, once the second epoch is well under way."""
    paths = sorted(entry.path for entry in open_folder(mill.store).walk("datasets/d/runs") if ".npz" in entry.path)
    return paths if paths and int(paths[-1].rpartition("/")[2][:12]) > 70 else []


def assert_like_an_undisturbed_run(mill, resumed, tmp_path):
    undisturbed = mill.train(train__epochs=3, train__batch_size=8)
    assert undisturbed["run"] == resumed["run"] + "-2"

    def weights(result):
        data = open_folder(result["model"].removesuffix("/model.keras")).read("model.keras")
        return keras.saving.load_model(write(tmp_path / "copy.keras", data)).get_weights()

    np.testing.assert_equal(weights(resumed), weights(undisturbed))


def test_a_killed_run_ends_with_the_weights_of_an_undisturbed_one(mill, tmp_path):
    mill.ingest(write_idx(tmp_path / "i", *numbered_images(600, side=12)))
    command = mill.command(*TRAIN, "--direct")
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        servers.until(lambda: checkpoints(mill), 200, pause=0.01)
        process.kill()
    time.sleep(0.5)
    (tmp_path / "store" / checkpoints(mill)[-1]).write_bytes(b"half")
    resumed = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "is damaged, and is not used" in resumed.stderr
    assert "Resuming at step" in resumed.stderr
    assert_like_an_undisturbed_run(mill, json.loads(resumed.stdout), tmp_path)


def test_prefect_retries_a_killed_training_process_from_its_checkpoint_in_s3(s3_mill, tmp_path):
    s3_mill.ingest(write_idx(tmp_path / "i", *numbered_images(600, side=12)))
    flow = psutil.Popen(s3_mill.command(*TRAIN), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    servers.until(lambda: checkpoints(s3_mill), 200, pause=0.05)
    (trainer,) = (child for child in flow.children() if "shardmill.training.trainer" in child.cmdline())
    trainer.kill()
    output, errors = flow.communicate()
    assert (flow.returncode, "Resuming at step" in errors) == (0, True), errors
    assert_like_an_undisturbed_run(s3_mill, json.loads(output), tmp_path)
