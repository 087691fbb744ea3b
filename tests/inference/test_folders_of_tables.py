"""A table is answered and scored beside others as it is alone, and under the ids that it has."""

import json

import numpy as np
import pytest
from support.data import write
from support.worlds import as_csv

import shardmill
from shardmill.errors import DataError


def rows(count, seed):
    rng = np.random.default_rng(seed)
    return [
        {"id": 10**10 + 1000 * seed + at, "x": round(x, 3), "zip": ["007", "012", "A1"][at % 3], "y": round(y, 3)}
        for at, (x, y) in enumerate(rng.normal(50, 9, (count, 2)))
    ]


@pytest.fixture(scope="module")
def trained(mill_at, tmp_path_factory):
    """Its data has the code 12 once, which is too seldom to be learnt, and once no code."""
    folder, some = tmp_path_factory.mktemp("trained"), rows(300, 0)
    some[0]["zip"], some[1]["zip"] = "12", ""
    mill = mill_at(folder / "store")
    mill.run(write(folder / "t.csv", as_csv(some)), source__label="y", train__model="table", train__epochs=1)
    return mill


def evaluate(mill, source):
    return shardmill.flows.evaluate(mill.config(predict__inputs=[str(source)]))


@pytest.mark.parametrize(
    "ids",
    [
        ["7.1", "7.10"],
        ["10000100001.0", "10000100002.0"],
        ["10000100001", "12e3"],
        ["+490", "490"],
        ["NA", "12"],
        ["2011-01-20 00:00:00", "2011-01-20T01:00:00"],
    ],
)
def test_ids_are_answered_as_they_are_written(trained, tmp_path, ids):
    source = write(tmp_path / "t.csv", as_csv([row | {"id": id} for row, id in zip(rows(2, 1), ids, strict=True)]))
    answers = shardmill.flows.predict(trained.config(predict__inputs=[str(source)]))["predictions"]
    assert [one["id"] for one in answers] == ids


def test_ids_that_a_transform_leaves_alone_are_answered_as_they_are_written(mill, tmp_path):
    write(tmp_path / "steps.py", "def but_first(table):\n    return table.slice(1)\n")
    settings = {"source__transform": "steps:but_first", "train__model": "table", "train__epochs": 1}
    mill.run(write(tmp_path / "t.csv", as_csv(rows(90, 0))), source__label="y", **settings)
    ids = ["1", "7.10", "7.1", "7.100"]
    source = write(tmp_path / "new.csv", as_csv([row | {"id": id} for row, id in zip(rows(4, 1), ids, strict=True)]))
    answers = shardmill.flows.predict(mill.config(predict__inputs=[str(source)]))["predictions"]
    assert [one["id"] for one in answers] == ids[1:]


def test_a_submission_is_filled_by_an_id_that_the_model_reads_too(trained, tmp_path):
    written = ["50.50", "50.5", "+61"]
    source = write(tmp_path / "t.csv", as_csv([row | {"x": x} for row, x in zip(rows(3, 1), written, strict=True)]))
    sample = write(tmp_path / "sample.csv", "x,y\n" + "".join(f"{x},0\n" for x in written))
    request = {"predict__inputs": [str(source)], "predict__submission": str(sample)}
    shardmill.flows.predict(trained.config(**request, predict__output=str(tmp_path / "out.csv")))
    assert [line.partition(",")[0] for line in (tmp_path / "out.csv").read_text().split()] == ["x", *written]


@pytest.mark.parametrize("flow", ["predict", "evaluate"])
def test_a_table_that_lacks_a_column_is_refused_beside_one_that_has_it(trained, tmp_path, flow):
    def use(without):
        write(tmp_path / "b.csv", as_csv([{k: v for k, v in row.items() if k != without} for row in rows(9, 2)]))
        return getattr(shardmill.flows, flow)(trained.config(predict__inputs=[str(tmp_path)]))

    write(tmp_path / "a.csv", as_csv(rows(60, 1)))
    with pytest.raises(DataError, match="b.csv has no x"):
        use(without="x")
    assert use(without="id")["count"] == 69


def test_a_json_file_may_lack_only_a_key_that_had_nulls(trained, tmp_path):
    def predict(without):
        for name, some, gone in (("a", rows(60, 1), None), ("b", rows(9, 2), without)):
            lines = (json.dumps({key: value for key, value in row.items() if key != gone}) + "\n" for row in some)
            write(tmp_path / f"{name}.jsonl", "".join(lines))
        return shardmill.flows.predict(trained.config(predict__inputs=[str(tmp_path)]))

    with pytest.raises(DataError, match="b.jsonl has no x"):
        predict(without="x")
    assert predict(without="zip")["count"] == 69


def test_a_joined_table_that_lacks_a_column_is_refused(mill, tmp_path):
    read = [{"files": "sales*", "as": "table"}, {"files": "zips.csv", "as": "table"}]
    write(tmp_path / "s/zips.csv", "zip,size\n007,1.5\n012,2.5\nA1,4.5\n")
    write(tmp_path / "s/sales1.csv", as_csv([*rows(90, 0), rows(1, 3)[0] | {"x": ""}]))
    write(tmp_path / "s/sales3.jsonl", "".join(json.dumps(row) + "\n" for row in rows(9, 4)))
    mill.run(tmp_path / "s", source__read=read, source__label="y", train__model="table", train__epochs=1)
    write(tmp_path / "s/sales2.csv", as_csv([{k: v for k, v in row.items() if k != "x"} for row in rows(9, 2)]))
    for flow in (shardmill.flows.predict, shardmill.flows.evaluate):
        with pytest.raises(DataError, match="sales2.csv has no x"):
            flow(mill.config(predict__inputs=[str(tmp_path / "s")]))


def test_one_respelt_code_stops_a_score_unless_the_dataset_has_it_too(trained, tmp_path):
    some = rows(300, 1)
    some[0]["zip"] = "12"
    result = evaluate(trained, write(tmp_path / "t.csv", as_csv(some)))
    assert result["count"] + result["left_out"] == 300
    some[1]["zip"] = "7"
    with pytest.raises(DataError, match="such as '7' for '007'"):
        evaluate(trained, write(tmp_path / "t.csv", as_csv(some)))
