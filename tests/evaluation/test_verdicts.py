"""Verdicts over a table's life."""

import json
import re
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image
from sklearn.metrics import average_precision_score, balanced_accuracy_score, roc_auc_score
from support.data import numbered_images, write, write_idx, write_photos

from shardmill.errors import ConfigError
from shardmill.storage.store import Store

QUICK = {"source__label": "y", "train__epochs": 4, "train__learning_rate": 0.03}


def rows(count, seed=0, wrong=lambda row: False):
    """`y` follows from `a` and `b`, but for one row in twenty."""
    rng, made = np.random.default_rng(seed), []
    for a, b, shop, luck in zip(
        *rng.normal(size=(2, count)), rng.choice(list("nesw"), count), rng.random(count), strict=True
    ):
        row = {"a": f"{a:.5f}", "b": f"{b:.5f}", "shop": shop}
        made.append(row | {"y": ["no", "yes"][int(a + b > 0) ^ int(luck < 0.05) ^ wrong(row)]})
    return made


def table(tmp_path, some, without=(), **more):
    some = [{key: value for key, value in (row | more).items() if key not in without} for row in some]
    return write(tmp_path / "t.csv", "\n".join([",".join(some[0]), *(",".join(row.values()) for row in some)]) + "\n")


def codes(result):
    return [notice["code"] for notice in result["warnings"]]


def headings(run):
    return re.findall(r"<h2>(.*?)</h2>", Path(run["report"]).read_text())


@pytest.mark.slow
def test_a_rare_class_gets_true_probabilities_and_is_answered_all_the_same(mill, tmp_path):
    rng = np.random.default_rng(0)
    fraud = rng.random(6000) < 0.012
    amounts = rng.normal(size=6000) + 2 * fraud
    source = table(
        tmp_path,
        [
            {"x": f"{x:.5f}", "y": ["ok", "fraud"][is_fraud]}
            for x, is_fraud in zip(amounts, fraud.tolist(), strict=True)
        ],
    )
    settings = QUICK | {"split__test": 0.3, "split__validation": 0.3, "train__epochs": 3}

    result = mill.retrain(source, **settings)
    run, found = result["train"], result["train"]["metrics"]["test"]
    assert "goes by average_precision, since the classes are far from balanced" in " ".join(run["notes"])
    history = json.loads(Path(run["model"]).with_name("run.json").read_text())["history"]
    assert run["best_epoch"] == 1 + np.argmin([epoch["validation_loss"] for epoch in history])

    records = list(mill.open().records("test"))
    inputs, labels = np.float32([record["x"] for record in records]), np.array([record["label"] for record in records])
    outputs = np.asarray(keras.saving.load_model(run["model"])({"x": inputs}))[:, 0]
    assert outputs.mean() == pytest.approx(fraud.mean(), rel=0.3)
    assert (run["positive_class"], run["threshold"] < 0.3, found["accuracy"] > 0.95) == ("fraud", True, True)
    answers = np.where(outputs >= run["threshold"], "fraud", "ok").tolist()
    assert found["balanced_accuracy"] == pytest.approx(
        balanced_accuracy_score(labels == 0, outputs >= run["threshold"])
    )
    assert (found["balanced_accuracy"] > 0.55, found["roc_auc"]) == (
        True,
        pytest.approx(roc_auc_score(labels == 0, outputs), abs=1e-4),
    )
    served = tf.saved_model.load(run["saved_model"]).signatures["serving_default"](x=inputs)["class_name"]
    assert (
        [name.decode() for name in served.numpy()]
        == [one["class"] for one in mill.predict(split="test")["predictions"]]
        == answers
    )
    eager = mill.predict(split="test", threshold=0.01)["predictions"]
    assert [one["class"] == "fraud" for one in eager] == (outputs >= 0.01).tolist()
    assert all(low < found[name] < high for name, (low, high) in run["intervals"]["test"].items())
    shown = headings(run)
    assert shown[0] == "Verdict: promoted"
    assert {"ROC and precision-recall curves", "Calibration", "What each threshold catches and flags"} <= set(shown)

    blind = mill.retrain(source, train__threshold=0.999, retrain__metric="balanced_accuracy", retrain__tolerance=1)
    assert (blind["train"]["threshold"], blind["promoted"], "replaces no other" in blind["reason"]) == (
        0.999,
        False,
        True,
    )
    assert headings(blind["train"])[:2] == ["Warnings", "Verdict: not promoted"]


def payments(month, frauds_until=28):
    """Of a month's payments, 0.8% are frauds, which tend to be large."""
    rng = np.random.default_rng(month)
    days = rng.integers(1, 29, 3000)
    fraud = (rng.random(3000) < 0.008) & (days <= frauds_until)
    amounts = rng.normal(size=3000) + 2.2 * fraud
    lines = (
        f"2026-{month:02}-{d:02},{x:.5f},{'fraud' if y else 'ok'}" for d, x, y in zip(days, amounts, fraud, strict=True)
    )
    return "\n".join(["day,x,y", *lines]) + "\n"


@pytest.mark.slow
def test_three_months_of_a_rare_class_split_by_time_end_with_a_useful_model_in_use(mill, tmp_path):
    write(tmp_path / "pay/1.csv", payments(1))
    mill.cli("init", "pay", "--name", "d", "--label", "y", "--set", "split.time=day")
    for month in (1, 2, 3):
        write(tmp_path / f"pay/{month}.csv", payments(month))
        result = mill.cli("retrain", "--direct")
    assert (result["verdict"]["metric"], codes(result["train"])) == ("average_precision", [])

    answers = mill.predict(write(tmp_path / "next.csv", payments(4)))["predictions"]
    labels = [line.split(",")[2] for line in payments(4).splitlines()[1:]]
    assert balanced_accuracy_score(labels, [one["class"] for one in answers]) > 0.6


@pytest.mark.slow
def test_class_weights_move_the_answers_and_a_validation_split_without_the_rare_class_picks_no_epoch(mill, tmp_path):
    def flagged(**more):
        run = mill.run(source, split__time="day", **QUICK, **more)
        assert (run["best_epoch"], "cannot tell the best epoch" in " ".join(run["notes"])) == (4, True)
        answers = mill.predict(write(tmp_path / "new.csv", "x\n-1.0\n1.8\n"), model=run["run"])["predictions"]
        assert answers[1]["probabilities"]["fraud"] < 0.2
        return [one["class"] for one in answers]

    source = write(tmp_path / "t.csv", payments(1, frauds_until=20))
    assert flagged() == flagged(train__class_weights="balanced") == ["ok", "fraud"]
    assert flagged(train__class_weights={"fraud": 2}) == ["ok", "ok"]


@pytest.mark.slow
def test_an_older_version_is_not_scored_on_what_a_later_one_trained_on(mill, tmp_path):
    from shardmill.tasks import evaluate, promote, train

    dated = [row | {"at": str(at)} for at, row in enumerate(rows(600))]
    settings = QUICK | {"train__epochs": 1, "split__time": "at", "quality__max_lost": 1, "retrain__warm_start": True}
    mill.ingest(table(tmp_path, dated[:200]), **settings)
    mill.retrain(table(tmp_path, dated[:400]), **settings)  # It trains on the first version's test records.
    assert mill.retrain(table(tmp_path, dated[200:]), retrain__tolerance=1, **settings)["promoted"]

    finished = evaluate(train(mill.config(name="d@1", **settings), warm_start=True))
    assert "has trained on a later version than d@1" in " ".join(finished.run.notes)
    assert "may have trained on all of the test records" in promote(finished).reason


@pytest.mark.slow
def test_a_mislabelled_batch_is_refused_even_if_a_column_comes_with_it(mill, tmp_path):
    mill.retrain(table(tmp_path, rows(1000)), **QUICK)
    source = table(tmp_path, rows(1000) + rows(1500, 1, wrong=lambda row: True), colour="red")
    result = mill.retrain(source, retrain__tolerance="auto", **QUICK)
    assert (result["promoted"], result["verdict"]["scores"]["earlier test"]["records"]) == (False, 100)
    assert "Worse on the earlier test records" in result["reason"]


@pytest.mark.slow
def test_with_no_earlier_records_a_verdict_warns_and_refuses_labels_that_the_old_model_gets_wrong(mill, tmp_path):
    replaced = QUICK | {"retrain__tolerance": "auto"}
    mill.retrain(table(tmp_path, rows(500)), **QUICK)
    trained_on = {f"{record['a']:.5f}" for record in mill.open().records("train")}
    kept = [row for row in rows(500) if row["a"] in trained_on][:5]  # Enough to show that it is the same dataset.
    inverted = mill.retrain(table(tmp_path, kept + rows(500, 1, wrong=lambda row: True)), **replaced)
    warned = ["trained_on", "no_earlier_records"]
    assert (inverted["promoted"], inverted["waits"], codes(inverted["verdict"])) == (False, True, warned)
    sound = mill.retrain(table(tmp_path, kept + rows(500, 2)), **replaced)
    assert (sound["promoted"], codes(sound["verdict"])) == (True, warned)
    assert "no earlier records" in sound["reason"]


@pytest.mark.slow
def test_a_candidate_that_falls_behind_on_one_slice_is_refused(mill, tmp_path):
    mill.retrain(table(tmp_path, rows(1500)), **QUICK)
    spoilt = [row for row in rows(4000, 1, wrong=lambda row: True) if row["shop"] == "w"]
    source, settings = table(tmp_path, rows(1500) + spoilt), QUICK | {"retrain__tolerance": 0.35}
    result = mill.retrain(source, retrain__slices=["Shop", "class", "a"], **settings)
    assert "Worse on the earlier test records whose shop is w" in result["reason"]
    slices = [found for found in result["verdict"]["slices"] if found["on"] == "test"]
    assert [found["value"] for found in slices[:6]] == ["e", "n", "s", "w", "no", "yes"]
    assert sum(found["records"] for found in slices) == 3 * mill.open().count("test")
    assert "Scores by slice of the test split" in headings(result["train"])
    with pytest.raises(ConfigError, match="retrain.slices.*no column 'town'"):
        mill.retrain(source, retrain__slices=["town"], **settings)
    assert "Worse on" not in mill.retrain(source, **settings)["reason"]


@pytest.mark.slow
def test_a_model_whose_column_is_gone_cannot_be_compared(mill, tmp_path):
    mill.retrain(table(tmp_path, rows(300)), **QUICK)
    settings = QUICK | {"quality__allow_schema_change": True}
    result = mill.retrain(table(tmp_path, rows(300), without=["shop"]), **settings)
    assert not result["promoted"]
    assert re.search("cannot be compared.*needs the column shop.*shardmill promote", result["reason"])
    assert mill.retrain(tmp_path / "t.csv", **settings)["train"] is None


@pytest.mark.slow
def test_after_a_new_seed_a_warm_start_is_scored_only_on_what_its_weights_never_saw(mill, tmp_path):
    rng = np.random.default_rng(0)  # Pure noise, which the model can learn only by heart.
    source = write_idx(tmp_path / "i", rng.integers(0, 256, (300, 28, 28)), rng.integers(0, 2, 300))
    settings = {"train__model": "softmax", "train__epochs": 30, "train__learning_rate": 0.01, "split__validation": 0}
    settings |= {"split__test": 0.4, "retrain__warm_start": True}
    mill.retrain(source, **settings)
    trained_on = {record["image_raw"] for record in mill.open().records("train")}
    result = mill.retrain(source, split__seed=1, retrain__floor=0.7, **settings)
    seen = sum(record["image_raw"] in trained_on for record in mill.open().records("test"))
    run = result["train"]
    assert (run["trained_since"], run["scored"]["test"]) == (1, {"records": 120 - seen, "left_out": seen})
    assert "trained_on" in codes(run)
    assert result["verdict"]["scores"]["test"]["candidate"] == run["metrics"]["test"]["accuracy"] < 0.7
    assert "misses retrain.floor" in result["reason"]


@pytest.mark.slow
def test_a_warm_start_and_a_verdict_follow_a_class_to_its_new_id(mill, tmp_path):
    settings = {"train__model": "softmax", "train__batch_size": 8, "retrain__warm_start": True}
    source = write_photos(tmp_path / "p", range(30), ["red", "green", "blue"])
    first = mill.retrain(source, **settings)["train"]
    swapped = write_photos(tmp_path / "q", range(30), ["red"])  # Classes that arrive in another order get other ids.
    for name in ("green", "blue"):
        mill.ingest(swapped, name="e", source__read=[{"files": "{label}/*", "as": "image"}])
        write_photos(swapped, range(30), [name])
    mill.ingest(swapped, name="e")
    assert (mill.open().classes, mill.open("e").classes) == (["blue", "green", "red"], ["red", "green", "blue"])
    dataset, (other, version) = Store(mill.store).dataset("d"), Store(mill.store).version("e")
    for path in version.paths:
        dataset.folder.write(path, other.folder.read(path))
    dataset.publish(version.model_copy(update={"version": 2}))

    from shardmill.tasks import evaluate, promote, train

    untrained = mill.config(train__epochs=1, train__learning_rate=1e-9, **settings)
    verdict = promote(evaluate(train(untrained, warm_start=True)))
    assert first["metrics"]["test"]["accuracy"] == 1
    assert (verdict.scores["test"]["candidate"], verdict.scores["test"]["promoted"]) == (1, 1)


NAN_FOR_BRIGHT = """
import keras

def build(data):
    pixels = keras.layers.Flatten()(keras.layers.Rescaling(1 / 255)(data.inputs))
    return keras.Model(data.inputs, keras.layers.Dense(data.outputs)(keras.ops.sqrt({limit} - pixels[:, 2:])))
"""


@pytest.mark.slow
def test_a_nan_is_no_score_passes_no_floor_and_damages_nothing(mill, tmp_path):
    write(tmp_path / "fragile.py", NAN_FOR_BRIGHT.format(limit=0.9))
    images, labels = numbered_images(20, 2, start=500)
    images[0, 3, 3] = 255
    source = write_idx(write_idx(tmp_path / "i", *numbered_images(100, 2)), images, labels, "t10k")
    settings = {"train__model": "fragile:build", "train__epochs": 1, "retrain__metric": "loss", "retrain__floor": 10}
    result = mill.retrain(source, **settings)
    assert (result["promoted"], result["train"]["metrics"]["test"]["loss"]) == (False, None)
    assert "NaN or infinity for 1 of the test records" in result["reason"]
    assert mill.retrain(source, **settings)["train"] is None
    assert mill.cli("show", "d")["runs"][0]["metrics"]["test"]["accuracy"] is None
    assert mill.cli("gc", "d")["datasets"][0]["runs"] == []


@pytest.mark.slow
def test_an_edit_to_a_users_model_trains_again_and_no_edit_does_not(mill, tmp_path):
    source = write_idx(tmp_path / "i", *numbered_images(100, 2))

    def retrained(code):
        write(tmp_path / "edited.py", code)
        return (mill.retrain(source, train__model="edited:build", train__epochs=1)["train"] or {}).get("run")

    first = retrained(NAN_FOR_BRIGHT.format(limit=2))
    (tmp_path / f"store/datasets/d/runs/{first}/code.json").unlink()  # The name alone must do.
    assert retrained(NAN_FOR_BRIGHT.format(limit=2) + "# A remark.\n") is None
    assert retrained(NAN_FOR_BRIGHT.format(limit=30)) not in (None, first)
    assert retrained(NAN_FOR_BRIGHT.format(limit=30)) is None


@pytest.mark.slow
def test_when_all_classes_are_renamed_a_candidate_does_not_win_by_default(mill, tmp_path):
    settings = {"train__model": "softmax", "train__batch_size": 8, "split__test": 0.3}
    photos = write_photos(tmp_path / "p", range(30))
    mill.retrain(photos, **settings)
    for name in ("red", "green"):
        (photos / name).rename(photos / f"new_{name}")
    result = mill.retrain(photos, **settings)
    assert (result["promoted"], result["waits"]) == (False, True)
    assert "18 have other labels" in result["reason"]
    assert mill.retrain(photos, accept=True, **settings)["promoted"]
    under_old_names = write_photos(tmp_path / "old", range(30, 40))
    assert "classes that the model lacks" in mill.cli("evaluate", "d", under_old_names, code=1)["error"]["message"]


@pytest.mark.slow
def test_photos_that_were_converted_are_not_scored_with_weights_that_know_them(mill, tmp_path):
    settings = {"train__model": "softmax", "train__epochs": 1, "retrain__warm_start": True}
    photos = write_photos(tmp_path / "p", range(30))
    mill.retrain(photos, **settings)
    for file in list(photos.glob("*/*.png")):
        Image.open(file).save(file.with_suffix(".jpg"))
        file.unlink()
    assert mill.retrain(photos, **settings)["train"]["trained_since"] == 2


@pytest.mark.slow
def test_of_two_even_classes_the_ranking_is_about_the_positive_one(mill, tmp_path):
    some = rows(900)
    even = [row for row in some if row["y"] == "no"][:390] + [row for row in some if row["y"] == "yes"][:410]
    run = mill.run(table(tmp_path, even), **QUICK)
    test = list(mill.open().records("test"))
    held_out = table(tmp_path, [{key: str(one[key]) for key in ("a", "b", "shop")} for one in test])
    answers = mill.cli("predict", "d", held_out)["predictions"]
    expected = average_precision_score([one["label"] for one in test], [one["probabilities"]["yes"] for one in answers])
    assert run["positive_class"] == "yes"
    assert run["metrics"]["test"]["average_precision"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.slow
def test_codes_get_their_zeros_back_in_predict_and_stop_evaluate(mill, tmp_path):
    def coded(name, codes, seed):
        by_shop = dict(zip("nesw", codes, strict=True))
        (tmp_path / name).mkdir()
        return table(
            tmp_path / name,
            [row | {"shop": by_shop[row["shop"]]} for row in rows(300, seed, lambda row: row["shop"] == "n")],
        )

    mill.run(coded("old", ["007", "2", "3", "X"], 0), source__types={"shop": "string"}, **QUICK)
    clean, resaved = coded("a", ["007", "2", "3", "X"], 1), coded("b", ["7", "2.0", "3.0", "X"], 1)
    answers = [
        [one["probabilities"] for one in mill.cli("predict", "d", file)["predictions"]] for file in (clean, resaved)
    ]
    assert answers[0] == answers[1]
    assert mill.cli("evaluate", "d", clean)["count"] == 300
    assert "spells shop another way" in mill.cli("evaluate", "d", resaved, code=1)["error"]["message"]
