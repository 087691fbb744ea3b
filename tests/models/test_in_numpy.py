"""A saved model of tables gives on NumPy what it gives on Keras."""

import subprocess
import sys

import keras
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.data import write
from support.payments import payments, write_rows

from shardmill.models.archive import Archive
from shardmill.models.in_numpy import steps
from shardmill.models.in_numpy.graph import in_numpy
from shardmill.models.inputs import as_tensors
from shardmill.storage.store import Store


def orders(path, label, count=500):
    """Every kind of column that a model of tables treats in a way of its own."""
    rng = np.random.default_rng(0)
    price, shop, town = rng.normal(size=count), rng.integers(0, 15, count), rng.integers(0, 60, count)
    placed = np.datetime64("2021-01-01T00", "us") + rng.integers(0, 25_000, count) * np.timedelta64(1, "h")
    score = price * (shop % 2 - 0.5) * 4 + 2 * (shop % 2) + np.sin(town) + rng.normal(size=count) / 3
    labels = {"number": score, "two": np.where(score > 3, "high", "low"), "three": np.digitize(score, [0, 2])}
    labels["tags"] = [["a"] * int(one > 0) + ["b"] * int(one > 1) for one in score]
    columns = {
        "price": pa.array(price, mask=rng.random(count) < 0.1),
        "shop": pa.array(shop, mask=rng.random(count) < 0.05),
        "town": np.char.add("tö", town.astype(str)),
        "placed": placed,
        "sent": pa.array(placed + rng.integers(0, 200, count) * np.timedelta64(1, "h"), mask=rng.random(count) < 0.1),
        "gift": rng.random(count) < 0.5,
        "sizes": rng.normal(size=(count, 3)).tolist(),
        "label": labels[label],
    }
    pq.write_table(pa.table(columns), path)
    return path


def strange_rows(model, count=300):
    """With gaps, extremes, dates before 1970 and unknown categories."""
    rng, batch = np.random.default_rng(1), {}
    for name, tensor in model.input.items():
        shape = (count, *tensor.shape[1:])
        if tensor.dtype == "string":
            batch[name] = np.array([f"tö{at}".encode() if at else b"" for at in rng.integers(0, 70, count)], object)
        elif tensor.dtype == "bool":
            batch[name] = rng.random(shape) < 0.1
        else:
            usual = {"placed": 2e15, "sent": 2e15, "shop": 15}.get(name, 2) * rng.uniform(-0.2, 1, shape)
            usual = usual.round() if name == "shop" else usual
            extremes = [np.nan] if name in ("placed", "sent") else [np.nan, 1e30, -1e30, 0]
            batch[name] = np.where(rng.random(shape) < 0.1, rng.choice(extremes, shape), usual).astype(np.float32)
    return batch


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "label"),
    [("blend", "two"), ("blend", "three"), ("blend", "number"), ("table", "tags"), ("table", "number")],
)
def test_numpy_gives_the_answers_of_keras(mill, tmp_path, model, label):
    epochs = {"train__epochs": 3} if model == "table" else {}
    run = mill.run(orders(tmp_path / "t.parquet", label), source__label="label", train__model=model, **epochs)
    ours = in_numpy(Archive(Store(mill.store).dataset("d").run_folder(run["run"])))
    theirs = keras.saving.load_model(run["model"])
    batch = strange_rows(theirs)
    expected = theirs(as_tensors(batch)).numpy()
    assert expected.std(axis=0).min() > 1e-3
    for count in (1, 300):
        np.testing.assert_allclose(ours({k: v[:count] for k, v in batch.items()}), expected[:count], 1e-4, 1e-5)

    program = """
import sys
sys.modules.update(tensorflow=None, keras=None, lightgbm=None, sklearn=None)
import shardmill
print(len(shardmill.load_model("d", sys.argv[1]).predict(sys.argv[2], explain=False)))
"""
    assert subprocess.check_output([sys.executable, "-c", program, mill.store, tmp_path / "t.parquet"]) == b"500\n"


@pytest.mark.slow
def test_evaluate_and_diff_need_no_tensorflow_for_tables(mill, tmp_path, monkeypatch):
    source = write_rows(tmp_path / "old.csv", payments(300))
    first, second = mill.run(source, train__model="table", train__epochs=1), mill.train(train__model="blend")
    absent = write(tmp_path / "site/sitecustomize.py", "import sys; sys.modules.update(tensorflow=None, keras=None)")
    monkeypatch.setenv("PYTHONPATH", str(absent.parent), prepend=":")
    same = mill.cli("diff", first["run"], second["run"], apart=True)["same_records"]
    assert same["scores"]["loss"] == pytest.approx([run["metrics"]["test"]["loss"] for run in (first, second)], 1e-4)
    new = write_rows(tmp_path / "new.csv", payments(50, seed=1, start=1000))
    assert mill.cli("evaluate", second["run"], new, apart=True)["count"] == 50


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("TextVectorization", {}),
        ("Activation", {"activation": "gelu"}),
        ("StringLookup", {"vocabulary": ["[UNK]", "a"], "vocabulary_size": 2}),
    ],
)
def test_what_is_not_known_is_left_to_keras(kind, config):
    with pytest.raises(steps.NeedsKerasError):
        steps.layer(kind, config, [])
