"""What a table's rows say of their splits, times, labels and identity."""

import numpy as np
import pyarrow as pa
import pytest
from support.data import encoded, write
from support.surveys import draft_in
from support.tables import read_table, write_parquet

from shardmill.errors import ConfigError, DataError

MARKED = "x,Split,label\n1,Train,a\n2,VAL,b\n3,testing,a\n4,,b\n5,unlabelled,\n"
TRAIN = "id,x,y,target\n1,0.5,a,0\n2,1.5,b,1\n"


def test_a_column_named_split_is_taken_unasked_and_is_no_feature(tmp_path):
    read = read_table(write(tmp_path / "t.csv", MARKED))
    assert read.splits == ["train", "validation", "test", None, "unlabelled"]
    assert (read.rows[0], read.survey.reading.split, read.warnings) == ({"x": 1}, "Split", {})
    assert "split.column" in read.notes


def test_it_stays_taken_and_another_value_is_then_a_reject(tmp_path):
    earlier = read_table(write(tmp_path / "t.csv", MARKED)).survey.reading
    read = read_table(write(tmp_path / "t.csv", MARKED + "6,holdout,a\n"), earlier)
    assert read.rejects == {"t.csv:7": "Split is not the name of a split: 'holdout'"}
    assert len(read.splits) == 5
    at_predict = read_table(tmp_path / "t.csv", earlier, needs_labels=False)
    assert (at_predict.rows[-1], set(at_predict.splits)) == ({"x": 6}, {None})


def test_a_dataset_that_stores_it_as_a_feature_goes_on_with_a_warning(tmp_path):
    first = read_table(write(tmp_path / "t.csv", MARKED), splits=False)
    read = read_table(tmp_path / "t.csv", first.survey.reading)
    assert (read.rows, set(read.splits)) == (first.rows, {None})
    assert "split.column" in read.warnings["split_column"]
    assert read_table(tmp_path / "t.csv", first.survey.reading, split__column="split").splits[2] == "test"


def test_a_column_with_other_values_too_is_not_taken_unasked(tmp_path):
    read = read_table(write(tmp_path / "t.csv", MARKED + "6,train,a\n" * 20 + "7,banana,a\n"))
    assert (read.rows[-1]["Split"], list(read.warnings)) == ("banana", ["split_column"])


def test_folds_are_no_splits(tmp_path):
    with pytest.raises(ConfigError, match="fold .* holds numbers.*split.group"):
        read_table(write(tmp_path / "t.csv", "x,fold\n1,0\n2,1\n"), split__column="fold")


def test_a_time_stays_a_feature_and_a_row_without_one_is_a_reject(tmp_path):
    path = write(tmp_path / "t.csv", "day,year,note\n1970-01-02,2001,a\n,2002.5,b\n1969-12-31,inf,c\n")
    read = read_table(path, split__time="DAY")
    assert read.batches[0].times.tolist() == read.column("day") == [86400e6, -86400e6]
    assert read.rejects == {"t.csv:3": "has no day, which split.time needs"}
    assert read_table(path, split__time="year").batches[0].times.tolist() == [2001, 2002.5]
    with pytest.raises(ConfigError, match="split.time: note"):
        read_table(path, split__time="note")


def test_copies_of_an_image_have_one_input_whatever_stands_beside_them(tmp_path):
    dark, light = (encoded(np.full((4, 4), shade, np.uint8)) for shade in (0, 200))
    path = write_parquet(tmp_path / "t.parquet", {"image": [dark, b"broken", light, dark], "name": list("abcd")})
    first, other, copy = read_table(path).batches[0].inputs
    assert first == copy != other

    raw = {"image_raw": [b"ab"] * 3, "height": [1, 2, 1], "width": [2, 1, 2], "depth": [1] * 3}
    assert read_table(write_parquet(path, raw)).batches[0].inputs is None
    first, other, copy = read_table(write_parquet(path, raw | {"name": list("abc")})).batches[0].inputs
    assert first == copy != other


def test_rows_are_also_given_under_each_former_schema_less_the_columns_that_are_gone(tmp_path):
    def version(text, **settings):
        return read_table(write(tmp_path / "t.csv", text), **settings)

    one, two, only_a = version("a,b\n1,x\n"), version("a,b,gone\n1,x,7\n"), version("a\n1\n")
    today = "a,b,new\n1,x,y\n2.5,z,y\n"
    schemas = tuple(read.survey.reading.columns for read in (version(today), two, only_a))
    without_gone, under_a = version(today, former=schemas).batches[0].former_bodies
    assert (without_gone[0], under_a[0]) == (one.batches[0].bodies[0], only_a.batches[0].bodies[0])
    (with_label,) = version("a,b\n1,x\n", label="b", former=(one.survey.reading.columns,)).batches[0].former_bodies
    assert with_label == one.batches[0].bodies


@pytest.mark.parametrize("test", ["id,x,y\n3,2.5,a\n", "id,x,y,target\n3,2.5,a,\n", "id,x,y,target\n3,2.5,a,?\n"])
@pytest.mark.parametrize(
    ("name", "answer"),
    [
        ("sample_submission.csv", "id,target\n3,0\n"),
        ("gender_submission.csv", "ImageId,Target\n1,0\n"),
        ("sampleSubmission.csv", "id,class_0,class_1\n3,0.5,0.5\n"),
    ],
)
def test_a_competition_gives_labelled_and_unlabelled_rows_and_no_placeholder(tmp_path, test, name, answer):
    for file, text in {"train.csv": TRAIN, "test.csv": test, name: answer}.items():
        write(tmp_path / file, text)
    read = read_table(tmp_path, label="target")
    assert (read.column("id"), read.splits, read.labels) == ([3, 1, 2], ["unlabelled", "train", "train"], [None, 0, 1])
    assert (read.survey.skipped, list(read.rows[0])) == ((name,), ["id", "x", "y"])


def test_a_file_of_labels_for_the_test_rows_is_not_skipped_unasked(tmp_path):
    for file, text in {"train.csv": TRAIN, "test.csv": "id,x,y\n3,2.5,a\n", "answer.csv": "id,target\n3,0\n"}.items():
        write(tmp_path / file, text)
    with pytest.raises(ConfigError, match="answer.csv may hold records or labels"):
        read_table(tmp_path, label="target")


def test_a_file_with_fewer_features_is_no_submission_and_a_stray_gap_is_not_unlabelled(tmp_path):
    write(tmp_path / "a.csv", "text,extra,label\nhello,1,a\nbye,2,\n")
    write(tmp_path / "b.csv", "text,label\nagain,b\n")
    read = read_table(tmp_path)
    assert (read.labels, set(read.splits)) == (["a", None, "b"], {None})


def test_a_label_under_another_name_is_warned_of(tmp_path):
    write(tmp_path / "a.csv", TRAIN)
    write(tmp_path / "b.csv", TRAIN.replace("target", "outcome"))
    assert "outcome" in read_table(tmp_path, label="target").warnings["renamed_label"]


def test_without_headers_a_missing_label_shifts_no_column(tmp_path):
    write(tmp_path / "train.csv", "1,2,0\n3,4,1\n")
    write(tmp_path / "test.csv", "5,6\n")
    assert read_table(tmp_path, header=False, label="2").splits == ["unlabelled", "train", "train"]
    with pytest.raises(DataError, match="nothing says which one it lacks"):
        read_table(tmp_path, header=False, label="0")


def test_a_split_column_does_not_make_an_unlabelled_file_the_test_split(tmp_path):
    write_parquet(tmp_path / "a.parquet", {"x": [1], "split": ["train"], "label": [0]})
    write_parquet(tmp_path / "b.parquet", {"x": [2], "split": ["test"], "label": pa.nulls(1, pa.int64())})
    assert read_table(tmp_path).splits == ["train", "unlabelled"]


def test_an_ingest_goes_by_the_rows_splits_and_times_and_keeps_unlabelled_files_apart(mill, tmp_path):
    rows = "".join(f"{n},{n % 7},{'test' if n % 5 == 0 else 'train'},{n % 2}\n" for n in range(40))
    path = write(tmp_path / "data/rows.csv", f"id,x,split,target\n{rows}")
    write(tmp_path / "data/test.csv", "id,x,split\n40,1,test\n41,2,test\n")
    write(tmp_path / "data/sample_submission.csv", "id,target\n40,0\n41,0\n")

    def ids(name, split):
        return sorted(record["id"] for record in mill.open(name).records(split))

    result = mill.ingest(tmp_path / "data", source__label="target")
    assert (ids("d", "test"), ids("d", "unlabelled"), result["skipped"]) == (list(range(0, 40, 5)), [40, 41], 1)
    mill.ingest(path, name="timed", source__label="target", split__time="id")
    assert (ids("timed", "validation"), ids("timed", "test")) == ([32, 33, 34, 35], [36, 37, 38, 39])


def test_folders_that_each_have_their_own_splits_are_not_merged_unasked(tmp_path):
    for name in ("en/train.csv", "en/test.csv", "de/train.csv", "de/test.csv"):
        write(tmp_path / "all" / name, TRAIN)
    with pytest.raises(ConfigError, match="de, en each have their own splits"):
        read_table(tmp_path / "all")
    assert read_table(tmp_path / "all/de").splits == ["test"] * 2 + ["train"] * 2


@pytest.mark.parametrize(
    ("path", "third"),
    [("type={}/0.csv", "holdout"), ("split={}/day=1/0.csv", "blind"), ("data/{}/0.csv", "oot"), ("{}.csv", "held_out")],
)
@pytest.mark.parametrize("stray", [False, True])
def test_rows_beside_the_splits_are_not_trained_on_unasked(tmp_path, path, third, stray):
    if stray:  # The guess then names each of the other files.
        write(tmp_path / "stores.csv", "k,n\n1,U\n")
    for at, name in enumerate(("train", "test", third)):
        write(tmp_path / path.format(name), f"x,label\n{at},a\n")

    def splits(**settings):
        read = read_table(tmp_path, **settings)
        return dict(zip(read.column("x"), read.splits, strict=True))

    with pytest.raises(ConfigError, match=f"{third}.* would be trained on") as caught:
        splits()
    draft = draft_in(str(caught.value))
    assert splits(**draft) == {0: "train", 1: "test", 2: "test"}
    draft = draft_in(str(caught.value).replace("{split=test}", ""))
    assert splits(**draft) == {0: "train", 1: "test", 2: None}
    assert splits(exclude=[f"*{third}*", "stores.csv"]) == {0: "train", 1: "test"}


def test_a_holdout_beside_any_table_is_asked_about_once_and_whatever_its_files_end_in(mill, tmp_path):
    for at, name in enumerate(("2024/a.csv", "holdout/a.csv", "holdout/b.txt")):
        write(tmp_path / "t" / name, "x,y,label\n" + "".join(f"{n},{n * at},{n % 2}\n" for n in range(20)))
    with pytest.raises(ConfigError, match="holdout would be trained on") as caught:
        mill.ingest(tmp_path / "t", source__read=[{"files": ["*/*.csv", "*/*.txt"], "as": "table"}])
    assert read_table(tmp_path / "t", **draft_in(str(caught.value))).splits.count("test") == 40

    mill.ingest(tmp_path / "t", source__read=[{"files": ["2024/*", "hold*/*"], "as": "table"}])
    write(tmp_path / "t/holdout/c.csv", "x,y,label\n1,1,0\n")
    assert mill.ingest(tmp_path / "t")["version"] == 2


def test_a_further_file_and_a_folder_without_labels_raise_no_doubt_but_a_later_holdout_does(mill, tmp_path):
    for at, name in enumerate(("train/0", "test/0", "march")):
        write(tmp_path / f"t/{name}.csv", "x,y,label\n" + "".join(f"{n},{at},{n % 2}\n" for n in range(20)))
    write(tmp_path / "t/scoring/0.csv", "x,y\n1,7\n")
    mill.ingest(tmp_path / "t")
    write(tmp_path / "t/holdout/0.csv", "x,y,label\n1,8,0\n")
    with pytest.raises(ConfigError, match="holdout would be trained on"):
        mill.ingest(tmp_path / "t")
