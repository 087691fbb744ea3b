import json
import re
import subprocess
import sys

import keras
import numpy as np
import pytest
import soundfile
import soxr
from support.data import write
from support.servers import ROOT
from support.sounds import write_tones
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

from shardmill.errors import ConfigError
from shardmill.storage.store import Store

JAX = ("--set", "train.backend=jax")


@pytest.mark.slow
def test_jax_trains_and_predicts_without_tensorflow_and_its_model_runs_on_that(mill, tmp_path, only_jax, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_force_host_platform_device_count=2")
    monkeypatch.setenv("KERAS_BACKEND", "torch")  # The setting decides, and not the user's habit.
    source = write_tones(tmp_path / "s", range(20))
    refused = mill.cli("run", source, "--name", "d", "--direct", code=2)
    assert 'set train.backend="jax"' in json.dumps(refused).replace("\\", "")
    assert not (tmp_path / "store/datasets/d/versions").exists()

    flags = ("--name", "d", "--direct", "--epochs", 10, "--set", "train.batch_size=8", "--set", "train.device=cpu")
    result = mill.cli("run", source, *flags, *JAX)["train"]
    assert (result["device"], result["metrics"]["test"]["accuracy"], result["saved_model"]) == ("2 x CPU", 1, None)
    assert {"code": "no_saved_model", "message": "The SavedModel was left out. TensorFlow is not installed."} in (
        result["warnings"]
    )
    assert "jax 0." in subprocess.run(mill.command("show", "d")[:-1], capture_output=True, text=True).stdout
    logged = EventAccumulator(f"{result['tensorboard']}/train", {"tensors": 0}).Reload().Tensors("epoch_loss")
    history = Store(mill.store).dataset("d").run(result["run"]).history
    assert [make_ndarray(event.tensor_proto) for event in logged] == pytest.approx([one["loss"] for one in history])

    answers = mill.cli("predict", "d", source / "high/0.wav", *JAX)["predictions"]
    padded = np.zeros((1, 16_000), np.float32)
    padded[0, :3200] = soxr.resample(soundfile.read(source / "high/0.wav", dtype="float32")[0], 8000, 16_000)
    on_tensorflow = keras.saving.load_model(result["model"])(padded).numpy()[0]
    assert answers[0]["probabilities"]["high"] == pytest.approx(on_tensorflow[0], abs=1e-3)


def test_a_table_is_refused_before_jax_is_started(mill, tmp_path, monkeypatch):
    monkeypatch.setattr("shardmill.execution.pools.is_installed", lambda backend: True)
    mill.ingest(write(tmp_path / "t.csv", "\n".join(["x,label", *(f"{at},{'ab'[at % 2]}" for at in range(40))])))
    with pytest.raises(ConfigError, match="jax trains on images and recordings, and d@1 holds tables"):
        mill.train(train__backend="jax")


@pytest.mark.slow
def test_the_gpu_benchmark_needs_only_a_readers_libraries_and_keras(tmp_path, with_jax, monkeypatch):
    absent = "tensorflow prefect attrs click huggingface_hub jinja2 matplotlib psutil s3fs safetensors tensorboard"
    write(tmp_path / "sitecustomize.py", f"import sys; sys.modules.update(dict.fromkeys({absent.split()}))")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("ROUNDS", "1")
    done = subprocess.run([sys.executable, ROOT / "benchmarks/gpu.py", "feed"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.search(r"on jax\.\n.*\n\| 1 \| [\d,]+ \|", done.stdout, re.DOTALL)
