"""A user's compiled model, against what Keras's own `fit` makes of it."""

import importlib

import keras
import numpy as np
import pytest
from support.annotations import scene
from support.data import encoded, numbered_images, write, write_idx

from shardmill.errors import ConfigError
from shardmill.storage.store import Store

MODELS = """
import keras
from keras import layers, ops

def squared(labels, scores):
    return ops.sum(ops.square(scores - ops.one_hot(ops.cast(ops.reshape(labels, [-1]), "int32"), 4)), axis=1)

def top_score(labels, scores):
    return ops.max(scores, axis=1)

class Largest(keras.metrics.Sum):
    def update_state(self, labels, scores, sample_weight=None):
        self.total.assign(ops.maximum(self.total, ops.max(scores)))

def linear():
    dense = layers.Dense(4, kernel_initializer=keras.initializers.Constant(0.01), kernel_regularizer="l2")
    return keras.Sequential([layers.Rescaling(1 / 255), layers.Flatten(), dense])

def build(data):
    model = linear()
    model.compile(keras.optimizers.SGD(0.02, 0.9), squared, metrics=["accuracy", top_score, Largest("largest")])
    return model

def one_hot(data):
    model = linear()
    model.compile("sgd", "categorical_crossentropy")
    return model
"""


@pytest.mark.slow
def test_it_trains_as_under_fit(mill, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(write(tmp_path / "own_compiled.py", MODELS).parent)
    mill.ingest(write_idx(tmp_path / "i", *numbered_images(100)))
    settings = {"train__epochs": 4, "train__batch_size": 100, "train__learning_rate": 0.5}
    result = mill.train(train__model="own_compiled:build", train__class_weights={"1": 3}, **settings)

    (images, labels), held_out = (
        next(iter(mill.open().batches(split, batch_size=100))) for split in ("train", "validation")
    )
    model, weights = importlib.import_module("own_compiled").build(None), []
    keep = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: weights.append(model.get_weights()))
    options = {"batch_size": 100, "epochs": 4, "validation_data": held_out, "callbacks": [keep], "verbose": 0}
    fitted = model.fit(images, labels, sample_weight=np.where(labels == 1, 3.0, 1), **options).history

    found = keras.saving.load_model(result["model"]).get_weights()  # It loads without the user's loss.
    for ours, theirs in zip(found, weights[result["best_epoch"] - 1], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-6)
    history = Store(mill.store).dataset("d").run(result["run"]).history
    names = {"own_loss": "loss", "own_accuracy": "accuracy", "top_score": "top_score"}
    for ours, theirs in (names | {"validation_top_score": "val_top_score"}).items():
        assert [epoch[ours] for epoch in history] == pytest.approx(fitted[theirs], rel=1e-5)
    assert [warning["message"] for warning in result["warnings"] if warning["code"] == "unused_setting"] == [
        "own_compiled:build trains without its metric largest, whose variables are not sums.",
        "train.learning_rate has no effect: own_compiled:build is compiled with an optimiser of its own.",
    ]

    with pytest.raises(ConfigError, match=r"cannot take the labels, which are int64 \[32\].*sparse loss"):
        mill.train(train__model="own_compiled:one_hot")


SEGMENTERS = """
import keras
from keras import layers

def compiled(data, outputs, loss, metrics):
    scores = layers.Conv2D(outputs, 1, kernel_initializer=keras.initializers.Constant(0.002), use_bias=False)
    model = keras.Sequential([data.inputs, layers.Rescaling(1.0, -100), scores])
    if outputs == 1:
        model.add(layers.Activation("sigmoid"))
    model.compile(keras.optimizers.SGD(0.0), loss, metrics=metrics)
    return model

def binary(data):
    return compiled(data, 1, "binary_crossentropy", ["binary_accuracy"])

def sparse(data):
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    return compiled(data, 2, loss, [keras.metrics.MeanIoU(2, "iou", sparse_y_pred=False)])

def dice(data):
    return compiled(data, 1, keras.losses.Dice(), [])
"""


@pytest.mark.slow
def test_padding_counts_in_no_loss_or_metric_of_a_segmenter(mill, tmp_path):
    write(tmp_path / "own_segmenters.py", SEGMENTERS)
    for seed in range(12):
        picture, mask, _ = scene(seed, size=(64, 40))
        write(tmp_path / f"scenes/images/{seed}.png", encoded(picture))
        write(tmp_path / f"scenes/masks/{seed}.png", encoded(mask.point(lambda value: int(value < 3))))
    mill.ingest(tmp_path / "scenes")
    images, masks = next(iter(mill.open().batches("train", image_size=64)))
    known = masks != 255
    assert known.mean() == 40 / 64

    def trained(name):
        result = mill.train(train__model=f"own_segmenters:{name}", train__epochs=1, code_dir=str(tmp_path))
        unused = [warning["message"] for warning in result["warnings"] if warning["code"] == "unused_setting"]
        return Store(mill.store).dataset("d").run(result["run"]).history[0], unused

    second = 1 / (1 + np.exp(-0.002 * (images - 100.0).sum(axis=-1)))
    epoch, unused = trained("binary")
    assert epoch["own_loss"] == pytest.approx(-np.log(np.where(masks, second, 1 - second))[known].mean(), rel=1e-4)
    assert epoch["binary_accuracy"] == pytest.approx(((second > 0.5) == masks)[known].mean(), rel=1e-4)
    assert not unused

    epoch, unused = trained("sparse")  # Both scores are the same, so every pixel gets class 0.
    assert epoch["own_loss"] == pytest.approx(np.log(2), rel=1e-4)
    assert epoch["iou"] == pytest.approx((masks[known] == 0).mean() / 2, rel=1e-4)
    assert not unused

    epoch, [warning] = trained("dice")
    assert epoch["own_loss"] == pytest.approx(1 - 2 * second[masks == 1].sum() / (second + (masks == 1)).sum(), 1e-4)
    assert "its loss, which gets them as class 0" in warning
