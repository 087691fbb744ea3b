"""Which annotation is whose, which split an image is in, and what is said of files that fit nothing."""

import numpy as np
import pytest
from support.annotations import coco, voc, write_scenes, yolo
from support.data import encoded, write
from support.surveys import lay_out, read

from shardmill.errors import DataError

SIZE = (8, 6)


def boxes(name):
    return [(name, 1, 1, 5, 4)]


def placed(found):
    return {record["source"]: (record["split"], record["label"]) for record in found.records}


def test_voc_split_lists_give_the_splits(tmp_path):
    files = {f"Annotations/{name}.xml": voc(SIZE, boxes("red") * (name != "b")) for name in "abcdez"}
    lists = {"trainval": "a\nb\nc\nf", "val": "c", "test": "d", "red_train": "a 1\nd -1"}
    files |= {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()}
    found = read(lay_out(tmp_path, [f"JPEGImages/{name}.png" for name in "abcdef"], files))
    assert placed(found) == {
        "JPEGImages/a.png": ("train", ["red"]),
        "JPEGImages/b.png": ("train", []),
        "JPEGImages/c.png": ("validation", ["red"]),
        "JPEGImages/d.png": ("test", ["red"]),
    }
    assert found.rejects == {"JPEGImages/f.png": "has no annotation file", "Annotations/z.xml": "its image is missing"}
    assert "JPEGImages/e.png" in found.warnings("unlisted_files")
    assert found.skipped == {"JPEGImages/e.png", "ImageSets/Main/red_train.txt"}


def test_a_test_list_alone_leaves_the_other_images_in(tmp_path):
    write(write_scenes(tmp_path, "voc", range(3)) / "test.txt", "1\n")
    assert [split for split, _ in placed(read(tmp_path)).values()] == [None, "test", None]


def test_yolo_pairs_within_a_split_and_takes_names_from_its_yaml(tmp_path):
    photos = ["train/images/0.png", "train/images/1.png", "valid/images/0.png", "test/images/0.png"]
    files = {"train/labels/0.txt": yolo(SIZE, boxes("red")), "valid/labels/0.txt": yolo(SIZE, boxes("green"))}
    files |= {"valid/labels/1.txt": yolo(SIZE, boxes("red")), "data.yaml": "names:\n  1: no\n  0: cat\n"}
    found = read(lay_out(tmp_path, photos, files))
    assert placed(found) == {
        "train/images/0.png": ("train", ["cat"]),
        "train/images/1.png": ("train", []),
        "valid/images/0.png": ("validation", ["no"]),
        "test/images/0.png": ("unlabelled", None),
    }
    assert (found.survey.classes, list(found.rejects)) == (("cat", "no"), ["valid/labels/1.txt"])


def test_coco_files_keep_their_splits_and_their_order_of_classes(tmp_path):
    files = {
        "annotations/instances_train2017.json": coco({"1.png": (SIZE, boxes("blue")), "2.png": (SIZE, [])}),
        "annotations/instances_val2017.json": coco({"1.png": (SIZE, boxes("red")), "2.png": (SIZE, [])}),
        "annotations/person_keypoints_val2017.json": coco({"1.png": (SIZE, boxes("green"))}),
    }
    found = read(lay_out(tmp_path, ["train2017/1.png", "train2017/2.png", "val2017/1.png", "test2017/1.png"], files))
    assert placed(found) == {
        "train2017/1.png": ("train", ["blue"]),
        "train2017/2.png": ("train", []),
        "val2017/1.png": ("validation", ["red"]),
        "test2017/1.png": ("unlabelled", None),
    }
    assert found.survey.classes == ("red", "green", "blue")
    assert found.rejects == {"annotations/instances_val2017.json": "its image is missing: '2.png'"}


@pytest.mark.parametrize(
    ("format", "name", "change", "place"),
    [
        ("voc", "Annotations/1.xml", ("</object>", "</objet>"), "line 2"),
        ("voc", "Annotations/1.xml", ("<xmin>", "<xmin>x"), "object 1"),
        ("yolo", "labels/1.txt", ("\n", "\n0 0.5\n"), "line 2"),
        ("coco", "annotations/instances.json", ("}]", "]"), "line 1 column"),
        ("coco", "annotations/instances.json", ('"image_id": 1', '"image": 1'), r"annotations\[3\]"),
        ("boxes", "boxes.csv", ("green,", "green,x"), "line 3"),
    ],
)
def test_a_file_that_cannot_be_parsed_is_an_error_that_names_the_place(tmp_path, format, name, change, place):
    file = write_scenes(tmp_path, format, range(3)) / name
    file.write_text(file.read_text().replace(*change, 1))
    with pytest.raises(DataError, match=f"{name}.*{place}"):
        read(tmp_path)


def test_the_task_or_the_labels_settle_between_boxes_and_masks(tmp_path):
    write_scenes(write_scenes(tmp_path, "voc", range(3)), "masks", range(3))
    assert "segmentation" in read(tmp_path).warnings("unread_files")
    asked = [{}, {"source__task": "segmentation"}, {"source__labels": "masks"}, {"source__format": "masks"}]
    assert [read(tmp_path, **settings).format for settings in asked] == ["voc", "masks", "masks", "masks"]
    with pytest.raises(DataError, match="no images with annotations"):
        read(tmp_path / "images", source__task="detection")


def test_class_folders_stay_classes_unless_boxes_are_asked_for(tmp_path):
    files = {f"{name}/0.xml": voc(SIZE, boxes("red")) for name in ("cat", "dog")}
    lay_out(tmp_path, ["cat/0.png", "dog/0.png"], files)
    assert read(tmp_path).labels == {"cat/0.png": "cat", "dog/0.png": "dog"}
    assert read(tmp_path, source__task="detection").labels == {"cat/0.png": ["red"], "dog/0.png": ["red"]}


@pytest.mark.parametrize("format", ["voc", "yolo", "coco", "boxes"])
def test_input_to_predict_on_is_read_without_its_annotations(tmp_path, format):
    found = read(write_scenes(tmp_path, format, range(4)), needs_labels=False)
    assert (found.format, found.survey.layout.task, len(found.records)) == ("images", None, 4)


def test_blurred_masks_are_refused(tmp_path):
    blurred = np.zeros((40, 40), np.uint8)
    blurred[0], blurred[1:9] = np.arange(200, 240), 255
    write(tmp_path / "images/a.png", encoded(blurred))
    write(tmp_path / "masks/a.png", encoded(blurred))
    with pytest.raises(DataError, match="blurred edges"):
        read(tmp_path)
