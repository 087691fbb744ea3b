"""Splits by a column and by time, the unlabelled split, and the warnings about classes."""

import csv
from collections import Counter
from datetime import date, timedelta
from pathlib import Path

import pytest
import tensorflow as tf
from support.data import write, write_photos

from shardmill.errors import ConfigError, DataError
from shardmill.storage.gc import collect
from shardmill.storage.store import Store

ORDER = ["train", "validation", "test"]


def table(path, header, rows):
    return write(path, "\n".join([header, *rows]) + "\n")


def splits(mill):
    return {record["n"]: record["split"] for record in mill.records()}


def warnings(result):
    return {warning["code"]: warning["message"] for warning in result["warnings"]}


def test_a_column_names_each_records_split_and_may_move_it(mill, tmp_path):
    def marked(test):
        rows = [f"{n},{'Test' if n in test else 'train'},{'ab'[n % 2]}" for n in range(50)]
        return table(tmp_path / "t.csv", "n,split,label", rows)

    result = mill.ingest(marked(range(8)))
    assert list(result["features"]) == ["n", "label"]
    assert {n for n, split in splits(mill).items() if split == "test"} == set(range(8))
    result = mill.ingest(marked(range(1, 8)))
    assert (result["changes"]["moved"], result["converted"], splits(mill)[0]) == (1, 0, "train")


def test_a_test_split_that_the_source_withdraws_is_missed_until_the_records_are_divided_afresh(mill, tmp_path):
    table(tmp_path / "t/train.csv", "n,label", [f"{n},{'ab'[n % 2]}" for n in range(50)])
    table(tmp_path / "t/test.csv", "n,label", [f"{n},{'ab'[n % 2]}" for n in range(50, 60)])
    assert "empty_split" not in warnings(mill.ingest(tmp_path / "t"))
    table(tmp_path / "t/test.csv", "n,label", [f"{n}," for n in range(50, 60)])
    assert "The test split is empty" in warnings(mill.ingest(tmp_path / "t"))["empty_split"]
    result = mill.ingest(tmp_path / "t", split__seed=1)
    assert "empty_split" not in warnings(result)
    assert Counter(splits(mill).values())["test"] == 5


def dated(path, numbers):
    """Four rows a day, in no order."""
    rows = [f"{n},{date(2024, 1, 1) + timedelta(n // 4)},{'ab'[n % 2]}" for n in sorted(numbers, key=str)]
    return table(path, "n,day,label", rows)


def test_time_puts_the_latest_in_test_and_moves_records_only_toward_train(mill, tmp_path):
    mill.ingest(dated(tmp_path / "t.csv", range(400)), split__time="Day")
    assert splits(mill) == {n: ORDER[(n >= 320) + (n >= 360)] for n in range(400)}
    mill.ingest(dated(tmp_path / "t.csv", range(440)))
    assert splits(mill) == {n: ORDER[(n >= 352) + (n >= 396)] for n in range(440)}
    assert not mill.ingest(tmp_path / "t.csv")["changed"]

    for count in (360, 440):  # The latest are withdrawn, and come back.
        before = splits(mill)
        mill.ingest(dated(tmp_path / "t.csv", range(count)))
        assert all(ORDER.index(split) <= ORDER.index(before.get(n, "test")) for n, split in splits(mill).items())
    assert splits(mill) == {n: ORDER[(n >= 352) + (n >= 396)] for n in range(440)}


def test_time_needs_moments_to_cut_between_and_no_groups(mill, tmp_path):
    with pytest.raises(DataError, match="day has 2 different values"):
        mill.ingest(dated(tmp_path / "t.csv", range(8)), split__time="day")
    with pytest.raises(ConfigError, match="split.time or split.group"):
        mill.ingest(tmp_path / "t.csv", split__time="day", split__group="n")
    with pytest.raises(ConfigError, match="split.time"):
        mill.ingest(write_photos(tmp_path / "p", range(5)), split__time="day")


@pytest.fixture
def competition(tmp_path):
    table(tmp_path / "c/train.csv", "n,x,target", [f"{n},{n / 4},{'ab'[n % 2]}" for n in range(40)])
    return table(tmp_path / "c/test.csv", "n,x", [f"{n},{n / 4}" for n in range(38, 60)]).parent


def test_unlabelled_records_have_no_label_and_are_no_ones_copies(mill, competition):
    result = mill.ingest(competition, source__label="target")
    counts = {split: found["records"] for split, found in result["splits"].items()}
    assert (counts, result["warnings"]) == ({"train": 32, "validation": 4, "test": 4, "unlabelled": 22}, [])
    (shard,) = mill.open().shards("unlabelled")
    examples = [tf.train.Example.FromString(record.numpy()) for record in tf.data.TFRecordDataset(shard)]
    assert Counter(name for example in examples for name in example.features.feature) == {"n": 22, "x": 22}
    assert sorted(next(iter(mill.open().feed("unlabelled")))["n"].numpy()) == list(range(38, 60))
    assert mill.cli("head", "d", "--split", "unlabelled", "-n", 1)["records"][0].keys() == {"n", "x"}
    assert len(mill.cli("export", "d", "out")["splits"]["unlabelled"]["shards"]) == 1
    assert not mill.ingest(competition)["changed"]


def test_a_record_that_gets_its_label_is_relabelled_and_split(mill, competition):
    mill.ingest(competition, source__label="target")
    table(competition / "train.csv", "n,x,target", [f"{n},{n / 4},{'ab'[n % 2]}" for n in range(60)])
    (competition / "test.csv").unlink()
    result = mill.ingest(competition)
    assert (list(result["splits"]), result["splits"]["test"]["records"]) == (ORDER, 6)
    assert (result["changes"]["relabelled"], result["converted"]) == (20, 0)


def test_splits_that_spell_their_classes_differently_stop_until_renamed(mill, tmp_path):
    table(tmp_path / "t/train.csv", "n,label", [f"{n},{['<=50K', '>50K'][n % 2]}" for n in range(30)])
    table(tmp_path / "t/test.csv", "n,label", [f"{n},{['<=50K.', '>50K.'][n % 2]}" for n in range(30, 40)])
    with pytest.raises(DataError, match="source.rename="):
        mill.ingest(tmp_path / "t")
    mill.ingest(tmp_path / "t", source__rename={"<=50K.": "<=50K", ">50K.": ">50K"})
    assert mill.open().classes == ["<=50K", ">50K"]


def test_placeholder_labels_are_never_advised_into_train(mill, tmp_path):
    table(tmp_path / "t/train.csv", "n,label", [f"{n},{n % 2}" for n in range(30)])
    table(tmp_path / "t/test.csv", "n,label", [f"{n},0" for n in range(30, 40)])
    with pytest.raises(DataError, match="placeholders") as error:
        mill.ingest(tmp_path / "t")
    assert "source.splits" not in str(error.value)


def test_labels_that_are_ids_are_refused(mill, tmp_path):
    source = table(tmp_path / "t.csv", "n,name,kind", [f"{n},item {n},{'ab'[n % 2]}" for n in range(30)])
    with pytest.raises(DataError, match="--label"):
        mill.ingest(source, source__label="name")
    assert not warnings(mill.ingest(source, source__label="kind"))


def test_skipped_files_are_listed_in_the_store_and_outlive_gc(mill, tmp_path):
    source = write_photos(tmp_path / "p", range(5))
    for name in ("README.md", "red/=notes.docx"):
        write(source / name, b"\0\1")
    result = mill.ingest(source)
    collect(Store(mill.store).dataset("d"), 1, dry_run=False)
    with Path(result["skipped_file"]).open(newline="") as file:
        assert [row["source"] for row in csv.DictReader(file)] == ["README.md", "red/=notes.docx"]


def test_excluding_most_files_is_no_loss(mill, tmp_path):
    source = write_photos(write_photos(tmp_path / "p", range(5)), range(30), ["blue"])
    mill.ingest(source, source__exclude=["blue"])
    assert not mill.ingest(source)["changed"]


def test_a_dry_run_shows_records_and_writes_nothing(mill, competition, tmp_path):
    shown = mill.cli("ingest", competition, "--name", "d", "--label", "target", "--dry-run")
    assert not (tmp_path / "store").exists()
    real = mill.ingest(competition, source__label="target")
    assert all(shown[key] == real[key] for key in ("format", "task", "features", "classes", "changes", "warnings"))
    stored = [(r["n"], r["split"], real["classes"][r["label"]] if "label" in r else None) for r in mill.records()]
    sample = [(record["features"]["n"], record["split"], record["label"]) for record in shown["records"]]
    assert (len(sample), set(sample) <= set(stored)) == (8, True)
    assert not mill.cli("ingest", competition, "--name", "d", "--dry-run")["changed"]


def test_train_records_whose_time_is_edited_past_the_test_records_are_told_of(mill, tmp_path):
    source = dated(tmp_path / "t.csv", range(400))
    assert not mill.ingest(source, split__time="day", source__id="n")["warnings"]
    source.write_text(source.read_text().replace("2024-01-01", "2024-06-01"))
    (warning,) = mill.ingest(source)["warnings"]
    assert warning["code"] == "late_train" and warning["message"].startswith("4 train records have a later day")
