"""`evaluate` scores labelled raw data, and never what the model trained on."""

import contextlib
import sqlite3
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from sklearn.metrics import accuracy_score, log_loss
from support.annotations import write_scenes
from support.backbones import tiny_resnet
from support.data import write, write_photos
from support.payments import payments, write_rows
from support.tables import write_parquet

import shardmill
from shardmill.errors import DataError
from shardmill.storage.store import Store
from shardmill.watch.summaries import summaries

OLD, NEW = payments(600), payments(200, seed=1, start=1000)


@pytest.fixture(scope="module")
def trained(mill_at, tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluate")
    mill = mill_at(folder / "store")
    mill.result = mill.run(write_rows(folder / "payments.csv", OLD), train__model="table", train__epochs=5)
    return mill


def evaluate(mill, *inputs, **settings):
    return shardmill.flows.evaluate(mill.config(predict__inputs=[*map(str, inputs)], **settings))


def test_the_scores_are_scikit_learns_of_what_predict_answers(trained, tmp_path):
    file, labels = write_rows(tmp_path / "april.csv", NEW), [row["label"] for row in NEW]
    result = trained.cli("evaluate", "d", file, "--slice", "country", "-o", tmp_path / "page.html")
    answers = trained.predict(file)["predictions"]
    assert (result["count"], result["left_out"], result["warnings"]) == (200, 0, [])
    assert result["metrics"]["accuracy"] == pytest.approx(accuracy_score(labels, [one["class"] for one in answers]))
    loss = log_loss(labels, [one["probabilities"]["flagged"] for one in answers])
    assert result["metrics"]["loss"] == pytest.approx(loss, abs=1e-4)
    assert result["intervals"]["loss"][0] < loss < result["intervals"]["loss"][1]
    countries = [row["country"] for row in NEW]
    assert {one["value"]: one["records"] for one in result["slices"]} == {c: countries.count(c) for c in countries}
    assert Path(result["report"]).read_text() == (tmp_path / "page.html").read_text()
    assert "Scores by slice" in Path(result["report"]).read_text()
    assert [one.true.records for one in summaries(Store(trained.store).dataset("d"), 2) if one.true][-1] == 200


@pytest.mark.parametrize(
    "exported",
    [
        lambda row: row,
        lambda row: dict(reversed(row.items())) | {"note": "again"},
        lambda row: {name.upper(): cell for name, cell in row.items()},
        lambda row: (
            row | {"id": row["id"] + 5000, "items": float(row["items"]), "amount": float(np.float32(row["amount"]))}
        ),
    ],
)
def test_train_rows_are_left_out_however_they_are_exported(trained, tmp_path, exported):
    result = evaluate(trained, write_rows(tmp_path / "all.csv", [*map(exported, OLD + NEW)]))
    assert (result["count"], result["left_out"]) == (320, 480)
    assert [one["code"] for one in result["warnings"]] == ["trained_on"]


def test_train_rows_are_left_out_though_the_export_has_emptied_columns(trained, tmp_path):
    rows = [row | {"day": "", "country": ""} for row in OLD + NEW]
    result = evaluate(trained, write_rows(tmp_path / "all.csv", rows))
    assert (result["count"], result["left_out"]) == (320, 480)
    assert {one["code"] for one in result["warnings"]} == {"trained_on", "unseen_values"}


def test_only_the_rows_that_have_lost_a_cell_are_compared_without_it(trained, tmp_path):
    known = {record["id"] for record in trained.records() if record["split"] == "train"}
    rows = [row | {"id": row["id"] + 5000} for row in OLD if row["id"] in known]
    emptied = write_rows(tmp_path / "old.csv", [row | {"country": ""} for row in rows[:20]])
    moved = [row | {"country": next(one["country"] for one in OLD if one["country"] != row["country"])} for row in rows]
    result = evaluate(trained, emptied, write_rows(tmp_path / "new.csv", NEW + moved[20:50]))
    assert (result["count"], result["left_out"]) == (230, 20)


@pytest.mark.slow
def test_train_rows_are_left_out_though_their_times_are_cut_and_their_zeros_lose_the_sign(mill, tmp_path):
    def export(name, rows, fraction, zero):
        columns = {key: [row[key] for row in rows] for key in ("amount", "country", "label")}
        columns["at"] = np.array([f"{row['day']}T10:{row['id'] % 60:02}:07{fraction}" for row in rows], "M8[us]")
        columns["change"] = [zero if row["id"] % 2 else 0.5 for row in rows]
        return write_parquet(tmp_path / name, columns)

    mill.run(export("old.parquet", OLD, ".123789", -0.0), train__model="table", train__epochs=1)
    assert evaluate(mill, export("all.parquet", OLD + NEW, ".123", 0.0))["left_out"] == 480
    assert evaluate(mill, export("all.parquet", OLD + NEW, ".124", 0.0))["left_out"] == 480


@pytest.mark.slow
@pytest.mark.parametrize("ids", [False, True])
def test_rows_that_equal_train_rows_by_chance_are_scored_and_a_whole_export_is_not(mill, tmp_path, ids):
    def coarse(rows, shift=0):
        rows = (row | {"id": row["id"] + shift, "amount": round(row["amount"], -1), "day": "x"} for row in rows)
        return [{name: cell for name, cell in row.items() if ids or name != "id"} for row in rows]

    mill.run(write_rows(tmp_path / "old.csv", coarse(OLD)), train__model="table", train__epochs=1)
    assert evaluate(mill, write_rows(tmp_path / "new.csv", coarse(NEW)))["left_out"] == 0
    again = evaluate(mill, write_rows(tmp_path / "all.csv", coarse(OLD + NEW, shift=5000)))
    assert again["left_out"] >= 480
    assert "rarer kinds" in again["warnings"][0]["message"]


@pytest.mark.slow
def test_the_rows_of_a_model_that_it_started_from_are_left_out(mill, tmp_path):
    settings = {"train__model": "table", "train__epochs": 1, "retrain__warm_start": True}
    mill.retrain(write_rows(tmp_path / "t.csv", OLD), **settings)
    run = mill.retrain(write_rows(tmp_path / "t.csv", OLD[50:] + NEW), **settings)["train"]["run"]
    renumbered = write_rows(tmp_path / "gone.csv", [row | {"id": row["id"] + 5000} for row in OLD[:50]])
    in_train = sum(record["id"] < 50 for record in mill.open("d@1").records("train"))
    assert evaluate(mill, renumbered, predict__model=run)["left_out"] == in_train


def test_several_inputs_and_a_query_score_as_one_file_does(trained, tmp_path):
    whole = evaluate(trained, write_rows(tmp_path / "all.csv", NEW))
    classes = ([row for row in NEW if row["label"] == name] for name in ("flagged", "fine"))
    parts = evaluate(trained, *(write_rows(tmp_path / f"{at}.csv", rows) for at, rows in enumerate(classes)))
    with contextlib.closing(sqlite3.connect(tmp_path / "shop.db")) as link, link:
        link.execute(
            "create table paid (id int, amount real, items int, country text, online bool, day date, label text)"
        )
        link.executemany("insert into paid values (?, ?, ?, ?, ?, ?, ?)", [[*row.values()] for row in OLD + NEW])
    queried = evaluate(trained, tmp_path / "shop.db", predict__query="select * from paid where id >= 1000")
    assert parts["metrics"] == pytest.approx(whole["metrics"], abs=1e-6)
    assert queried["metrics"] == pytest.approx(whole["metrics"], abs=1e-6)


def test_a_stray_word_is_a_reject_and_a_new_class_counts_as_wrong(trained, tmp_path):
    rows = [NEW[0] | {"amount": "plenty"}, *(row | {"label": "refund"} for row in NEW[1:41]), *NEW[41:]]
    result = evaluate(trained, write_rows(tmp_path / "odd.csv", rows))
    assert result["rejected"] == [{"source": "odd.csv:2", "reason": "amount is not a number: 'plenty'"}]
    assert [one["code"] for one in result["warnings"]] == ["missing_classes", "rejected"]
    assert result["metrics"]["accuracy"] <= 159 / 199


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda row: row | {"label": row["label"].upper()}, "source.rename"),
        (lambda row: row | {"label": int(row["label"] == "fine")}, "classes that the model lacks"),
        (lambda row: row | {"label": row["label"] * (row["id"] % 2)}, "50.0% of .* cannot be read"),
        (lambda row: row | {"amount": "plenty"}, "Nothing in .* can be read. The first reject is odd.csv:2: amount"),
        (lambda row: {name: cell for name, cell in row.items() if name != "amount"}, "needs the column amount"),
        (lambda row: {name: cell for name, cell in row.items() if name != "label"}, "label"),
    ],
)
def test_input_that_would_give_a_false_score_stops(trained, tmp_path, change, words):
    with pytest.raises(DataError, match=words):
        evaluate(trained, write_rows(tmp_path / "odd.csv", [*map(change, NEW)]))


def test_a_file_that_cannot_be_read_weighs_as_much_as_its_bytes(trained, tmp_path):
    for name, rows in (("april", NEW[:100]), ("may", NEW[100:])):
        parquet.write_table(pa.Table.from_pylist(rows), write(tmp_path / f"new/{name}.parquet", ""))
    cut = tmp_path / "new/may.parquet"
    cut.write_bytes(cut.read_bytes()[:-20])
    with pytest.raises(DataError, match=r"\d\d\.\d% of .*new cannot be read.*may\.parquet"):
        evaluate(trained, tmp_path / "new")


def test_photos_are_known_under_other_names(mill, tmp_path):
    mill.run(write_photos(tmp_path / "photos", range(20)), train__model="softmax", train__epochs=5)
    for file in list(write_photos(tmp_path / "later", range(30)).glob("*/*")):
        file.rename(file.with_name(f"copy of {file.name}"))
    result = evaluate(mill, tmp_path / "later")
    assert (result["count"], result["left_out"]) == (28, 32)


@pytest.mark.slow
def test_boxes_in_another_format_score_as_the_runs_own_test_split_does(mill, tmp_path):
    settings = {"image__size": 56, "train__epochs": 1, "split__validation": 0, "split__test": 0.4}
    settings["train__model"] = str(tiny_resnet(tmp_path / "resnet", stages=4))
    run = mill.run(write_scenes(tmp_path / "coco", "coco", range(20)), **settings)
    result = evaluate(mill, write_scenes(tmp_path / "voc", "voc", range(20)))
    assert (result["count"], result["left_out"]) == (8, 12)
    assert result["metrics"] == pytest.approx(run["metrics"]["test"], abs=1e-4)


@pytest.mark.slow
def test_a_retrain_scores_the_model_in_use_on_each_batch_of_arrivals_once(mill, tmp_path):
    file, settings = tmp_path / "payments.csv", {"train__model": "table", "train__epochs": 2}
    first = mill.retrain(write_rows(file, OLD), **settings)["train"]["run"]
    expected = evaluate(mill, write_rows(tmp_path / "new.csv", NEW[:120]))
    for rows in (NEW[:120], NEW[:120], NEW):
        mill.retrain(write_rows(file, OLD + rows), retrain__min_new_records=150, **settings)
    found = [one for one in summaries(Store(mill.store).dataset("d"), 2) if one.writer == "arrivals"]
    assert [(one.run, one.true.version, one.true.records) for one in found] == [(first, 2, 120), (first, 3, 80)]
    assert found[0].true.score == pytest.approx(expected["metrics"][expected["metric"]], abs=1e-6)
