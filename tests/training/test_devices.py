"""The GPU path, on a GPU where there is one, and else as far as a CPU can take it."""

import importlib.metadata
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from support.data import numbered_images, write, write_idx, write_photos

from shardmill.errors import TrainingError
from shardmill.schema.settings import TrainSettings
from shardmill.training.backends import tensorflow as backend
from shardmill.training.backends.devices import Devices, has_nvidia_card, newest_for_tensorflow
from shardmill.training.export import saved_model
from shardmill.training.hosts.addresses import ALONE, Hosts


@pytest.mark.gpu
def test_a_gpu_trains_where_there_is_one_and_else_nothing_is_converted(mill, tmp_path):
    source = write_photos(tmp_path / "p", range(30))
    if tf.config.list_physical_devices("GPU"):
        assert "GPU" in mill.run(source, train__device="gpu")["device"]
        return
    with pytest.raises(TrainingError, match="gpu extra"):
        mill.run(source, train__device="gpu")
    assert not (tmp_path / "store").exists()
    write(tmp_path / "pci/0/vendor", "0x10de\n")
    assert has_nvidia_card(write(tmp_path / "pci/0/class", "0x030200\n").parents[1])


@pytest.mark.slow
def test_prefetching_float16_and_xla_work_with_a_cpu_in_the_gpus_place(mill, tmp_path, monkeypatch, in_process):
    card = Devices("stand-in", are_gpus=True, half="mixed_float16", fast_half=True)
    monkeypatch.setattr(backend, "describe_devices", lambda *_: card)
    mill.ingest(write_idx(tmp_path / "i", *numbered_images(400, 2)))
    result = mill.train(train__model="softmax", train__batch_size=32, train__learning_rate=0.01)
    assert {"It trains in mixed_float16.", "XLA compiled the training step."} <= set(result["notes"])
    assert result["metrics"]["test"]["accuracy"] > 0.9
    assert {layer.compute_dtype for layer in keras.saving.load_model(result["model"]).layers} == {"float32"}


@pytest.fixture
def backend_with_card(monkeypatch):
    """Makes the back end as if TensorFlow had found a card, and gives it with the cards that it left visible."""

    def make(capability, cudnn, device):
        visible, details = [], {"device_name": "card", "compute_capability": capability}
        monkeypatch.setattr(importlib.metadata, "version", {"nvidia-cudnn-cu12": cudnn}.get)
        monkeypatch.setattr(backend, "_LIBRARY", backend._LIBRARY._replace(newest=newest_for_tensorflow("2.22.0", {})))
        monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: ["card"])
        monkeypatch.setattr(tf.config, "set_visible_devices", lambda cards, kind: visible.extend(cards))
        monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda card: details)
        monkeypatch.setattr(tf.config.experimental, "set_memory_growth", lambda *_: None)
        return backend.TensorFlow(TrainSettings(device=device), ALONE).devices, visible

    return make


@pytest.mark.parametrize(
    ("capability", "cudnn", "half"),
    [
        ((7, 0), "9.10.2.21", "mixed_float16"),
        ((7, 5), "9.29.0.40", "mixed_float16"),
        ((9, 0), "9.11", "mixed_bfloat16"),
    ],
)
def test_a_card_that_the_libraries_have_code_for_trains(backend_with_card, capability, cudnn, half):
    devices, visible = backend_with_card(capability, cudnn, "gpu")
    assert (devices.name, devices.half, devices.warning, visible) == ("GPU (card)", half, None, ["card"])


@pytest.mark.parametrize(("capability", "remedy"), [((7, 0), "nvidia-cudnn-cu12<9.11"), ((12, 0), "jax-gpu extra")])
def test_another_card_is_not_used_and_what_to_install_is_said(backend_with_card, capability, remedy):
    devices, visible = backend_with_card(capability, "9.11.0.98", "auto")
    assert (devices.name, remedy in devices.warning, visible) == ("CPU", True, [])
    with pytest.raises(TrainingError, match=remedy):
        backend_with_card(capability, "9.11.0.98", "gpu")


def test_a_build_of_tensorflow_that_lists_its_cards_is_believed():
    assert newest_for_tensorflow("2.22.0", {"cuda_compute_capabilities": ["sm_90a", "compute_120"]}) == 12


def test_gpus_on_several_hosts_ask_for_nccl(monkeypatch):
    monkeypatch.setattr(tf.distribute, "MultiWorkerMirroredStrategy", lambda resolver, options: options)
    options = backend._strategy.__wrapped__("GPU", Hosts(("127.0.0.1:1", "127.0.0.1:2"), 0))
    assert options.implementation.name == "NCCL"


# Keras is told of a GPU only for the export, since no step with cuDNN's operations would run here.
RECURRENT = """
import os
from unittest import mock
import keras
from shardmill.training.export import saved_model

def write(*arguments, write=saved_model._write):
    sees_gpu = os.environ.get("CUDA_VISIBLE_DEVICES") != "-1"
    with mock.patch("keras.src.backend.tensorflow.rnn._is_gpu_available", lambda: sees_gpu):
        write(*arguments)

saved_model._write = write

@keras.saving.register_keras_serializable()
class Rows(keras.layers.Layer):
    def call(self, images):
        return keras.ops.cast(images[..., 0], "float32") / 255

def build(data):
    return keras.Model(data.inputs, keras.layers.Dense(data.outputs)(keras.layers.LSTM(4)(Rows()(data.inputs))))
"""


@pytest.mark.slow
def test_an_lstm_that_was_trained_beside_a_gpu_is_served_by_a_cpu(mill, tmp_path, monkeypatch, in_process):
    monkeypatch.setattr(saved_model, "_write", saved_model._write)  # To have it back afterwards.
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: ["card"])
    write(tmp_path / "recurrent.py", RECURRENT)
    images, labels = numbered_images(100)
    result = mill.run(write_idx(tmp_path / "i", images, labels), train__model="recurrent:build", train__epochs=1)
    batch = images[:3].reshape(3, *images.shape[1:3], 1)
    served = tf.saved_model.load(result["saved_model"])
    (spec,) = served.signatures["serving_default"].structured_input_signature[1].values()
    found = served.signatures["serving_default"](tf.cast(batch, spec.dtype))["probabilities"]
    np.testing.assert_allclose(found, keras.saving.load_model(result["model"])(batch), atol=1e-5)


GREEDY = """
import keras, tensorflow as tf

class Greedy(keras.layers.Layer):
    def call(self, x, training=None):
        if training or {always}:  # Petabytes, more than any address space.
            x += tf.reduce_sum(tf.random.uniform([tf.shape(x)[0], 2**24, 2**22]))
        return x

def build(data):
    x = keras.layers.Flatten()(keras.layers.Rescaling(1 / 255)(data.inputs))
    return keras.Model(data.inputs, Greedy()(keras.layers.Dense(data.outputs)(x)))
"""


@pytest.mark.slow
@pytest.mark.parametrize("always", [False, True])
def test_running_out_of_memory_names_the_batch_size(mill, tmp_path, always):
    write(tmp_path / f"greedy_{always}.py", GREEDY.format(always=always))
    source = write_idx(tmp_path / "i", *numbered_images(100))
    with pytest.raises(TrainingError, match="out of memory with a batch size of 24"):
        mill.run(source, train__model=f"greedy_{always}:build", train__batch_size=24)


MIRRORED = """
import sys, tensorflow as tf
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
from shardmill import Config
from shardmill.execution.children import Children
from shardmill.orchestration.mode import run_without_prefect
Children.call = lambda self, function, *arguments: function(*arguments)
run_without_prefect()
from shardmill.flows import train
settings = {"model": "penalised:build", "epochs": 3, "batch_size": 29, "device": "cpu"}
result = train(Config(name="d", store=sys.argv[1], train=settings))
print(result["device"], result["model"], sep="\\n")
again = train(Config(name="d", store=sys.argv[1], train={"model": "softmax", "epochs": 1, "device": "cpu"}))
print(again["notes"][1])

import keras, numpy as np
from shardmill.training.backends.registry import backend_of

class Product:
    def __call__(self, inputs, *_):
        return tf.reduce_sum(self.model(inputs)), tf.zeros(3)

backend, criterion = backend_of(Config(train=settings).train), Product()
with backend.scope():
    criterion.model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, None, False, "ones")])
    optimizer = backend.loss_scaled(keras.optimizers.SGD(0.125))
    optimizer.build(criterion.model.weights)
step, seen = backend.step(criterion, optimizer, xla=False), []
for second in (1e38, 2):  # The gradient on the second device overflows, and then does not.
    step(backend.placed((np.float32([[1], [second]]), np.zeros(2), np.ones(2, np.float32))))
    seen += [criterion.model.get_weights()[0].item(), optimizer.dynamic_scale.numpy()]
print(*seen)
"""

# Adam undoes a wrong scale of the whole gradient, but not one between the loss and a penalty on the weights.
PENALISED = """
import keras

def build(data):
    pixels = keras.layers.Flatten()(keras.layers.Rescaling(1 / 255)(data.inputs))
    return keras.Model(data.inputs, keras.layers.Dense(data.outputs, kernel_regularizer="l2")(pixels))
"""


@pytest.mark.slow
def test_two_mirrored_devices_end_with_the_weights_of_one_train_again_and_skip_an_overflow(mill, tmp_path):
    write(tmp_path / "penalised.py", PENALISED)
    mill.ingest(write_idx(tmp_path / "i", *numbered_images(400, 2)))  # Batches are odd, and the last has one record.
    done = subprocess.run([sys.executable, "-c", MIRRORED, mill.store], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    device, mirrored, second_run, overflow = done.stdout.splitlines()
    assert second_run == "A batch has 256 records, over all devices."
    assert overflow == "1.0 16384.0 0.625 16384.0"
    alone = mill.train(train__model="penalised:build", train__epochs=3, train__batch_size=29, train__device="cpu")
    assert (device, alone["device"]) == ("2 x CPU", "CPU")
    weights = (keras.saving.load_model(path).get_weights() for path in (mirrored, alone["model"]))
    for found, expected in zip(*weights, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)
