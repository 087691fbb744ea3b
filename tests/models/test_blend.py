"""The default model for tables: its parts against their references, and what it learns."""

import datetime as dt
import json
import subprocess
import sys
from pathlib import Path

import keras
import lightgbm
import numpy as np
import pytest
from support import servers
from support.data import write_table as table

from shardmill.errors import ConfigError
from shardmill.models.blend import trees
from shardmill.models.blend.encoding import encode
from shardmill.models.blend.features import _calendar
from shardmill.models.blend.folds import dealt, folds_for
from shardmill.models.blend.members import Task
from shardmill.models.blend.native import with_native_trees


def crossed(count, seed=0):
    """`y` says whether `a` and `b` have one sign, which no linear model can learn."""
    a, b = np.random.default_rng(seed).normal(size=(2, count)).round(4)
    return {"a": a, "b": b, "y": np.where(a * b > 0, "same", "other")}


@pytest.mark.parametrize("classes", [1, 3])
def test_the_layers_give_lightgbms_scores_also_at_thresholds_and_for_missing_values(classes):
    rng = np.random.default_rng(0)
    rows = (rng.normal(size=(900, 4)) * [1, 1e15, 1e-6, 3]).astype(np.float32)
    rows[:, 3] = rows[:, 3].round()
    labels = 1 * ((rows[:, 0] > 0) ^ (rows[:, 1] > 0)) + (rows[:, 3] > 1) * (rows[:, 2] > 0)
    rows[rng.random(900) < 0.2, 0] = np.nan
    settings = {"objective": "multiclass" if classes > 1 else "l2", "num_class": classes, "verbosity": -1}
    booster = lightgbm.train(settings | {"max_depth": trees.DEPTH}, lightgbm.Dataset(rows, labels), 15)
    nodes, roots = trees.flattened(booster.dump_model())
    edges = nodes[(np.abs(nodes[:, 1]) > 1e-30) & (np.abs(nodes[:, 1]) < 1e30), 1]  # LightGBM takes less for zero.
    asked = np.vstack([rows, rng.choice(np.r_[edges, np.nextafter(edges, np.inf), np.nan], (3000, 4))], dtype="float32")
    inputs = keras.Input((4,))
    model = keras.Model(inputs, trees.walked(inputs, [(nodes, roots)], classes))
    np.testing.assert_allclose(model(asked), booster.predict(asked, raw_score=True).reshape(-1, classes), atol=1e-5)
    native = with_native_trees(model)
    assert not any(isinstance(layer, keras.layers.Embedding) for layer in native.layers)
    for some in (asked, asked[-20:], np.tile(asked, (3, 1))):
        np.testing.assert_allclose(native(some), model(some), atol=1e-5)


def test_trees_of_one_leaf_are_walked_too():
    lone, stump = [[0, np.inf, 0, 0.5]], [[0, 2, 1, 0], [0, np.inf, 1, -1], [0, np.inf, 2, 4]]
    models = [(np.array(nodes, np.float32), np.array([0])) for nodes in (lone, stump, lone)]
    inputs = keras.Input((1,))
    native = with_native_trees(keras.Model(inputs, trees.walked(inputs, models, 1)))
    for times in (1, 50):  # Few rows are walked step by step, and many as bits.
        assert native(np.float32([[2], [3], [np.nan]] * times)).numpy().tolist() == [[0], [5], [0]] * times


def test_the_calendar_is_pythons_from_a_float32():
    hours = np.random.default_rng(0).integers(-50 * 8760, 70 * 8760, 5000)
    found = _calendar((hours * 3_600_000_000).astype(np.float32).astype(np.int64))
    moments = [dt.datetime(1970, 1, 1) + dt.timedelta(hours=int(hour)) for hour in hours]
    assert np.transpose(found[:4]).tolist() == [[at.hour, at.weekday(), at.day, at.month] for at in moments]


def test_a_rows_encoding_does_not_depend_on_its_own_label():
    rng = np.random.default_rng(0)
    ids, labels = rng.integers(1, 40, (200, 1)), np.arange(200) % 2
    folds = dealt(200, labels, None, 0)
    swapped = labels.copy()
    one, other = (np.flatnonzero((folds == 0) & (labels == label))[0] for label in (0, 1))
    swapped[[one, other]] = 1, 0
    before, after = (encode(ids, Task(some, 2, 0, 1), folds)[1] for some in (labels, swapped))
    np.testing.assert_array_equal(before[folds == 0], after[folds == 0])
    assert (before != after).any()


def test_folds_keep_groups_together_and_never_learn_from_the_future():
    rng, strata = np.random.default_rng(0), np.arange(500) % 2
    groups, times = rng.integers(0, 60, 500), rng.integers(0, 90, 500)
    numbers = dealt(500, strata, groups, 0)
    by_group, by_time = (folds_for(numbers, strata, some, 0)[0] for some in (None, times))
    assert sorted(np.concatenate([fold.held for fold in by_group])) == list(range(500))
    assert not any({*groups[fold.learnt]} & {*groups[fold.held]} for fold in by_group)
    assert [times[fold.learnt].max() < times[fold.held].min() for fold in by_time] == [True] * 3


@pytest.mark.parametrize(("count", "in_one_group"), [(300, 299), (300, 295), (35_000, 0)])
def test_every_fold_has_enough_to_learn_from_and_every_class(count, in_one_group):
    rows = np.arange(count)
    strata = np.where(rows == 7, 2, rows % 2)
    for seed in range(5):
        folds, _ = folds_for(dealt(count, strata, np.maximum(rows, in_one_group - 1), seed), strata, None, 0)
        assert all(len(fold.learnt) > count / 2 and len(fold.held) > count / 10 for fold in folds)
        assert {len(set(strata[fold.learnt])) for fold in folds} == {3}


@pytest.mark.slow
def test_a_gap_or_a_value_that_training_never_had_gets_a_usual_answer_and_a_trend_is_no_season(mill, tmp_path):
    rng = np.random.default_rng(0)
    area, is_vip = rng.uniform(50, 150, 600).round(1), rng.random(600) < 0.2
    when = np.datetime64("2023-04-01") + np.arange(600) // 2
    y = (4 * area + 300 * is_vip + np.arange(600) / 10).round(1)
    source = table(tmp_path / "t.csv", area=area, tier=np.where(is_vip, "vip", "std"), when=when, y=y)
    mill.run(source, source__label="y", split__time="when")
    dates = [*["2024-02-05"] * 3, "2024-03-04"]
    asked = table(tmp_path / "asked.csv", area=[100, "", 100, 100], tier=["std", "std", "new", "std"], when=dates)
    usual, gap, unknown, in_march = (one["value"] for one in mill.predict(asked)["predictions"])
    assert (abs(gap - usual) < 30, abs(unknown - usual) < 150, abs(in_march - usual) < 10) == (True, True, True)


@pytest.mark.slow
def test_it_is_the_default_and_its_files_give_the_answers_of_predict_with_tensorflow_alone(mill, tmp_path):
    columns = crossed(800) | {"flatten": ["p", "q"] * 400, "squeeze_1": [*range(7), ""] * 100}
    run = mill.run(table(tmp_path / "t.csv", **columns), source__label="y")
    assert (run["architecture"], run["epochs"]) == ("blend", 0)
    assert run["metrics"]["test"]["accuracy"] > 0.93
    asked = table(tmp_path / "asked.csv", a=[0.1, ""], b=[-2, 1], flatten=["p", "new"], squeeze_1=[3, ""])
    expected = [one["probabilities"]["same"] for one in mill.predict(asked)["predictions"]]
    program = """
import sys, json
sys.modules.update(shardmill=None, lightgbm=None)
import keras, tensorflow as tf
batch = {"a": [0.1, float("nan")], "b": [-2.0, 1.0], "flatten": ["p", "new"], "squeeze_1": [3.0, 0.0]}
batch, flag = {name: tf.constant(values) for name, values in batch.items()}, tf.constant([False, True])
served = tf.saved_model.load(sys.argv[1] + "/saved_model").signatures["serving_default"]
model = keras.saving.load_model(sys.argv[1] + "/model.keras")
found = served(**batch, squeeze_1_missing=flag)["probabilities"], model(batch | {"squeeze_1/missing": flag})
print(json.dumps([one.numpy()[:, 1].tolist() for one in found]))
"""
    printed = subprocess.check_output([sys.executable, "-c", program, Path(run["model"]).parent])
    np.testing.assert_allclose(json.loads(printed), [expected] * 2, atol=1e-3)


@pytest.mark.slow
def test_split_by_time_it_learns_the_hour_the_weekday_and_the_days_between_two_dates(mill, tmp_path):
    rng = np.random.default_rng(0)
    moments = [dt.datetime(2024, 1, 1) + dt.timedelta(hours=3 * step) for step in range(1500)]
    waits = rng.integers(0, 20, 1500)
    demand = [50 * (at.hour == 9) + 30 * (at.weekday() > 4) + 2 * wait for at, wait in zip(moments, waits, strict=True)]
    ordered = [(at - dt.timedelta(days=int(wait))).isoformat() for at, wait in zip(moments, waits, strict=True)]
    when = [f"{at:%Y%m%dT%H%M%S}" for at in moments]
    source = table(tmp_path / "t.csv", when=when, ordered=ordered, demand=(demand + rng.normal(size=1500)).round(2))
    run = mill.run(source, source__label="demand", split__time="when")
    assert run["metrics"]["test"]["rmse"] < 3 < 20 < run["metrics"]["baseline"]["rmse"]


@pytest.mark.slow
def test_many_categories_are_learnt_and_names_are_not_memorised(mill, tmp_path):
    rng = np.random.default_rng(0)
    shops, names = rng.integers(0, 150, 3000), rng.integers(0, 900, 3000)
    labels = np.where(rng.random(3000) < np.where(shops % 3, 0.1, 0.9), "yes", "no")
    source = table(tmp_path / "t.csv", shop=[f"s{at}" for at in shops], who=[f"n{at}" for at in names], y=labels)
    assert mill.run(source, source__label="y")["metrics"]["test"]["loss"] < 0.41  # The least possible is 0.325.


def test_a_table_of_text_alone_with_a_rare_class_is_learnt(mill, tmp_path):
    words = np.random.default_rng(0).choice([f"word{at}" for at in range(60)], (300, 7))
    labels = [*(["red", "green", "blue"] * 100)[:-1], "rare"]
    texts = [" ".join([*some, label]) for some, label in zip(words, labels, strict=True)]
    run = mill.run(table(tmp_path / "t.csv", note=texts, y=labels), source__label="y", train__model="blend")
    assert run["metrics"]["test"]["accuracy"] > 0.9


@pytest.mark.slow
def test_it_follows_a_network_that_nobody_chose_and_not_one_that_was_named(mill, tmp_path):
    source = tmp_path / "t.csv"
    for name, named, expected in (("d", {}, "blend"), ("e", {"train__model": "table"}, "table")):
        first = mill.retrain(table(source, **crossed(90)), name=name, source__label="y", **named)["train"]
        more = {key: [*values, *crossed(200, 1)[key]] for key, values in crossed(90).items()}
        second = mill.retrain(table(source, **more), name=name)["train"]
        assert (first["architecture"], second["architecture"]) == ("table", expected)
    with pytest.raises(ConfigError, match="train.epochs: blend is fitted in one call"):
        mill.train(train__model="blend", train__epochs=3)


@pytest.mark.slow
def test_a_killed_run_ends_with_the_weights_of_an_undisturbed_one(mill, tmp_path):
    mill.ingest(table(tmp_path / "t.csv", **crossed(4000)), source__label="y")
    command = mill.command("train", "d", "--direct")
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        servers.until(lambda: list(tmp_path.glob("store/datasets/d/runs/**/*.npz")), 200, pause=0.01)
        process.kill()
    resumed = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Resuming at step" in resumed.stderr
    models = (keras.saving.load_model(run["model"]) for run in (json.loads(resumed.stdout), mill.train()))
    np.testing.assert_equal(*(model.get_weights() for model in models))
