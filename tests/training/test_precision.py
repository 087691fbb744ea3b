"""What half precision must not cost."""

import keras
import numpy as np
import pytest
from keras import layers
from support.data import encoded, numbered_images, write, write_idx

from shardmill.errors import TransientError
from shardmill.storage.store import Store
from shardmill.training import trainer
from shardmill.training.backends import tensorflow as backend
from shardmill.training.backends.devices import Devices

MODELS = """
import keras
from keras import layers

def wrong(ending):
    bias = keras.initializers.Constant([200, 0])
    return [layers.Rescaling(1 / 255), layers.Flatten(), layers.Dense(2, ending, True, "zeros", bias)]

def in_the_layer(data):
    return keras.Sequential(wrong("softmax"))

def in_a_layer_of_its_own(data):
    return keras.Sequential([data.inputs, *wrong(None), layers.Softmax()])

def one_unit(data):
    bias = keras.initializers.Constant(-200)
    return keras.Sequential([data.inputs, *wrong(None)[:2], layers.Dense(1, "sigmoid", True, "zeros", bias)])

def pressure(data):
    pixels = layers.Flatten()(layers.Rescaling(1 / 255)(data.inputs))
    return keras.Model(data.inputs, layers.Rescaling(10, 101_325)(layers.Dense(1)(pixels)))
"""


@pytest.fixture
def devices(monkeypatch, in_process, tmp_path):
    """Sets the kind of half precision that the device is taken to have."""
    write(tmp_path / "halves.py", MODELS)

    def have(half):
        card = Devices("stand-in", half=half or "", fast_half=bool(half))
        monkeypatch.setattr(backend, "describe_devices", lambda *_: card)

    have("mixed_float16")
    monkeypatch.setattr("shardmill.training.export.saved_model.export_model", lambda *_: [])  # It takes long.
    return have


@pytest.mark.slow
@pytest.mark.parametrize("model", ["in_the_layer", "in_a_layer_of_its_own", "one_unit"])
def test_a_confident_mistake_has_a_gradient(mill, tmp_path, devices, model):
    mill.ingest(write_idx(tmp_path / "i", *numbered_images(100, 2)))
    result = mill.train(train__model=f"halves:{model}", train__epochs=1, train__batch_size=8)
    (epoch,) = Store(mill.store).dataset("d").run(result["run"]).history
    assert epoch["loss"] == pytest.approx(200 / 2, rel=0.02)  # Half the records are of the class that it rules out.
    last = [
        layer for layer in keras.saving.load_model(result["model"])._flatten_layers() if type(layer) is layers.Dense
    ]
    assert last[0].kernel.numpy()[1:, -1].min() > 0  # The first pixel is always 0.


def test_a_value_beyond_float16_is_learnt(mill, tmp_path, devices):
    for at in range(40):
        write(tmp_path / f"p/{at}.png", encoded(np.full((8, 8, 3), 6 * at, np.uint8), "PNG"))
    write(tmp_path / "p/labels.csv", "\n".join(["file,label", *(f"{at}.png,{101_305.5 + at}" for at in range(40))]))
    result = mill.run(tmp_path / "p", source__task="regression", train__model="halves:pressure", train__epochs=1)
    assert "It trains in mixed_float16." in result["notes"]
    assert result["metrics"]["test"]["rmse"] < 40


@pytest.mark.slow
def test_a_checkpoint_resumes_with_and_without_a_loss_scale(mill, tmp_path, devices, monkeypatch):
    save, halves, steps = trainer.save_checkpoint, [None, "mixed_float16"], []

    def save_and_move(claim, checkpoint):
        save(claim, checkpoint)
        steps.append((checkpoint.state.step, len(checkpoint.optimizer), int(checkpoint.optimizer[-6])))
        if halves:
            devices(halves.pop(0))
            raise TransientError("The machine was taken away.")

    monkeypatch.setattr(trainer, "save_checkpoint", save_and_move)
    monkeypatch.setattr("shardmill.execution.retries.RETRY_DELAYS", (0, 0))
    mill.ingest(write_idx(tmp_path / "i", *numbered_images(100, 2)))
    mill.train(train__model="softmax", train__epochs=3, train__batch_size=40)
    # Adam has six variables here, of which the first counts its steps, and a loss scale four more.
    assert steps == [(2, 10, 2), (4, 6, 4), (6, 10, 6)]
