"""Images that only a test table or a sample submission names lie among the labelled ones, and are never trained on."""

import pytest
from support.surveys import lay_out, read, table

KNOWN, ASKED = [f"a{n}.png" for n in range(8)], [f"b{n}.png" for n in range(3)]
PHOTOS = [f"images/{name}" for name in KNOWN + ASKED]
BOX = "class,xmin,ymin,xmax,ymax"
TARGETS = {
    "classes": ("label", lambda n: ["ab"[n % 2]], {}),
    "captions": ("caption", lambda n: [f"a photo of thing {n} here"], {}),
    "tags": ("tags", lambda n: [["x y", "y"][n % 2]], {"source__task": "multilabel"}),
    "boxes": (BOX, lambda n: ["red", 1, 1, 5, 4], {}),
    "run lengths": ("ClassId,EncodedPixels", lambda n: [n % 2, f"{n + 1} 3"], {"source__label": "ClassId"}),
}
BOXES = table(f"image,{BOX}", [(name, "red", 1, 1, 5, 4) for name in KNOWN])


def placed(found, names):
    records = {record["source"]: (record["split"], record["label"]) for record in found.records}
    return [records.get(f"images/{name}") for name in names]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("named_by", ["keys", "blank cells", "submission"])
def test_images_that_are_only_asked_about_are_held_out_with_no_label(tmp_path, target, named_by):
    header, cells, settings = TARGETS[target]
    name, text = {
        "keys": ("test.csv", table("image", [[name] for name in ASKED])),
        "blank cells": ("test.csv", table(f"image,{header}", [[name, *[""] * len(cells(0))] for name in ASKED])),
        "submission": ("sample_submission.csv", table(f"image,{header}", [[name, *cells(0)] for name in ASKED])),
    }[named_by]
    train = table(f"image,{header}", [[name, *cells(n)] for n, name in enumerate(KNOWN)])
    found = read(lay_out(tmp_path, PHOTOS, {"train.csv": train, name: text}), **settings)
    split = "test" if target == "captions" and name == "test.csv" else "unlabelled"
    assert placed(found, ASKED) == [(split, None)] * 3
    assert ({split for split, _ in placed(found, KNOWN)}, found.survey.warnings) == ({"train"}, ())


def test_an_image_that_no_table_names_still_shows_no_object(tmp_path):
    files = {"train.csv": BOXES, "test.csv": table("image_id,width", [("b0", 8), ("b1", 8)])}
    assert placed(read(lay_out(tmp_path, PHOTOS, files)), ASKED) == [("unlabelled", None)] * 2 + [(None, [])]


def test_a_test_table_of_annotated_images_holds_them_out(tmp_path):
    files = {"boxes.csv": BOXES, "test.csv": table("image", [["a0.png"], ["a1.png"], ["b0.png"]])}
    found = read(lay_out(tmp_path, PHOTOS, files))
    assert placed(found, ["a0.png", "b0.png"]) == [("test", ["red"]), ("test", [])]


def test_a_blank_row_among_test_boxes_shows_no_object(tmp_path):
    test = table(f"image,{BOX}", [("b0.png", "red", 1, 1, 5, 4), ("b1.png", *[""] * 5)])
    found = read(lay_out(tmp_path, PHOTOS, {"train.csv": BOXES, "test.csv": test}))
    assert placed(found, ASKED[:2]) == [("test", ["red"]), ("test", [])]


def test_yolo_images_in_a_test_table_are_no_backgrounds(tmp_path):
    files = {f"labels/a{n}.txt": "0 0.5 0.5 0.4 0.4\n" for n in range(8)}
    found = read(lay_out(tmp_path, PHOTOS, files | {"test.csv": table("image", [[name] for name in ASKED])}))
    assert (found.format, placed(found, ASKED)) == ("yolo", [("unlabelled", None)] * 3)


def test_a_test_split_with_no_tag_at_all_is_unlabelled(tmp_path):
    rows = [(name, "x y", "train") for name in KNOWN] + [(name, "", "test") for name in ASKED]
    found = read(lay_out(tmp_path, PHOTOS, {"all.csv": table("image,tags,split", rows)}), source__task="multilabel")
    assert placed(found, ASKED) == [("unlabelled", None)] * 3


@pytest.mark.parametrize("target", ["classes", "boxes"])
def test_a_submission_may_name_the_labelled_images_too(tmp_path, target):
    header, cells, _ = TARGETS[target]
    train, submission = (
        table(f"image,{header}", [[name, *cells(n)] for n, name in enumerate(names)])
        for names in (KNOWN, KNOWN + ASKED)
    )
    found = read(lay_out(tmp_path, PHOTOS, {"train.csv": train, "sample_submission.csv": submission}))
    assert placed(found, ASKED) == [("unlabelled", None)] * 3
    assert {split for split, _ in placed(found, KNOWN)} == {"train"}


@pytest.mark.parametrize("split", ["val", "test"])
@pytest.mark.parametrize("told_by", ["table", "folder"])
def test_a_held_out_split_whose_boxes_are_all_blank_is_unlabelled(tmp_path, split, told_by):
    blank = table(f"image,{BOX}", [(name, *[""] * 5) for name in ASKED])
    photos, files = PHOTOS, {"train.csv": BOXES, f"{split}.csv": blank}
    if told_by == "folder":
        photos = [f"train/{name}" for name in KNOWN] + [f"{split}/{name}" for name in ASKED]
        files = {"boxes.csv": BOXES + blank.partition("\n")[2]}
    records = read(lay_out(tmp_path, photos, files)).records
    assert [record["split"] for record in records if "/b" in record["source"]] == ["unlabelled"] * 3
