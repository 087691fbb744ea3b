"""Parquet as Hugging Face, Spark and Arrow write it."""

import datetime
import json
import math
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.data import encoded, write
from support.tables import read_table, write_parquet

from shardmill.errors import ConfigError, DataError


def class_label(names, column="label"):
    return {"huggingface": json.dumps({"info": {"features": {column: {"names": names, "_type": "ClassLabel"}}}})}


def test_class_labels_have_their_names_in_any_order_and_minus_one_is_none(tmp_path):
    write_parquet(tmp_path / "a.parquet", {"x": [1, 2, 3], "kind": [0, -1, 1]}, class_label(["rust", "spot"], "kind"))
    write_parquet(tmp_path / "b.parquet", {"x": [4, 5], "kind": [0, 1]}, class_label(["mould", "rust"], "kind"))
    read = read_table(tmp_path)
    names = [None if label is None else read.survey.classes[label] for label in read.labels]
    assert names == ["rust", None, "spot", "mould", "rust"]
    assert read.splits == [None, "unlabelled", None, None, None]


def test_two_classes_with_one_name_stay_two(tmp_path):
    path = write_parquet(tmp_path / "t.parquet", {"x": [1], "label": [2]}, class_label(["crane", "crane", "owl"]))
    assert read_table(path).survey.classes == ("crane", "crane_2", "owl")


def test_minus_one_is_a_class_unless_the_file_says_otherwise(tmp_path):
    read = read_table(write_parquet(tmp_path / "t.parquet", {"x": [1, 2], "label": [-1, 1]}))
    assert (read.labels, read.splits) == ([-1, 1], [None, None])


def test_hive_partitions_are_columns(tmp_path):
    columns = {"x": [1, 2], "year": [2023, None], "zip": ["007", "010"], "town": ["São/Paulo", "a=b"], "y": ["n", "y"]}
    pq.write_to_dataset(pa.table(columns), tmp_path, partition_cols=["year", "zip", "town", "y"])
    read = read_table(tmp_path, label="y")
    assert [row | {"y": y} for row, y in zip(read.rows, read.labels, strict=True)] == pa.table(columns).to_pylist()


def test_a_partition_by_split_is_no_feature_and_others_work_for_csv(tmp_path):
    write(tmp_path / "split=train/day=1970-01-02/part-0.csv", "x,label\n1,a\n")
    write(tmp_path / "split=test/day=1970-01-01/part-0.csv", "x,label\n2,b\n")
    for settings in ({}, {"split__column": "split"}):
        read = read_table(tmp_path, **settings)
        assert (read.rows, read.splits) == ([{"x": 2, "day": 0}, {"x": 1, "day": 86400_000000}], ["test", "train"])


def test_a_partition_of_text_stays_text_when_only_numbers_are_left(tmp_path):
    for version in ("1.10", "1.1", "beta"):
        write_parquet(tmp_path / f"all/ver={version}/0.parquet", {"x": [1], "label": ["a"]})
    write_parquet(tmp_path / "one/ver=1.10/0.parquet", {"x": [1], "label": ["a"]})
    earlier = read_table(tmp_path / "all").survey.reading
    assert read_table(tmp_path / "one", earlier).column("ver") == ["1.10"]
    assert read_table(tmp_path / "one", types={"ver": "string"}).column("ver") == ["1.10"]


@pytest.mark.parametrize("values", [("1.1", "1.10"), ("1000", "1e3")])
def test_two_partitions_become_one_value_only_if_the_user_says_so(tmp_path, values):
    for value in values:
        write_parquet(tmp_path / f"parquet/ver={value}/0.parquet", {"x": [1], "label": ["a"]})
        write(tmp_path / f"csv/ver={value}/0.csv", "x,label\n1,a\n")
    for folder in tmp_path.iterdir():
        with pytest.raises(DataError, match="ver={} and ver={} would be read as one".format(*values)):
            read_table(folder)
        assert set(read_table(folder, types={"ver": "string"}).column("ver")) == set(values)
        assert len(set(read_table(folder, types={"ver": "float"}).column("ver"))) == 1


@pytest.mark.parametrize(("other", "types"), [("1.0", {}), ("01", {"month": "int"})])
def test_partitions_that_spell_one_whole_number_may_be_one(tmp_path, other, types):
    for month in ("1", other):
        write_parquet(tmp_path / f"month={month}/0.parquet", {"x": [1], "label": ["a"]})
    assert read_table(tmp_path, types=types).column("month") == [1, 1]


def partition(folder, start):
    write_parquet(folder / "0.parquet", {"x": range(start, 600, 3), "label": ["a", "b"] * 100})


@pytest.mark.parametrize("later", [False, True])
def test_a_partition_named_test_among_other_values_is_no_split_unasked(mill, tmp_path, later):
    partition(tmp_path / "t/arm=control", 0)
    if later:
        mill.ingest(tmp_path / "t")
    partition(tmp_path / "t/arm=test", 1)
    with pytest.raises(DataError, match="arm=test would be held out.*control.*source.splits=false"):
        mill.ingest(tmp_path / "t")
    mill.ingest(tmp_path / "t", source__splits=False)
    found = {(record["arm"], record["split"]) for record in mill.records()}
    assert found == {(arm, split) for arm in ("control", "test") for split in ("train", "validation", "test")}


@pytest.mark.parametrize("flags", [[0, 1], [0.0, math.nan]])
def test_a_file_whose_column_has_another_type_keeps_its_meaning(tmp_path, flags):
    """pandas types a column that is all empty as float, and flags that went through SQL as integers."""
    write_parquet(tmp_path / "a.parquet", {"note": ["late", "ok"], "paid": [True, False]})
    write_parquet(tmp_path / "b.parquet", {"note": [math.nan, math.nan], "paid": flags})
    read = read_table(tmp_path)
    assert (read.column("note"), read.column("paid")) == (
        ["late", "ok", None, None],
        [1, 0, 0, 1 if flags[1] == 1 else None],
    )


def test_times_of_day_keep_one_spelling_whatever_their_files_type(tmp_path):
    times = [datetime.time(1, 2, 3, 500000), datetime.time(10, 20)]
    spelt = ["01:02:03.500000", "10:20:00.000000"]
    write_parquet(tmp_path / "a.parquet", {"t": pa.array(times, pa.time64("us"))})
    first = read_table(tmp_path).survey.reading
    write_parquet(tmp_path / "b.parquet", {"t": pa.array([*times, 1], pa.time64("ns"))})
    assert read_table(tmp_path).column("t") == [*spelt, *spelt, "00:00:00.000000001"]
    write_parquet(tmp_path / "b.parquet", {"t": pa.array(times, pa.time32("ms"))})
    write_parquet(tmp_path / "c.parquet", {"t": ["01:02:03.5", "10:20:00", "noon"]})
    assert read_table(tmp_path, first).column("t") == [*spelt * 3, "noon"]
    assert read_table(tmp_path / "b.parquet", first, needs_labels=False).column("t") == spelt

    without_style = first.model_copy(update={"columns": (first.columns[0].model_copy(update={"style": "point"}),)})
    assert read_table(tmp_path / "a.parquet", without_style).column("t") == spelt
    with pytest.raises(ConfigError, match="several spellings"):
        read_table(tmp_path, without_style)


def test_dates_beside_their_text_are_not_stored_in_two_spellings(tmp_path):
    write_parquet(tmp_path / "a.parquet", {"t": pa.array([86400_000], pa.timestamp("ms", "Europe/Oslo"))})
    write_parquet(tmp_path / "b.parquet", {"t": ["1970-01-02T00:00:00Z"]})
    with pytest.raises(ConfigError, match='several spellings.*source.types.t="date"'):
        read_table(tmp_path)
    assert read_table(tmp_path, types={"t": "date"}).column("t") == [86400_000000] * 2
    assert len(set(read_table(tmp_path, types={"t": "string"}).column("t"))) == 2


@pytest.mark.parametrize("setting", ["id", "split__group"])
def test_an_id_or_group_that_pandas_saved_as_a_range_is_an_error_also_beside_files_that_have_it(tmp_path, setting):
    index = {"kind": "range", "name": "patient", "start": 5, "stop": 7, "step": 1}
    write_parquet(tmp_path / "a.parquet", {"x": [1, 2]}, {"pandas": json.dumps({"index_columns": [index]})})
    write_parquet(tmp_path / "b.parquet", {"x": [3, 4], "patient": [5, 20]})
    for source in (tmp_path, tmp_path / "a.parquet"):
        with pytest.raises(DataError, match=r"a\.parquet, patient is pandas' index.*index=True"):
            read_table(source, **{setting: "patient"})


def test_polars_categories_are_their_words(tmp_path):
    table = pa.table({"town": pa.DictionaryArray.from_arrays([1, None, 0], pa.array(["Oslo", "Rome"], "string_view"))})
    with pa.ipc.new_file(tmp_path / "t.arrow", table.schema) as file:
        file.write(table)
    assert read_table(tmp_path / "t.arrow").column("town") == ["Rome", None, "Oslo"]


def test_int96_dates_do_not_wrap(tmp_path):
    days = [datetime.datetime(2024, 1, 1), datetime.datetime(9999, 12, 31), datetime.datetime(1500, 1, 1)]
    path = write_parquet(
        tmp_path / "t.parquet", {"day": days}, use_deprecated_int96_timestamps=True, store_schema=False
    )
    read = read_table(path)
    assert read.column("day") == [day.replace(tzinfo=datetime.UTC).timestamp() * 1e6 for day in days]


def test_images_in_a_binary_view_are_images(tmp_path):
    png = encoded(np.zeros((2, 3), np.uint8))
    read = read_table(write_parquet(tmp_path / "t.parquet", {"image": pa.array([png], pa.binary_view())}))
    assert read.rows == [{"image": png, "height": 2, "width": 3, "depth": 1}]


ID = uuid.UUID(int=5)
TYPES = {
    "string view": (pa.array(["é", None], pa.string_view()), ["é", None], ""),
    "list of views": (pa.array([[b"\xff"], []], pa.list_(pa.binary_view())), [[b"\xff"], []], ""),
    "list view": (pa.array([[1, 2], None], pa.list_view(pa.int8())), [[1, 2], []], ""),
    "list of categories": (pa.array([["a"]], pa.list_(pa.dictionary(pa.int32(), pa.string()))), [["a"]], ""),
    "tensor": (pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(4).reshape(1, 2, 2)), [[0, 1, 2, 3]], "2 x 2"),
    "uuid": (pa.array([ID.bytes], pa.uuid()), [str(ID)], ""),
    "json": (pa.array(['{"a": 1}'], pa.json_()), ['{"a": 1}'], ""),
    "bool8": (pa.array([0, 7], pa.int8()).cast(pa.bool8()), [0, 1], ""),
    "half": (pa.array(np.array([0.5], np.float16)), [0.5], ""),
    "largest": (pa.array([2**64 - 1], pa.uint64()), [str(2**64 - 1)], ""),
    "time": (pa.array([datetime.time(1, 2)], pa.time32("ms")), ["01:02:00.000"], "times of day"),
    "duration": (pa.array([1_000_000_001], pa.duration("ns")), ['"0:00:01"'], "durations"),
    "durations": (pa.array([[5]], pa.list_(pa.duration("ms"))), [["5"]], "counts ms"),
    "map": (pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())), ['[["a", 1]]'], "JSON text"),
    "lists of lists": (pa.array([[[1], []]]), ["[[1], []]"], "JSON text"),
    "nested nanoseconds": (
        pa.array([[[1]]], pa.list_(pa.list_(pa.timestamp("ns")))),
        ['[["1970-01-01 00:00:00"]]'],
        "JSON",
    ),
    "null among texts": (pa.array([["a", None]]), [["a", ""]], "a null inside a list"),
}


@pytest.mark.parametrize("kind", TYPES)
def test_a_type_keeps_its_meaning_or_a_note_says_what_became_of_it(tmp_path, kind):
    column, expected, note = TYPES[kind]
    read = read_table(write_parquet(tmp_path / "t.parquet", {"v": column}))
    assert (read.column("v"), read.rejects) == (expected, {})
    assert note in read.notes if note else "stored as" not in read.notes


@pytest.mark.parametrize("number", [1.5, 1])
def test_a_null_in_one_list_is_nan_and_the_other_lists_stay_lists(tmp_path, number):
    write_parquet(tmp_path / "a.parquet", {"v": [[number, number]]})
    write_parquet(tmp_path / "b.parquet", {"v": [[number, None]]})
    whole, gapped = read_table(tmp_path).column("v")
    assert (whole, gapped[0], math.isnan(gapped[1])) == ([number, number], number, True)
