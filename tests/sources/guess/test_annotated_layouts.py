"""Which annotation is whose, which split an image is in, and what is said of files that fit nothing."""

import contextlib
import json
import math

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from support.annotations import box_table, coco, voc, write_scenes, yolo
from support.data import encoded, write
from support.surveys import drafted, lay_out, read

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
        ("coco", "annotations/instances.json", ('"bbox": [', '"bbox": ["x", '), r"annotations\[0\].bbox\[0\]"),
        ("coco", "annotations/instances.json", ('"bbox": [', '"bbox": [1, '), r"annotations\[0\].*four numbers"),
        ("coco", "annotations/instances.json", ('{"id": 1, ', "{"), r"images\[1\].*id"),
        ("coco", "annotations/instances.json", ('{"id": 10', '{"id": 3'), "categories.*one id"),
        ("coco", "annotations/instances.json", (', "categories"', ',\n\n ? "categories"'), "line 3 column 2"),
        ("boxes", "boxes.csv", ("green,", "green,x"), "line 3"),
        ("boxes", "boxes.csv", ("green,", "green,1,"), "line 3"),
    ],
)
def test_a_file_that_cannot_be_parsed_is_an_error_that_names_the_place(tmp_path, format, name, change, place):
    file = write_scenes(tmp_path, format, range(3)) / name
    file.write_text(file.read_text().replace(*change, 1))
    with pytest.raises(DataError, match=f"{name}.*{place}"):
        read(tmp_path)


def test_the_task_or_the_labels_settle_between_boxes_and_masks(tmp_path):
    write_scenes(write_scenes(tmp_path, "voc", range(3)), "masks", range(3))
    assert drafted(tmp_path, "masks/0.png").format == "voc"
    asked = [
        {"source__task": "detection"},
        {"source__task": "segmentation"},
        {"source__labels": "masks"},
        {"source__format": "masks"},
    ]
    assert [read(tmp_path, **settings).format for settings in asked] == ["voc", "masks", "masks", "masks"]
    with pytest.raises(DataError, match="no images with annotations"):
        read(tmp_path / "images", source__task="detection")


def test_boxes_in_class_folders_need_a_decision(tmp_path):
    files = {f"{name}/0.xml": voc(SIZE, boxes("red")) for name in ("cat", "dog")}
    lay_out(tmp_path, ["cat/0.png", "dog/0.png"], files)
    assert drafted(tmp_path, "may be classes: cat, dog").format == "voc"
    assert read(tmp_path, source__format="images").labels == {"cat/0.png": "cat", "dog/0.png": "dog"}
    assert read(tmp_path, source__task="detection").labels == {"cat/0.png": ["red"], "dog/0.png": ["red"]}


@pytest.mark.parametrize("format", ["voc", "yolo", "coco", "boxes"])
def test_input_to_predict_on_is_read_without_its_annotations(tmp_path, format):
    found = read(write_scenes(tmp_path, format, range(4)), needs_labels=False)
    assert (found.format, found.survey.layout.task, len(found.records)) == ("images", None, 4)


def test_blurred_masks_of_more_than_two_classes_are_refused(tmp_path):
    blurred = np.zeros((40, 40), np.uint8)
    blurred[0], blurred[1:9], blurred[20:29] = np.arange(200, 240), 255, 128
    write(tmp_path / "images/a.png", encoded(blurred))
    write(tmp_path / "masks/a.png", encoded(blurred))
    with pytest.raises(DataError, match="blurred edges"):
        read(tmp_path)


@pytest.mark.parametrize("format", ["yolo", "coco"])
def test_an_annotation_whose_image_is_missing_does_not_go_to_a_namesake_in_another_folder(tmp_path, format):
    classes = {"a/0": "red", "b/0": "red", "b/1": "green"}
    files = {f"labels/{name}.txt": yolo(SIZE, boxes(label)) for name, label in classes.items()}
    if format == "coco":
        files = {"all.json": coco({f"{name}.png": (SIZE, boxes(label)) for name, label in classes.items()})}
    lay_out(tmp_path, ["images/a/0.png", "images/a/1.png", "images/b/0.png"], files)
    found = read(tmp_path, source__format=format)
    assert not found.labels.get("images/a/1.png")
    assert [reason[:20] for reason in found.rejects.values()] == ["its image is missing"]


@pytest.mark.parametrize(
    ("file", "names"),
    [("classes.txt", ["1 euro", "2 euros"]), ("classes.txt", ["#", "$"]), ("_darknet.labels", ["cat", "dog"])],
)
def test_a_yolo_class_is_its_line_in_the_file_of_names(tmp_path, file, names):
    files = {"a.txt": yolo(SIZE, boxes("red") + boxes("green")), file: "\ufeff" + "\r\n".join(names)}
    assert read(lay_out(tmp_path, ["a.png"], files)).labels == {"a.png": names}


@pytest.mark.parametrize(
    "files",
    [
        {"data.yaml": "train: images\nval: images/held\nnames: [red]"},
        {"autosplit_train.txt": "./images/a.png\n", "autosplit_val.txt": "./images/held/b.png\n"},
        {"trainval.txt": "a 1 1 1\n", "val.txt": "b 2 1 2\n"},
    ],
    ids=["one folder in another", "autosplit", "more after the name"],
)
def test_the_splits_are_the_sources_own(tmp_path, files):
    files = files | {f"labels/{name}.txt": yolo(SIZE, boxes("red")) for name in ("a", "held/b")}
    found = read(lay_out(tmp_path, ["images/a.png", "images/held/b.png"], files))
    assert found.column("split") == {"images/a.png": "train", "images/held/b.png": "validation"}


def test_a_voc_box_that_is_in_no_object_is_named_and_a_part_is_not(tmp_path):
    head = "<part><name>head</name><bndbox/></part></object>"
    files = {"a.xml": voc(SIZE, boxes("red")).replace("</object>", head)}
    files["b.xml"] = voc(SIZE, boxes("red")).replace("object>", "item>")
    found = read(lay_out(tmp_path, ["a.png", "b.png"], files))
    assert (found.labels, list(found.rejects)) == ({"a.png": ["red"], "b.png": []}, ["b.png"])


def test_a_table_says_that_it_found_no_classes_and_passes_over_empty_rows(tmp_path):
    rows = box_table({"a.png": (SIZE, boxes("red"))}).replace("class", "species") + ",,,,,,,\n"
    found = read(lay_out(tmp_path, ["a.png"], {"boxes.csv": rows}))
    assert (found.labels, found.rejects) == ({"a.png": ["object"]}, {})
    assert "--label" in " ".join(found.survey.notes)


def mask(*values, format="PNG"):
    return encoded(np.resize(np.array(values, np.uint8), SIZE[::-1]), format=format)


@pytest.mark.parametrize(
    ("images", "masks"),
    [("images/{}.png", "masks/{}_mask.png"), ("train/{}.png", "train_masks/{}_mask.gif"), ("{}.png", "{}_mask.png")],
)
def test_a_mask_may_have_a_suffix(tmp_path, images, masks):
    format = masks[-3:].upper()
    files = {masks.format("a"): mask(0, 1, format=format), masks.format("b"): mask(0, 2, format=format)}
    files |= {"_classes.csv": "Pixel Value, Class\n0, sky\n1, car\n2, bus\n", "README.dataset.txt": "Streets"}
    found = read(lay_out(tmp_path, map(images.format, "ab"), files))
    assert found.labels == {images.format("a"): ["sky", "car"], images.format("b"): ["sky", "bus"]}


@pytest.mark.parametrize("in_folders", [True, False])
def test_pictures_that_have_classes_are_no_masks_whatever_their_names(tmp_path, in_folders):
    classes = {f"{name}{end}.png": label for name in "ab" for end, label in [("", "bare"), ("_mask", "worn")]}
    if in_folders:
        classes = {f"{label}/{name}": label for name, label in classes.items()}
    files = {} if in_folders else {"train.txt": "".join(f"{name} {label}\n" for name, label in classes.items())}
    assert read(lay_out(tmp_path, classes, files)).labels == classes


@pytest.mark.parametrize("white", [1, 255])
def test_white_in_a_mask_of_one_bit_is_the_class_of_the_other_masks(tmp_path, white):
    files = {"masks/a.png": encoded(Image.new("1", SIZE, 1)), "masks/b.png": mask(0, white), "classes.txt": "no\nyes"}
    found = read(lay_out(tmp_path, ["images/a.png", "images/b.png"], files))
    assert found.labels == {"images/a.png": ["yes"], "images/b.png": ["no", "yes"]}


def test_a_line_for_255_makes_no_classes_below_it(tmp_path):
    files = {"masks/a.png": mask(0, 255), "classes.txt": "0 sky\n1 car\n255 void"}
    found = read(lay_out(tmp_path, ["images/a.png"], files))
    assert (found.survey.classes, found.labels) == (("sky", "car"), {"images/a.png": ["sky"]})


def test_a_mask_in_transparency_alone_is_a_reject(tmp_path):
    pixels = np.zeros((6, 8, 4), np.uint8)
    pixels[:3, :, 3] = 255
    found = read(lay_out(tmp_path, ["images/a.png"], {"masks/a.png": encoded(pixels)}))
    assert "transparency" in found.rejects["images/a.png"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_coco_is_read_as_python_and_windows_write_it(tmp_path, encoding):
    document = json.loads(coco({"a.png": (SIZE, boxes("red") * 3)}))
    document["categories"][-1]["name"] = "Zürich, NaN, süd"
    first, second, third = document["annotations"]
    first |= {"area": math.nan, "iscrowd": False, "segmentation": {"counts": "0:NaN]"}}
    second |= {"image_id": "0", "bbox": ["1", "1", "4.0", 3], "iscrowd": "1"}
    third["bbox"][2:] = -math.inf, None
    found = read(lay_out(tmp_path, ["a.png"], {"a.json": json.dumps(document, ensure_ascii=False).encode(encoding)}))
    assert found.labels == {"a.png": ["Zürich, NaN, süd"] * 2}
    assert "no numbers: annotations[2]" in found.rejects["a.png"]


@pytest.mark.parametrize("folder", ["meta", "annotations"])
@pytest.mark.parametrize("format", ["coco", "boxes", "voc", "yolo"])
def test_a_stray_picture_beside_the_annotations_hides_no_image(tmp_path, format, folder):
    images = {f"{n}.png": (SIZE, boxes("red")) for n in range(4)}
    files = {
        "coco": {"all.json": coco(images)},
        "boxes": {"all.csv": box_table(images)},
        "voc": {f"{n}.xml": voc(SIZE, boxes("red")) for n in range(4)},
        "yolo": {f"{n}.txt": yolo(SIZE, boxes("red")) for n in range(4)} | {"classes.txt": "red"},
    }[format] | {"test.txt": "3"}
    photos = [f"{folder}/chart.png", *(f"frames/{name}" for name in images)]
    found = read(lay_out(tmp_path, photos, {f"{folder}/{name}": text for name, text in files.items()}))
    labelled = {name: place for name, place in placed(found).items() if place[0] != "unlabelled"}
    assert labelled == {f"frames/{n}.png": ("test" if n == 3 else None, ["red"]) for n in range(4)}
    assert not found.rejects


def write_table(path, rows):
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for cells in [["Boxes"], list(rows[0]), *(list(row.values()) for row in rows)]:
            book.active.append(cells)
        book.save(path)
    else:
        write(path, json.dumps(rows) if path.suffix == ".json" else "\n".join(map(json.dumps, rows)))


@pytest.mark.parametrize("name", ["boxes.parquet", "boxes.jsonl", "boxes.json", "boxes.xlsx"])
def test_a_table_of_boxes_may_have_any_format(mill, tmp_path, name, in_process):
    source = lay_out(tmp_path / "s", ["a.png", "b.png"], {"notes.parquet": "PAR1, and no more"})
    cells = [("a.png", "cat", 2, 1.5, 6, 6, True), ("b.png", *[None] * 6), ("a.png", "dog", 0, 0, 4, 3, False)]
    names = ["filename", "class", "xmin", "ymin", "xmax", "ymax", "iscrowd"]
    write_table(source / name, [dict(zip(names, row, strict=True)) for row in cells])
    assert mill.ingest(source)["classes"] == ["cat", "dog"]
    assert {r["source"]: (r["label"], r["boxes"], r["crowd"]) for r in mill.records()} == {
        "a.png": ([0, 1], [0.25, 0.25, 1, 0.75, 0, 0, 0.5, 0.5], [1, 0]),
        "b.png": ([], [], []),
    }


def test_a_workbook_beside_a_table_of_boxes_is_taken_for_its_copy(tmp_path):
    lay_out(tmp_path, ["a.png"], {"boxes.csv": box_table({"a.png": (SIZE, boxes("red"))})})
    write_table(tmp_path / "boxes.xlsx", [{"file": "a.png", "class": "old", "x1": 1, "y1": 1, "x2": 4, "y2": 4}])
    found = read(tmp_path)
    assert [record["label"] for record in found.records] == [["red"]]
    assert found.skipped == {"boxes.xlsx"}


def test_lists_of_edges_are_not_read_as_images_with_no_box(tmp_path):
    write_table(tmp_path / "t.jsonl", [{"file": "a.png", "xmin": [1], "ymin": [1], "xmax": [4], "ymax": [4]}])
    with pytest.raises(DataError, match="no images with annotations"):
        read(lay_out(tmp_path, ["a.png"]), source__task="detection")


def with_masks(folder, values, files):
    masks = {f"masks/{n:02}.png": mask(*own) for n, own in enumerate(values)}
    return lay_out(folder, [name.replace("masks", "images") for name in masks], masks | files)


@pytest.mark.parametrize("classes", ["sky\ncar\nbus", "sky 0 0 0\ncar 255 0 0\nbus 255 255 255"])
def test_black_and_white_masks_cannot_have_three_classes(tmp_path, classes):
    with pytest.raises(DataError, match="0 and 255 alone.*classes.txt names 3"):
        read(with_masks(tmp_path, [(0, 255)] * 2, {"classes.txt": classes}))


def test_one_mask_of_ids_among_many_shows_that_255_is_ignored(tmp_path):
    found = read(with_masks(tmp_path, [(0, 255), (2, 255), *[(0, 255)] * 31], {"classes.txt": "sky\ncar\nbus"}))
    assert (found.labels["images/00.png"], found.labels["images/01.png"]) == (["sky"], ["bus"])


def test_white_in_a_grey_mask_is_the_second_of_two_colours(tmp_path):
    found = read(with_masks(tmp_path, [(0, 255)], {"classes.txt": "sky 0 0 0\ncar 128 0 0"}))
    assert found.labels == {"images/00.png": ["sky", "car"]}


@pytest.mark.parametrize("values", [[(0, 60, 255)], [(0, 1), (0, 255)]])
def test_a_255_that_looks_like_a_class_stops_the_ingest(tmp_path, values):
    with pytest.raises(DataError, match="it looks like a class"):
        read(with_masks(tmp_path, values, {}))


def test_a_255_beside_ids_is_ignored(tmp_path):
    assert list(read(with_masks(tmp_path, [(0, 1, 255), (0, 255)], {})).labels.values()) == [["0", "1"], ["0"]]


@pytest.mark.parametrize("second", [(0, 255), (255, 0)])
def test_names_for_palettes_in_different_orders_stop_the_ingest_until_they_have_colours(tmp_path, second):
    for name, greys in {"a": (0, 255), "b": second}.items():
        mask = Image.fromarray(np.full(SIZE[::-1], greys.index(255), np.uint8))
        mask.putpixel((0, 0), greys.index(0))
        mask.putpalette(np.repeat(greys, 3).tolist())
        write(tmp_path / f"images/{name}.png", encoded(Image.new("RGB", SIZE)))
        write(tmp_path / f"masks/{name}.png", encoded(mask))
    write(tmp_path / "classes.txt", "sky\ncar")
    with pytest.raises(DataError, match="Place 0 of the palette") if second != (0, 255) else contextlib.nullcontext():
        read(tmp_path)

    write(tmp_path / "class_dict.csv", "name,r,g,b\nsky,0,0,0\ncar,255,255,255")
    found = read(tmp_path)
    assert [amounts for batch in found.batches for amounts in batch.amounts.to_pylist()] == [[1, 47], [1, 47]]


@pytest.mark.parametrize("format", ["voc", "yolo", "coco", "boxes"])
def test_extensions_may_be_in_capitals(tmp_path, format):
    for file in list(write_scenes(tmp_path, format, range(2)).rglob("*.*")):
        file.rename(file.with_suffix(file.suffix.upper()))
    assert read(tmp_path).labels == {f"images/{n}.PNG": ["red", "green", "blue"] for n in range(2)}
