"""A run's `model.keras` and SavedModel, as they are used without Shardmill."""

import csv
import json
from datetime import datetime
from pathlib import Path

import keras
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from support.data import encoded, write

from shardmill.sources.columns.categories import as_known
from shardmill.training.export.cells import _as_known, _moments

NAMES = ["class", "from", "class_", "None", "self", "Age", "age", "größe", "年龄", "性别", "1st", "a/b", "a b", "a.b"]
NAMES += ["inputs", "training", "name", "table_model", "input_1", "args_0", "kwargs", "unknown", "_x", "x:0", "mask"]

OWN = """
import keras

@keras.saving.register_keras_serializable()
class Unservable(keras.layers.Layer):
    def call(self, x):
        import traceback
        if any("saved_model.py" in frame.filename for frame in traceback.extract_stack()):
            raise RuntimeError("not in a SavedModel")
        return x

def ending_in(layer, description):
    x = keras.layers.Rescaling(1 / 255, -0.5)(description.inputs)
    x = keras.layers.Flatten()(layer(keras.layers.Conv2D(4, 3)(x)))
    return keras.Model(description.inputs, keras.layers.Dense(description.outputs)(x))

def unservable(description):
    return ending_in(Unservable(), description)

def grouped(description):
    return ending_in(keras.layers.Conv2D(4, 1, groups=2), description)
"""


def described(result):
    return json.loads(Path(result["saved_model"], "assets.extra/shardmill.json").read_text())


@pytest.fixture
def bars(tmp_path):
    """Photos of 12 by 16 pixels with a bright bar, whose direction is their class."""
    for number in range(40):
        pixels = np.random.default_rng(number).integers(0, 90, (12, 16, 3), np.uint8)
        pixels[(slice(4, 8),) if number % 2 else (slice(None), slice(6, 10))] += 150
        write(tmp_path / f"bars/{'lying' if number % 2 else 'standing'}/{number}.png", encoded(pixels))
    write(tmp_path / "layers_of_mine.py", OWN)
    return tmp_path / "bars"


@pytest.mark.slow
def test_a_column_of_any_name_is_served(mill, tmp_path):
    rng = np.random.default_rng(0)
    rows = [["AB"[n % 3 % 2], *rng.normal(size=len(NAMES) - 1).round(2), n, "ny"[n % 2]] for n in range(40)]
    with open(tmp_path / "t.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([[*NAMES, "row id", "y"], *rows])
    result = mill.run(tmp_path / "t.csv", source__label="y", train__epochs=2)
    names = described(result)["inputs"]
    assert set(names) == set(NAMES)
    assert (names["from"], names["größe"], names["1st"], names["Age"]) == ("from_", "gr__e", "x1st", "Age")
    assert not described(result)["needs_xla"]

    expected = [one["probabilities"]["y"] for one in mill.predict(tmp_path / "t.csv")["predictions"]]
    columns = {names[name]: [row[at] for row in rows] for at, name in enumerate(NAMES)}
    request = {name: tf.constant(cells, None if cells[0] == "A" else tf.float32) for name, cells in columns.items()}
    served = tf.saved_model.load(result["saved_model"]).signatures["serving_default"]
    assert served(**request)["probabilities"].numpy()[:, 1] == pytest.approx(expected, abs=1e-5)
    assert keras.saving.load_model(result["model"]).predict(mill.open().feed("test"), verbose=0).shape == (4, 2)


@pytest.mark.slow
@pytest.mark.whole_runs
def test_cells_as_text_get_the_answers_of_predict_and_a_misfit_is_refused(mill, tmp_path):
    def row(n):
        when = (
            f"20{n % 30:02}-{n % 12 + 1:02}-{n % 28 + 1:02}" + ["", "T18:30", " 03:04:05.5Z", "T23:00:00-03:30"][n % 4]
        )
        return [
            f"{n % 9 + 1}.{n:03},5",
            [n % 7, "", "NA", "-999,0", n % 4][n % 5],
            when,
            ["true", "False"][n % 2],
            [" a", "b", ""][n % 3],
            ["007", "01", "001", "True", "x"][n % 5],
        ]

    names, rows = ["price", "count", "when", "paid", "shop", "code"], [row(n) for n in range(150)]
    with open(tmp_path / "t.csv", "w", newline="") as file:
        csv.writer(file, delimiter=";").writerows([[*names, "y"], *([*one, n % 5] for n, one in enumerate(rows))])
    settings = {"source__task": "regression", "source__nulls": ["NA", "-999"], "train__epochs": 1}
    result = mill.run(tmp_path / "t.csv", source__label="y", **settings)
    served = tf.saved_model.load(result["saved_model"]).signatures["from_cells"]
    request = {name: tf.constant([str(one[at]) for one in rows]) for at, name in enumerate(names)}
    expected = [one["value"] for one in mill.predict(tmp_path / "t.csv")["predictions"]]
    assert served(**request)["value"].numpy().ravel() == pytest.approx(expected, abs=1e-4)
    lost_zeros = tf.constant([{"007": "7.0", "True": "true"}.get(one[-1], one[-1]) for one in rows])
    assert served(**request | {"code": lost_zeros})["value"].numpy().ravel() == pytest.approx(expected, abs=1e-4)
    for name, cell in [("when", "1700000000"), ("when", "2023-02-29"), ("price", "1.5"), ("paid", "maybe")]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=f"{name}.*is not.*{cell}"):
            served(**request | {name: tf.constant([cell] * len(rows))})


def test_an_export_and_predict_give_a_category_the_same_spelling():
    known = ["007", "01", "001", "True", " padded", "x", ""]
    meant = {"7": "007", " 7.0": "007", "1": "1", "01 ": "01", "001": "001", "TRUE": "True", "padded": " padded"}
    meant |= {"X": "X", "": "", "8": "8"}
    assert as_known(pa.array(list(meant)), pa.array(known)).to_pylist() == list(meant.values())
    assert [cell.decode() for cell in _as_known(tf.constant(list(meant)), known).numpy()] == list(meant.values())


def test_dates_as_text_are_the_moments_that_python_reads():
    days = np.random.default_rng(0).integers(-40_000, 60_000, 500).astype("datetime64[D]")
    cells = [f"{day}T07:08:09.25{zone}" for day in [*days, "2000-02-29"] for zone in ("Z", "+05:45", "-00:30")]
    cells += ["20240131T183000Z", "2024-01-31 18:30:00 +01:00"]
    moments, fit = _moments(tf.constant(cells))
    assert (moments.numpy().tolist(), all(fit)) == (
        [datetime.fromisoformat(at).timestamp() * 1e6 for at in cells],
        True,
    )


@pytest.mark.slow
def test_a_model_of_another_size_takes_default_batches_and_files(mill, tmp_path, bars):
    settings = {"train__model": "layers_of_mine:grouped", "code_dir": str(tmp_path), "train__image_size": 15}
    result = mill.run(bars, train__epochs=8, **settings)
    assert described(result)["needs_xla"]
    data, model = mill.open(), keras.saving.load_model(result["model"])
    [(default, _)], [(exact, _)] = (data.batches("test", image_size=size) for size in (None, model.input_shape[1:3]))
    assert (default.shape[1:], exact.shape[1:]) == ((12, 16, 3), (15, 15, 3))
    served = tf.saved_model.load(result["saved_model"]).signatures
    expected = served["serving_default"](image=exact)["probabilities"].numpy()
    assert model(exact).numpy() == pytest.approx(expected, abs=1e-5)
    assert model.predict(data.feed("test"), verbose=0) == pytest.approx(expected, abs=0.01)
    grey = default[..., :1]
    assert model(grey).numpy() == pytest.approx(model(grey.repeat(3, axis=3)).numpy(), abs=1e-5)

    lying = tf.io.decode_png((bars / "lying/1.png").read_bytes()).numpy()
    turn = b"Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0"
    files = [
        write(tmp_path / "plain.jpg", encoded(lying, "JPEG")),
        write(tmp_path / "on.png", encoded(lying, exif=turn)),
    ]
    answer = served["from_bytes"](image=tf.constant([file.read_bytes() for file in files]))
    assert answer["class_name"].numpy().tolist() == [b"lying", b"standing"]
    predicted = [one["probabilities"]["lying"] for one in mill.predict(*files)["predictions"]]
    assert answer["probabilities"].numpy()[:, 0] == pytest.approx(predicted, abs=0.005)


@pytest.mark.slow
def test_a_failed_export_keeps_the_run_and_its_model(mill, tmp_path, bars):
    result = mill.run(bars, train__model="layers_of_mine:unservable", code_dir=str(tmp_path), train__epochs=1)
    assert (result["saved_model"], result["promoted"]) == (None, True)
    [warning] = [notice for notice in result["warnings"] if notice["code"] == "no_saved_model"]
    assert "not in a SavedModel" in warning["message"]
    assert not Path(result["model"]).with_name("saved_model").exists()
    assert len(mill.predict(bars / "lying")["predictions"]) == 20
