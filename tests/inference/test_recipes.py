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
