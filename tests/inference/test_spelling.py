"""Input that is spelt or shaped unlike the training data gets the right answer, or none."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.data import write
from support.worlds import as_csv

import shardmill
from shardmill.api.batch import Answerer, PredictRequest
from shardmill.config.resolve import located
from shardmill.errors import ConfigError, DataError, DoubtError
from shardmill.inference.loaded import LoadedRun
from shardmill.storage.store import Store

SMOKER = {"True": 100, "False": 0, "unknown": 50}
QUICK = {"source__label": "y", "train__model": "table", "train__epochs": 3, "train__learning_rate": 0.03}


def patients(count, seed):
    doses = np.random.default_rng(seed).uniform(0.5, 9, count).round(4).tolist()
    smokers = [list(SMOKER)[at % 3] for at in range(count)]
    return [
        {"dose": dose, "smoker": smoker, "ward": ["east", "west", "", "east"][at % 4], "y": dose + SMOKER[smoker]}
        for at, (dose, smoker) in enumerate(zip(doses, smokers, strict=True))
    ]


def readings(count):
    values = np.random.default_rng(0).normal(size=(count, 3)).round(3).tolist()
    return [
        {"user": {"age": age}, "vec": vec, "code": ["a", "a ", "b"][at % 3], "y": age + 50 * (at % 3)}
        for at, (age, *vec) in enumerate(values)
    ]


def write_json(path, rows):
    return write(path, "\n".join(map(json.dumps, rows)))


@pytest.fixture(scope="module")
def from_csv(mill_at, tmp_path_factory):
    mill = mill_at((folder := tmp_path_factory.mktemp("csv")) / "store")
    mill.run(write(folder / "t.csv", as_csv(patients(300, 0))), **QUICK)
    return mill


@pytest.fixture(scope="module")
def from_json(mill_at, tmp_path_factory):
    mill = mill_at((folder := tmp_path_factory.mktemp("json")) / "store")
    mill.run(write_json(folder / "t.jsonl", readings(300)), **QUICK)
    return mill


def predict(mill, source):
    return shardmill.flows.predict(mill.config(predict__inputs=[str(source)]))


def evaluate(mill, source, **settings):
    return shardmill.flows.evaluate(mill.config(predict__inputs=[str(source)], **settings))


def request(mill, rows):
    dataset, run = Store(mill.store).run("d")
    return Answerer(LoadedRun(dataset, run.run, located(mill.config()))).replies([PredictRequest(rows)])[0].body


def values(result):
    return [one["value"] for one in result["predictions"]]


def test_records_in_a_file_that_is_named_like_answers_are_never_passed_over(from_csv, mill, tmp_path):
    write(tmp_path / "in/claims.csv", as_csv(patients(30, 1)))
    write(tmp_path / "in/submissions_march.csv", as_csv([row | {"form": 1} for row in patients(30, 2)]))
    write(tmp_path / "in/predictions.csv", as_csv([row | {"value": 1} for row in patients(30, 1)]))
    assert predict(from_csv, tmp_path / "in")["count"] == 60
    with pytest.raises(ConfigError, match=r"submissions_march\.csv has the columns of the other files"):
        evaluate(from_csv, tmp_path / "in")
    scored = evaluate(from_csv, tmp_path / "in", source__exclude=["submissions_march.csv"])
    assert scored["count"] == 30 and any("not scored: predictions.csv" in one["message"] for one in scored["warnings"])
    with pytest.raises(ConfigError, match=r'source\.exclude=\["submissions_march\.csv"\]'):
        mill.ingest(tmp_path / "in", source__label="y")
    write(tmp_path / "in/submissions_march.csv", as_csv(patients(30, 2)))
    recipe = [{"files": ["claims.csv", "submissions_*.csv"], "as": "table"}, {"files": "predictions.csv", "as": "skip"}]
    assert mill.ingest(tmp_path / "in", source__label="y", source__read=recipe)["converted"] == 60


@pytest.mark.parametrize(
    ("column", "spelling", "told"),
    [("ward", {"": "N/A"}, "'N/A' for an empty cell"), ("smoker", {"True": True}, "'true' for 'True'")],
)
def test_predict_reads_another_spelling_as_learnt_and_evaluate_stops(from_csv, tmp_path, column, spelling, told):
    plain = patients(30, 1)
    typed = [row | {column: spelling.get(row[column], row[column])} for row in plain]
    expected = values(predict(from_csv, write(tmp_path / "t.csv", as_csv(plain))))
    source = write_json(tmp_path / "t.jsonl", typed)
    assert values(predict(from_csv, source)) == pytest.approx(expected)
    assert values(request(from_csv, typed)) == pytest.approx(expected, abs=1e-4)  # Sums of float32 near 100.
    with pytest.raises(DataError, match=told):
        evaluate(from_csv, source)


def test_evaluate_warns_of_another_unit(from_csv, tmp_path):
    source = write(tmp_path / "t.csv", as_csv([row | {"dose": row["dose"] * 1000} for row in patients(30, 1)]))
    (warning,) = evaluate(from_csv, source)["warnings"]
    assert warning["code"] == "unseen_values" and "100% of the values in dose" in warning["message"]


def test_a_comma_that_the_range_takes_for_decimals_never_makes_thousands(from_csv, tmp_path):
    first, *others = patients(10, 1)
    expected = values(request(from_csv, [first | {"dose": 7.367}, *others]))
    assert values(request(from_csv, [first | {"dose": "7,367"}, *others])) == pytest.approx(expected)
    beside_points = write(tmp_path / "t.csv", 'dose,smoker,ward,y\n"7,367",True,east,107.5\n')
    with pytest.raises(DoubtError, match=r"dose has numbers like 1,234.*source\.decimal"):
        predict(from_csv, beside_points)


def test_typed_rows_get_the_answers_of_the_stored_ones_with_their_spaces_and_nesting(from_json, tmp_path):
    stored = shardmill.flows.predict(from_json.config(predict__split="test"))["predictions"]
    rows = [readings(300)[int(one["source"].rpartition(":")[2]) - 1] for one in stored]
    expected = pytest.approx([one["value"] for one in stored], abs=1e-3)
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "t.parquet")
    assert {row["code"] for row in rows} == {"a", "a ", "b"}
    assert values(predict(from_json, tmp_path / "t.parquet")) == expected
    assert values(request(from_json, rows)) == expected
    assert values(request(from_json, [row | {"code": " a"} if row["code"] == "a" else row for row in rows])) == expected


@pytest.mark.parametrize("vec", [None, [1.5], [1.5, 2.5, 3.5]])
def test_a_list_of_another_length_is_the_only_reject(from_json, tmp_path, vec):
    rows = readings(6)
    expected = values(request(from_json, rows[:3] + rows[4:]))
    rows[3]["vec"] = vec
    for result in (predict(from_json, write_json(tmp_path / "t.jsonl", rows)), request(from_json, rows)):
        (reject,) = result["rejected"]
        assert (reject["source"][-2:], reject["reason"]) == (":4", "vec is not a list of 2 numbers")
        assert values(result) == pytest.approx(expected, abs=1e-4)


def test_a_word_for_null_that_was_learnt_as_a_category_is_scored_as_one(mill, tmp_path):
    def rows(count, seed):
        return [row | {"smoker": row["smoker"].replace("True", "N/A")} for row in patients(count, seed)]

    mill.run(write_json(tmp_path / "t.jsonl", rows(300, 0)), **QUICK)
    source = write(tmp_path / "new.csv", as_csv(rows(30, 1)))
    errors = np.subtract(values(predict(mill, source)), [row["y"] for row in rows(30, 1)])
    assert evaluate(mill, source)["metrics"]["mae"] == pytest.approx(np.abs(errors).mean(), abs=1e-3)


def test_a_table_of_another_format_in_a_folder_is_told_how_to_be_answered(from_csv, tmp_path):
    first = write(tmp_path / "in/a.csv", as_csv(patients(300, 1)))
    pq.write_table(pa.Table.from_pylist(patients(5, 2)), second := tmp_path / "in/b.parquet")
    assert "an input of its own" in predict(from_csv, tmp_path / "in")["rejected"][0]["reason"]
    assert shardmill.flows.predict(from_csv.config(predict__inputs=[str(first), str(second)]))["count"] == 305
