"""Input is read as the recipe read the training data. The stored split, which ingest read, has the right answers."""

import numpy as np
import pytest
from support.data import write

import shardmill
from shardmill.errors import ConfigError, DataError

QUICK = {"train__model": "table", "train__epochs": 1, "source__label": "y", "source__task": "regression"}
TENTHS = """
import pathlib, pyarrow.compute, pyarrow.csv, shardmill

class Tenths(shardmill.Source):
    def parts(self):
        return [(file.name, file.stat().st_mtime_ns) for file in pathlib.Path(self.location).glob("*.csv")]

    def read(self, part):
        table = pyarrow.csv.read_csv(pathlib.Path(self.location, part))
        yield table.set_column(1, "a", pyarrow.compute.divide(table["a"], float(self.options["by"])))
"""


@pytest.fixture
def rows():
    """An id, two numbers of which every third first one is -999.0, and a label."""
    numbers = np.random.default_rng(0).normal(5, 1, (90, 3)).round(2)
    numbers[::3, 0] = -999
    return [[f"r{at}", *map(str, row)] for at, row in enumerate(numbers)]


def as_csv(path, rows):
    return write(path, "".join(",".join(row) + "\n" for row in rows))


def values(mill, *inputs, **settings):
    result = shardmill.flows.predict(mill.config(predict__inputs=[*map(str, inputs)], **settings))
    assert not result["rejected"]
    return {one["id"]: one["value"] for one in result["predictions"]}


def assert_as_stored(mill, *inputs, **settings):
    stored, found = values(mill, predict__split="train"), values(mill, *inputs, **settings)
    assert {id: found[id] for id in stored} == pytest.approx(stored, abs=1e-4)


def test_an_entrys_column_names_and_nulls_hold_for_the_input(mill, tmp_path, rows):
    rows[1][2] = "unknown"
    entry = {"files": "old.csv", "as": "table", "columns": ["id", "a", "b", "y"], "nulls": ["-999", "unknown"]}
    mill.run(as_csv(tmp_path / "s/old.csv", rows).parent, source__read=[entry], **QUICK)
    assert {record["id"] for record in mill.records() if record["a"] is None} == {row[0] for row in rows[::3]}
    assert_as_stored(mill, as_csv(tmp_path / "new.csv", rows))
    assert_as_stored(mill, as_csv(tmp_path / "headed.csv", [["b", "a", "id"], *(row[2::-1] for row in rows)]))
    with pytest.raises(DataError, match="missing"):
        mill.predict(as_csv(tmp_path / "renamed.csv", [["id", "b", "c", "y"], *rows]))


def test_a_number_is_a_null_only_in_the_joined_table_that_says_so(mill, tmp_path, rows):
    rows = [[id, a, "-999" if at % 4 == 0 else b, y] for at, (id, a, b, y) in enumerate(rows)]
    as_csv(tmp_path / "s/main.csv", [["id", "b", "y"], *([id, b, y] for id, _, b, y in rows)])
    as_csv(tmp_path / "s/more.csv", [["id", "a"], *(row[:2] for row in rows)])
    read = [{"files": "main.csv", "as": "table"}, {"files": "more.csv", "as": "table", "on": "id", "nulls": ["-999"]}]
    mill.run(tmp_path / "s", source__read=read, source__id="id", **QUICK)
    assert_as_stored(mill, as_csv(tmp_path / "new.csv", [["id", "a", "b", "y"], *rows]))


def test_a_table_goes_through_the_users_class_or_not_as_the_user_says(mill, tmp_path, rows):
    header, code_dir = ["id", "a", "b", "y"], str(write(tmp_path / "tenths.py", TENTHS).parent)
    source = as_csv(tmp_path / "s/a.csv", [header, *rows]).parent
    mill.run(source, source__format="tenths:Tenths", source__options={"by": 10}, code_dir=code_dir, **QUICK)
    with pytest.raises(ConfigError, match="--set source.format=tenths:Tenths"):
        mill.predict(source)
    assert_as_stored(mill, source, source__format="tenths:Tenths", code_dir=code_dir)
    given = as_csv(tmp_path / "given.csv", [header, *([id, str(float(a) / 10), b, y] for id, a, b, y in rows)])
    assert_as_stored(mill, given, source__format="table")


@pytest.mark.parametrize(
    ("spelt", "row", "meant"),
    [
        ("{:.3f}", ["1.234", "1,5"], [1.234, 1.5]),
        ("{:.3f}", ["1.234", "1,5", "oops"], [1.234, 1.5]),
        ("{:.3f}", ["1.234", "2", "1,5"], [1.234, 2]),
        ("{:,.1f}", ["1,234", "1,5"], [1234, 1.5]),
        ("german", ["1.234", "1.5"], [1234, 1.5]),
        ("german", ["1,234", "1.5", "oops"], [1.234, 1.5]),
    ],
)
def test_no_cell_changes_how_the_model_reads_another(mill, tmp_path, spelt, row, meant):
    """The `row` has a and b, and then perhaps the a of a second row."""

    def cell(number):
        return (
            f'"{number:,.1f}"'.translate(str.maketrans(".,", ",."))
            if spelt == "german"
            else f'"{spelt}"'.format(number)
        )

    numbers = np.random.default_rng(0).uniform(0, (3000, 3), (90, 2))
    trained = [[f"r{at}", cell(a), cell(b), cell(a / 1000 + b)] for at, (a, b) in enumerate(numbers)]
    mill.run(as_csv(tmp_path / "s/old.csv", [["id", "a", "b", "y"], *trained]), **QUICK)
    model, (a, b, *more) = shardmill.load_model("d", mill.store), (f'"{one}"' for one in row)
    new = as_csv(tmp_path / "new.csv", [["id", "a", "b"], ["n", a, b], *(["m", one, b] for one in more)])
    result = shardmill.flows.predict(mill.config(predict__inputs=[str(new)]))
    expected = model.predict([dict(zip("ab", map(float, meant), strict=True))])["value"].to_pylist()
    assert [one["value"] for one in result["predictions"]] == pytest.approx(expected)
    assert len(result["rejected"]) == len(more)
    labelled = as_csv(tmp_path / "labelled.csv", [["id", "a", "b", "y"], ["n", a, b, "0.0"]])
    scored = shardmill.flows.evaluate(mill.config(predict__inputs=[str(labelled)]))
    assert scored["metrics"]["rmse"] == pytest.approx(abs(expected[0]), 1e-4)


def test_a_number_among_words_is_never_taken_for_thousands(mill, tmp_path):
    trained = [[f"r{at}", f'"{at % 3}.{at + 100},5"'.replace('"0.', '"'), str(at % 3 + at / 100)] for at in range(90)]
    mill.run(as_csv(tmp_path / "s/old.csv", [["id", "a", "y"], *trained]), **QUICK)
    model = shardmill.load_model("d", mill.store)
    assert model.predict({"a": [1.234, "NA"]})["value"] == model.predict({"a": [1.234, None]})["value"]


def test_dates_are_read_in_the_order_that_they_were_learnt_in(mill, tmp_path):
    days = [[f"r{at}", f"{at % 12 + 1}/{at % 28 + 1}/2024", str(at % 12 + at / 100)] for at in range(90)]
    mill.run(as_csv(tmp_path / "s/old.csv", [["id", "day", "y"], *days]), **QUICK)
    expected = values(mill, as_csv(tmp_path / "iso.csv", [["id", "day"], ["n", "2024-01-11"]]))
    beside = as_csv(tmp_path / "beside.csv", [["id", "day", "sent"], ["n", "01/11/2024", "31/01/2024"]])
    assert values(mill, beside) == expected
    below = as_csv(tmp_path / "below.csv", [["id", "day"], ["n", "11/01/2024"], ["m", "31/01/2024"]])
    with pytest.raises(ConfigError, match="source.day_first"):
        values(mill, below)
    assert values(mill, below, source__day_first=True)["n"] == pytest.approx(expected["n"])
