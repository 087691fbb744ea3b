"""What a file's row makes of it: its label, its split and the columns beside it."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
from support.surveys import drafted, lay_out, photo, read, table

from shardmill.errors import ConfigError
from shardmill.records.hashes import contents_of

PHOTOS = [f"images/{n}.png" for n in range(8)]
LABELS = {name: "ab"[n % 2] for n, name in enumerate(PHOTOS)}


def with_columns(folder, header="label,patient,age,seen", key="images/{}.png", age=lambda n: 30 + n):
    rows = [(key.format(n), "ab"[n % 2], f"p{n // 2}", age(n), f"2024-03-{n + 1:02}") for n in range(8)]
    return lay_out(folder, PHOTOS, {"labels.csv": table(f"file,{header}", rows)})


def test_other_columns_are_typed_and_stored_after_the_image(tmp_path):
    found = read(with_columns(tmp_path, "label,source,width,seen"))
    assert found.features == {"source_2": "string", "width_2": "int64", "seen": "timestamp"}
    record = found.records[3]
    assert (record["image"], record["width"], record["width_2"]) == (photo(PHOTOS[3]), 8, 33)
    assert (record["source"], record["source_2"], record["label"]) == (PHOTOS[3], "p1", "b")


def test_an_edited_cell_changes_the_content_but_not_the_input(tmp_path):
    (before,) = read(with_columns(tmp_path)).batches
    (after,) = read(with_columns(tmp_path, age=lambda n: 30 + n + (n == 2))).batches
    assert np.flatnonzero((before.contents != after.contents).any(axis=1)).tolist() == [2]
    images = contents_of(pa.array(map(photo, PHOTOS), pa.large_binary()))[:, 0]
    assert before.inputs.tolist() == after.inputs.tolist() == images.tolist()


def test_with_no_other_columns_a_file_is_as_it_is_alone(tmp_path):
    (alone,) = read(lay_out(tmp_path, PHOTOS)).batches
    (joined,) = read(lay_out(tmp_path, files={"l.csv": table("file,label", LABELS.items())})).batches
    assert (joined.bodies, joined.contents.tolist(), joined.inputs) == (alone.bodies, alone.contents.tolist(), None)


def test_settings_name_the_columns(tmp_path):
    found = read(with_columns(tmp_path, key="{}"), split__group="Patient", source__id="age")
    assert found.column("group") == {name: f"p{n // 2}" for n, name in enumerate(PHOTOS)}
    (batch,) = read(tmp_path, split__time="seen", source__id="age").batches
    assert batch.keys.to_pylist() == [str(30 + n) for n in range(8)]
    assert np.diff(batch.times).tolist() == [86_400e6] * 7
    with pytest.raises(ConfigError, match="split.time: labels.csv has no column 'when'"):
        read(tmp_path, split__time="when")


@pytest.mark.parametrize(("column", "setting"), [("split", None), ("subset", "subset")])
def test_a_column_gives_the_splits_and_held_out_rows_need_no_labels(tmp_path, column, setting):
    splits = ["train"] * 4 + ["valid", "elsewhere" if setting else "val", "test", "test"]
    rows = [
        (name, label if split != "test" else "", split)
        for (name, label), split in zip(LABELS.items(), splits, strict=True)
    ]
    found = read(lay_out(tmp_path, PHOTOS, {"l.csv": table(f"file,kind,{column}", rows)}), split__column=setting)
    assert [r["split"] for r in found.records] == ["train"] * 4 + ["validation"] * (1 if setting else 2) + [
        "unlabelled"
    ] * 2
    assert (found.features, list(found.rejects)) == ({}, [PHOTOS[5]] if setting else [])


def test_a_competition_has_an_unlabelled_test_folder_and_a_sample_submission(tmp_path):
    photos = [f"train_images/a{n}.png" for n in range(8)] + [f"test_images/b{n}.png" for n in range(3)]
    files = {
        "train.csv": table("id,site,disease", [(f"a{n}", n // 4, "ab"[n % 2]) for n in range(8)]),
        "sample_submission.csv": table("id,disease", [(f"b{n}", "a") for n in range(3)]),
    }
    expected = {("train", "a"): 4, ("train", "b"): 4, ("unlabelled", None): 3}
    with pytest.raises(ConfigError, match="--label. train.csv has: site, disease"):
        read(lay_out(tmp_path, photos, files))
    found = read(tmp_path, source__label="disease")
    assert (found.counts, found.skipped, found.survey.warnings) == (expected, {"sample_submission.csv"}, ())
    found = read(lay_out(tmp_path, files={"test.csv": table("id,site", [(f"b{n}", 7) for n in range(3)])}))
    assert (found.counts, found.column("site")["test_images/b0.png"]) == (expected, 7)


def test_each_split_may_have_its_own_metadata(tmp_path):
    for split in ("train", "validation"):
        rows = [{"file_name": f"{n}.png", "label": f"{split}{n}", "box": [n, 1], "by": {"age": n}} for n in range(3)]
        lay_out(tmp_path / split, [f"{n}.png" for n in range(3)], {"metadata.jsonl": "\n".join(map(json.dumps, rows))})
    found = read(tmp_path)
    assert found.counts == {(split, f"{split}{n}"): 1 for split in ("train", "validation") for n in range(3)}
    assert (found.records[2]["box"], found.records[2]["by.age"]) == ([2, 1], 2)


def test_tables_without_labels_add_their_columns_and_splits(tmp_path):
    files = {
        "labels.csv": table("id,label", [(n, "ab"[n % 2]) for n in range(8)]),
        "sites.csv": table("id,site", [(n, f"s{n}") for n in reversed(range(7))]),
        "lists/train.txt": "\n".join(map(str, range(6))),
        "lists/test.txt": "6\n7\n",
    }
    found = read(lay_out(tmp_path, PHOTOS, files))
    assert [(r["label"], r["site"], r["split"]) for r in found.records] == [
        ("ab"[n % 2], f"s{n}" if n < 7 else None, "train" if n < 6 else "test") for n in range(8)
    ]


def test_two_tables_that_label_the_same_files_need_a_choice(tmp_path):
    files = {
        "v1.csv": table("file,label", [(name, "old") for name in PHOTOS]),
        "v2.csv": table("file,label", LABELS.items()),
    }
    with pytest.raises(ConfigError, match="v1.csv and v2.csv both label the same files.*source.labels"):
        read(lay_out(tmp_path, PHOTOS, files))
    assert read(tmp_path, source__labels="v2.csv").labels == LABELS


def test_any_number_of_lists_is_read(tmp_path):
    lists = {f"part{n}.txt": f"img/{n}.png {'ab'[n % 2]}\n" for n in range(30)}
    found = read(lay_out(tmp_path, [f"img/{n}.png" for n in range(30)], lists))
    assert found.labels == {f"img/{n}.png": "ab"[n % 2] for n in range(30)}


@pytest.mark.parametrize(("header", "delimiter"), [("file_name,text", ","), ("", "\t"), ("", " ")])
def test_captions_are_text_and_no_classes(tmp_path, header, delimiter):
    captions = {name: f"A picture of thing {n} on a table." for n, name in enumerate(PHOTOS)}
    found = read(lay_out(tmp_path, PHOTOS, {"metadata.csv": table(header, captions.items(), delimiter)}))
    assert (found.survey.layout.task, found.column("text")) == (None, captions)


def test_a_quoted_cell_may_hold_lines_and_a_lone_quote_is_a_character(tmp_path):
    rows = [(name, f'"Line {n}, ""one""\nand line two"') for n, name in enumerate(PHOTOS)]
    lay_out(tmp_path, PHOTOS, {"c.csv": table("file,caption", rows)})
    assert read(tmp_path).records[5]["caption"] == 'Line 5, "one"\nand line two'
    captions = {name: f'"A screen of {n} inches' for n, name in enumerate(PHOTOS)}
    assert (
        read(lay_out(tmp_path, files={"c.csv": table("file,caption", captions.items(), "\t")})).column("caption")
        == captions
    )


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["1,5", "2,25", "NA"], ["1.5", "2.25"]),
        (["01", "N/A", "NaN"], ["01"]),
        (["Some", "None", ""], ["Some", "None"]),
    ],
)
def test_labels_are_read_as_a_tables_cells_are(tmp_path, cells, labels):
    found = read(lay_out(tmp_path, PHOTOS[:3], {"l.csv": table("file,label", zip(PHOTOS, cells, strict=False), ";")}))
    assert list(found.labels.values()) == labels
    assert found.rejects == dict.fromkeys(PHOTOS[len(labels) : 3], "has no label")


def test_a_list_labels_the_one_split_that_has_no_class_folders(tmp_path):
    photos = [f"train/n0{c}/images/{c}_{n}.png" for c in (1, 2) for n in range(4)]
    photos += [f"{split}/images/{split}_{n}.png" for split in ("val", "test") for n in range(4)]
    files = {
        f"train/n0{c}/n0{c}_boxes.txt": table("", [(f"{c}_{n}.png", 0, 0, 7, 7) for n in range(4)], "\t")
        for c in (1, 2)
    }
    files["val/val_annotations.txt"] = table(
        "", [(f"val_{n}.png", f"n0{n % 2 + 1}", 0, 0, 7, 7) for n in range(4)], "\t"
    )
    expected = {(split, f"n0{c}"): count for c in (1, 2) for split, count in (("train", 4), ("validation", 2))}
    lay_out(tmp_path, photos, files)
    for settings in (
        {},
        {"source__format": "images"},
        {"source__labels": "val/val_annotations.txt", "source__label": 1},
    ):
        assert read(tmp_path, **settings).counts == expected | {("unlabelled", None): 4}


@pytest.mark.parametrize(
    ("folders", "labels", "column", "winner"),
    [
        (("cat", "dog"), "aabb", "label", "folders"),
        (("oslo", "rome"), "abab", "label", "table"),
        (("c1", "c2"), "aabb", "category", "folders"),
        (("part_1", "part_2"), "abab", "category", "table"),
    ],
)
def test_class_folders_win_unless_a_tables_labels_cut_across_them(tmp_path, folders, labels, column, winner):
    photos = [f"{folders[n // 2]}/im{n}.png" for n in range(4)]
    rows = [(f"im{n}", labels[n], f"p{n}") for n in range(4)]
    found = read(lay_out(tmp_path, photos, {"t.csv": table(f"id,{column},patient", rows)}))
    assert list(found.labels.values()) == (
        list(labels) if winner == "table" else [name.split("/")[0] for name in photos]
    )
    assert found.features == {"patient": "string"}
    assert list(read(tmp_path, source__label=column).labels.values()) == list(labels)


def test_a_column_that_cuts_across_plain_class_folders_is_a_second_reading(tmp_path):
    photos = [f"{name}/im{n}.png" for n, name in enumerate(["cat", "cat", "dog", "dog"])]
    lay_out(tmp_path, photos, {"t.csv": table("id,category", [(f"im{n}", "ab"[n % 2]) for n in range(4)])})
    assert list(drafted(tmp_path, "so could a column of t.csv").labels.values()) == list("abab")
    assert list(read(tmp_path, source__format="images").labels.values()) == ["cat", "cat", "dog", "dog"]


def test_a_table_may_give_groups_to_class_folders(tmp_path):
    photos = [f"{name}/{name}{n}.png" for name in ("cat", "dog") for n in range(2)]
    rows = [(path[4:], f"p{n % 2}", 20 + n) for n, path in enumerate(photos)]
    found = read(lay_out(tmp_path, photos, {"t.csv": table("file,patient,age", rows)}), split__group="patient")
    assert [(r["label"], r["group"]) for r in found.records] == [
        ("cat", "p0"),
        ("cat", "p1"),
        ("dog", "p0"),
        ("dog", "p1"),
    ]


def test_a_short_list_of_names_hides_no_other_file(tmp_path):
    assert len(read(lay_out(tmp_path, PHOTOS, {"blurry.txt": "1.png\n2.png\n"})).records) == 8


@pytest.mark.parametrize(("extension", "feature"), [("txt", "text"), ("dcm", "data")])
def test_files_of_any_kind_are_joined(tmp_path, extension, feature):
    files = {f"all/k{n}.{extension}": f"body {n}" for n in range(6)}
    found = read(
        lay_out(tmp_path, files=files | {"l.csv": table("id,label,n", [(f"k{n}", "ab"[n % 2], n) for n in range(6)])})
    )
    assert (found.survey.layout.body[0].name, found.records[3]["label"], found.records[3]["n"]) == (feature, "b", 3)


def test_metadata_with_several_columns_and_no_label_needs_a_decision(tmp_path):
    rows = [json.dumps({"file_name": name, "x": 1, "y": 2}) for name in PHOTOS]
    found = drafted(lay_out(tmp_path, PHOTOS, {"metadata.jsonl": "\n".join(rows)}), "--label.*x, y")
    assert (found.features, found.survey.layout.task) == ({"x": "int64", "y": "int64"}, None)


def test_every_image_is_predicted_whatever_lies_beside_it(tmp_path):
    with_columns(tmp_path, "a,b,c,d")
    lay_out(tmp_path, ["images/new.png"], {"images/0.cls": "1"})
    found = read(tmp_path, needs_labels=False, source__labels="elsewhere.csv", source__splits=False)
    assert (len(found.records), found.features, found.survey.warnings) == (9, {}, ())
    assert list(read(tmp_path / "labels.csv", needs_labels=False).labels) == PHOTOS


def test_the_header_is_found_between_a_title_and_a_row_of_units(tmp_path):
    rows = [("Survey", "", ""), ("id", "label", "weight"), ("", "", "kg"), *((n, "ab"[n % 2], n / 2) for n in range(8))]
    found = read(lay_out(tmp_path, PHOTOS, {"l.csv": table("", rows)}))
    assert (found.labels, found.features, list(found.rejects)) == (LABELS, {"weight": "float"}, ["l.csv:3"])


def test_a_column_of_labels_that_is_empty_is_an_error(tmp_path):
    with pytest.raises(ConfigError, match="label of l.csv is empty"):
        read(lay_out(tmp_path, PHOTOS, {"l.csv": table("file,label", [(name, "") for name in PHOTOS])}))


def test_lists_that_repeat_the_labels_give_the_splits(tmp_path):
    rows = [(f"{n}", n % 2, 7, 7) for n in range(8)]
    files = {"all.txt": "#Image ID\n#ID: 1:2 Class ids\n" + table("", rows, " ")}
    files |= {"train.txt": table("", rows[:5], " "), "test.txt": table("", rows[5:], " ")}
    with pytest.raises(ConfigError, match="--label.* column_1, column_2, column_3"):
        read(lay_out(tmp_path, PHOTOS, files))
    found = read(tmp_path, source__label=1)
    assert [(r["label"], r["split"]) for r in found.records] == [
        (str(n % 2), "train" if n < 5 else "test") for n in range(8)
    ]


def test_a_table_about_every_file_gives_no_split_by_its_name(tmp_path):
    files = {"labels.csv": table("f,label", LABELS.items()), "eval_notes.csv": table("f,x", [(p, 1) for p in PHOTOS])}
    assert read(lay_out(tmp_path, PHOTOS, files)).counts == {(None, "a"): 4, (None, "b"): 4}


def test_lists_of_names_give_class_folders_their_splits(tmp_path):
    photos = [f"images/{name}/{n}.png" for name in ("pie", "soup") for n in range(3)]
    files = {
        "meta/train.txt": "pie/0\npie/1\nsoup/0\nsoup/1",
        "meta/test.txt": "pie/2\nsoup/2",
        "meta/classes.txt": "pie",
    }
    expected = {("train", "pie"): 2, ("train", "soup"): 2, ("test", "pie"): 1, ("test", "soup"): 1}
    assert read(lay_out(tmp_path, photos, files), source__labels="meta").counts == expected


def test_archives_beside_a_table_are_unpacked(tmp_path):
    lay_out(tmp_path / "raw", [f"train/{n}.png" for n in range(6)] + [f"test/t{n}.png" for n in range(2)])
    source = lay_out(tmp_path / "download", files={"labels.csv": table("id,y", [(n, "ab"[n % 2]) for n in range(6)])})
    for split in ("train", "test"):
        shutil.make_archive(source / split, "zip", tmp_path / "raw", split)
    assert read(source).counts == {("train", "a"): 3, ("train", "b"): 3, ("unlabelled", None): 2}
