"""Columns and tables that only look like keys and labels."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.surveys import drafted, lay_out, read, table

from shardmill.errors import ConfigError

NUMBERED = [f"images/{n}.png" for n in range(12)]
IN_CLASSES = [f"images/n0{n % 2}/im{n}.png" for n in range(12)]


def shifted(folder, header):
    """Both columns of numbers fit the files, and it is the second that names them."""
    rows = [(n, (n + 5) % 12, "ab"[n % 2]) for n in range(12)]
    return lay_out(folder, NUMBERED, {"labels.csv": table(header, rows)})


@pytest.mark.parametrize("header", ["patient_id,image_id,label", "id,image,label", ",photo,label", "user_id,id,label"])
def test_the_key_is_the_column_most_plainly_named_as_one(tmp_path, header):
    assert read(shifted(tmp_path, header)).labels == {f"images/{(n + 5) % 12}.png": "ab"[n % 2] for n in range(12)}


def test_of_two_columns_of_numbers_that_fit_alike_neither_is_guessed(tmp_path):
    assert set(drafted(shifted(tmp_path, "patient_id,scan_id,label"), "labels.csv").labels.values()) == {None}
    with pytest.raises(ConfigError, match="call the right one file_id"):
        read(tmp_path, source__labels="labels.csv")


def test_a_log_of_epochs_labels_no_numbered_images(tmp_path):
    lay_out(tmp_path, NUMBERED, {"history.csv": table("epoch,loss", [(n, 1 / (n + 1)) for n in range(12)])})
    assert drafted(tmp_path, "history.csv may hold labels").format == "images"


@pytest.mark.parametrize("name", ["{}.txt", "{}"])
def test_a_table_beside_numbered_notes_is_a_table(tmp_path, name):
    notes = {name.format(n): "note" for n in range(6)}
    lay_out(tmp_path, files=notes | {"data.csv": table("x,y,label", [(n, n * 7, "ab"[n % 2]) for n in range(6)])})
    assert read(tmp_path).format == "table"


@pytest.mark.parametrize("name", ["sample_solution.csv", "predictions.csv", "resnet_preds_2.csv"])
def test_made_up_answers_do_not_label_the_test_files(tmp_path, name):
    files = {
        "train.csv": table("id,y", [(f"a{n}", n % 2) for n in range(6)]),
        name: table("id,y", [(f"b{n}", 0) for n in range(6)]),
    }
    found = read(lay_out(tmp_path, [path for n in range(6) for path in (f"train/a{n}.png", f"test/b{n}.png")], files))
    assert found.counts == {("train", "0"): 3, ("train", "1"): 3, ("unlabelled", None): 6}


def test_boxes_written_as_text_do_not_replace_class_folders(tmp_path):
    rows = [(f"im{n}", f"n0{n % 2} 1 2 3 {n}") for n in range(12)]
    found = read(lay_out(tmp_path, IN_CLASSES, {"solution.csv": table("ImageId,PredictionString", rows)}))
    assert found.labels == {path: path.split("/")[1] for path in IN_CLASSES}


def test_row_numbers_do_not_replace_class_folders(tmp_path):
    lay_out(tmp_path, IN_CLASSES, {"images.txt": table("", enumerate(IN_CLASSES), " ")})
    assert read(tmp_path, source__labels="images.txt").labels == {path: path.split("/")[1] for path in IN_CLASSES}


def folds(folder):
    lists = {"train1": IN_CLASSES[:6], "test1": IN_CLASSES[6:], "train2": IN_CLASSES[6:], "test2": IN_CLASSES[:6]}
    return lay_out(folder, IN_CLASSES, {f"lists/{name}.txt": "\n".join(paths) for name, paths in lists.items()})


def test_lists_of_several_folds_are_an_error_whose_advice_works(tmp_path):
    with pytest.raises(ConfigError, match="same files in different splits"):
        read(folds(tmp_path), source__labels="lists")
    splits = read(tmp_path, source__labels="lists/*1.txt").column("split")
    assert splits == {path: "train" if at < 6 else "test" for at, path in enumerate(IN_CLASSES)}
    assert drafted(tmp_path, "same files in different splits").column("split") == splits


def test_naming_the_train_list_alone_warns_of_the_held_out_files(tmp_path):
    assert "trained on all the same (6)" in read(folds(tmp_path), source__labels="lists/train1.txt").warnings(
        "unlisted_files"
    )


def test_a_joined_parquet_table_names_its_classes_and_minus_one_is_no_label(tmp_path):
    lay_out(tmp_path, NUMBERED[:6])
    for name, first, classes in (("a", 0, ["rust", "healthy"]), ("b", 3, ["healthy", "rust"])):
        features = {"info": {"features": {"state": {"_type": "ClassLabel", "names": classes}}}}
        rows = pa.table({"file_name": NUMBERED[first : first + 3], "state": [0, 1, -1], "age": [1, 2, 3]})
        pq.write_table(
            rows.replace_schema_metadata({"huggingface": json.dumps(features)}), tmp_path / f"{name}.parquet"
        )
    found = read(tmp_path)
    names = [found.labels[path] and found.survey.classes[int(found.labels[path])] for path in NUMBERED[:6]]
    assert names == ["rust", "healthy", None, "healthy", "rust", None]
    assert found.counts["unlabelled", None] == 2


def test_the_train_table_never_labels_test_files_of_the_same_numbers(tmp_path):
    labels = table("id,label", [(n, "ab"[n % 2]) for n in range(6)])
    found = drafted(lay_out(tmp_path, [f"test/{n}.png" for n in range(6)], {"train.csv": labels}), "train.csv")
    assert set(found.labels.values()) == {None}


def test_the_table_of_an_excluded_folder_does_not_turn_to_the_files_of_train(tmp_path):
    files = {
        "train.csv": table("id,label", [(n, "ab"[n % 2]) for n in range(8)]),
        "test.csv": table("id,label", [(n, "c") for n in range(2)]),
    }
    lay_out(tmp_path, [*(f"train/{n}.png" for n in range(8)), "test/0.png", "test/1.png"], files)
    found = read(tmp_path, source__exclude=["test"])
    assert (found.counts, found.rejects) == ({("train", "a"): 4, ("train", "b"): 4}, {})


def test_a_header_may_give_the_key_no_name_and_a_list_of_partitions_is_no_label(tmp_path):
    files = {
        "attributes.txt": "12\n5_o_Clock Male\n" + "".join(f"{n}.png -1  {n % 2}\n" for n in range(12)),
        "list_eval_partition.txt": "".join(f"{n}.png {n // 4}\n" for n in range(12)),
    }
    with pytest.raises(ConfigError, match=r"--label.*5_o_Clock, Male"):
        read(lay_out(tmp_path, NUMBERED, files))
    found = read(tmp_path, source__label="Male")
    assert found.labels == {f"images/{n}.png": str(n % 2) for n in range(12)}
    assert set(found.column("split").values()) == {None}
