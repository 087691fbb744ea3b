"""A user's compiled model, against what Keras's own `fit` makes of it."""

import importlib

import keras
import numpy as np
import pytest
from support.data import numbered_images, write, write_idx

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
