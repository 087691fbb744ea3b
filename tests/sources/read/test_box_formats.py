"""LabelMe, CVAT, YOLO's longer lines, and the classes of tables and of COCO. The right boxes are worked out by hand."""

import json

import numpy as np
import pytest
from support.annotations import annotated, coco, cvat, labelme, voc
from support.data import encoded, write
from support.surveys import drafted, lay_out, photo, read, table

from shardmill.errors import DataError

SIZE = (8, 6)
RED = [("red", 1, 1, 5, 4)]


def boxes_in(found):
    """Each image's boxes in pixels, as (class, left, top, right, bottom)."""
    boxes = {}
    for record in annotated(found):
        corners = np.reshape(record["boxes"], (-1, 4))[:, [1, 0, 3, 2]] * ((record["width"], record["height"]) * 2)
        boxes[record["source"]] = [(n, *c) for n, c in zip(record["label"], corners.round(2).tolist(), strict=True)]
    return boxes


def with_shape(**shape):
    return json.dumps(json.loads(labelme(SIZE, [])) | {"shapes": [{"label": "red"} | shape]})


@pytest.mark.parametrize(
    ("kind", "points", "edges"),
    [
        ("polygon", [[1, 2], [6, 1], [3, 5]], (1, 1, 6, 5)),
        (None, [[1, 2], [6, 1], [3, 5]], (1, 1, 6, 5)),
        ("circle", [[4, 3], [5.5, 5]], (1.5, 0.5, 6.5, 5.5)),
        ("mask", [[1, 1], [4, 3]], (1, 1, 5, 4)),
        ("point", [[1, 1]], None),
        ("linestrip", [[1, 2], [6, 1], [3, 5]], None),
    ],
)
def test_a_labelme_shape_gives_the_box_around_it(tmp_path, kind, points, edges):
    found = read(lay_out(tmp_path, ["a.png"], {"a.json": with_shape(shape_type=kind, points=points)}))
    assert boxes_in(found) == {"a.png": [("red", *edges)] if edges else []}
    assert ("no area" in found.rejects.get("a.png", "")) == (not edges)


@pytest.mark.parametrize("format", ["labelme", "cvat"])
def test_outlines_of_one_group_and_class_are_one_object(tmp_path, format):
    def as_cvat(points):
        return ";".join(f"{x},{y}" for x, y in points)

    left, right = [[0, 1], [2, 1], [1, 3]], [[5, 2], [7, 2], [6, 5]]
    drawn = [("red", 1, left), ("blue", 1, left), ("red", 1, right), ("red", None, left), ("red", None, right)]
    if format == "labelme":
        shapes = [{"label": name, "group_id": group, "points": points} for name, group, points in drawn]
        shapes += [{"label": "red", "group_id": 1, "points": [[0, 0], [3, 3]], "shape_type": "rectangle"}]
        shapes += [{"label": "_background_", "points": left}]
        files = {"a.json": json.dumps(json.loads(labelme(SIZE, [])) | {"shapes": shapes})}
    else:
        shapes = "".join(
            f'<polygon label="{name}" group_id="{group or 0}" points="{as_cvat(points)}"/>'
            for name, group, points in drawn
        )
        shapes += '<box label="red" group_id="1" xtl="0" ytl="0" xbr="3" ybr="3"/>'
        files = {"a.xml": cvat({"a.png": (SIZE, shapes)})}
    apart = [("blue", 0, 1, 2, 3), ("red", 0, 1, 2, 3), ("red", 5, 2, 7, 5), ("red", 0, 0, 3, 3)]
    assert sorted(boxes_in(read(lay_out(tmp_path, ["a.png"], files)))["a.png"]) == sorted([("red", 0, 1, 7, 5), *apart])


def test_labelme_is_read_in_the_encoding_that_is_set(tmp_path):
    files = {"a.json": labelme(SIZE, RED).replace("red", "螺母").encode("gbk")}
    assert read(lay_out(tmp_path, ["a.png"], files), source__encoding="gbk").labels == {"a.png": ["螺母"]}


def test_an_image_goes_with_its_excluded_labelme_file(tmp_path):
    files = {f"{name}.json": labelme(SIZE, RED) for name in "ab"}
    found = read(lay_out(tmp_path, ["a.png", "b.png"], files), source__exclude=["b.json"])
    assert (found.labels, found.rejects) == ({"a.png": ["red"]}, {})


def test_labelme_files_are_records_if_they_hold_their_images(tmp_path):
    files = {f"{split}/a.json": labelme(SIZE, RED, photo(split)) for split in ("train", "test")}
    found = read(lay_out(tmp_path, [], files | {"train/b.json": labelme(SIZE, RED), "train/c.json": "{"}))
    assert boxes_in(found) == dict.fromkeys(sorted(files), RED)
    assert {one["split"]: one["image"] for one in found.records} == {name: photo(name) for name in ("train", "test")}
    assert "holds no image" in found.rejects["train/b.json"] and "LabelMe's JSON" in found.rejects["train/c.json"]


def test_an_edited_shape_relabels_an_embedded_image(mill, tmp_path, in_process):
    lay_out(tmp_path / "s", [], {f"{n}.json": labelme(SIZE, RED, photo(str(n))) for n in range(10)})
    mill.ingest(tmp_path / "s")
    before = {record["source"]: record["split"] for record in mill.records()}
    write(tmp_path / "s/3.json", labelme(SIZE, [("red", 0, 0, 4, 3)], photo("3")))
    mill.ingest(tmp_path / "s")
    assert {record["source"]: record["split"] for record in mill.records()} == before
    assert [record["boxes"] for record in mill.records() if record["source"] == "3.json"] == [[0, 0, 0.5, 0.5]]


def test_an_image_beside_its_labelme_file_goes_before_the_one_inside(tmp_path):
    files = {"a.json": labelme(SIZE, RED, photo("other")), "labels.txt": "__ignore__\n_background_\nred"}
    assert read(lay_out(tmp_path, ["a.png"], files)).column("image") == {"a.png": photo("a.png")}


@pytest.mark.parametrize(
    ("shape", "edges"),
    [
        ('<box label="red" xtl="2" ytl="2" xbr="6" ybr="4" rotation="90"/>', (3, 1, 5, 5)),
        ('<box label="red" xtl="3" ytl="2" xbr="5" ybr="4" rotation="45"/>', (2.59, 1.59, 5.41, 4.41)),
        ('<polygon label="red" points="1,2;6.5,1;3,5"/><tag label="day"/>', (1, 1, 6.5, 5)),
        ('<ellipse label="red" cx="4" cy="3" rx="2" ry="1" rotation="270"/>', (3, 1, 5, 5)),
        ('<mask label="red" rle="0, 6" left="1" top="2" width="3" height="2"/>', (1, 2, 4, 4)),
        ('<points label="red" points="1,2;6.5,1"/>', None),
    ],
)
def test_a_cvat_shape_gives_the_box_around_it(tmp_path, shape, edges):
    files = {"annotations.xml": cvat({"a.png": (SIZE, shape), "b.png": (SIZE, RED)})}
    found = read(lay_out(tmp_path, ["images/a.png", "images/b.png"], files))
    assert boxes_in(found)["images/a.png"] == ([("red", *edges)] if edges else [])
    assert (found.survey.classes, bool(found.rejects)) == (("red", "green", "blue"), not edges)


@pytest.mark.parametrize("paths", [["images/Train/a.png", "images/Test/a.png"], ["images/a.png", "images/b.png"]])
def test_a_cvat_subset_is_a_split(tmp_path, paths):
    text = cvat({"a.png": (SIZE, RED), "NEXT": (SIZE, [("blue", 0, 0, 4, 4)])}).replace("NEXT", paths[1][-5:])
    text = text.replace('id="0"', 'subset="Train"').replace('id="1"', 'subset="Test"')
    found = read(lay_out(tmp_path, paths, {"annotations.xml": text}))
    assert found.column("split") == dict(zip(paths, ["train", "test"], strict=True))
    assert found.labels == dict(zip(paths, [["red"], ["blue"]], strict=True))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.json", labelme(SIZE, RED).replace("5,", '"x",'), r"shapes\[0\].points"),
        ("all.xml", cvat({"a.png": (SIZE, RED)}).replace('xtl="1"', ""), "shape 1 of a.png.*xtl"),
        ("all.xml", cvat({"a.png": (SIZE, RED)})[:-5], "line 4"),
        ("all.xml", cvat({}).replace("</meta>", "</meta><track/>"), "CVAT for images"),
        ("labels/a.txt", "0 3 2.5 4 3\n", "line 1.*in pixels"),
        ("labels/a.txt", "0 1 1 5 1 3 4\n", "line 1.*in pixels"),
    ],
)
def test_a_bad_file_is_an_error_that_names_the_cause(tmp_path, name, text, cause):
    with pytest.raises(DataError, match=f"{name}.*{cause}"):
        read(lay_out(tmp_path, ["a.png"], {name: text}))


@pytest.mark.parametrize(
    ("line", "more"),
    [
        ("0 .5 .5 .5 1 .9", ""),
        ("0 .25 0 .75 .5 .5 1", ""),
        ("0 .25 0 .75 .5 .5 1 .1", ""),
        ("0 .25 0 .75 0 .75 1 .25 1", ""),
        ("0 .5 .5 .5 1 .4 .4 2 0 0 0", ""),
        ("0 .5 .5 .5 1 .4 .4 .6 .6", "kpt_shape: [2, 2]"),
    ],
    ids=["confidence", "outline", "both", "oriented", "keypoints that are seen or not", "declared keypoints"],
)
def test_a_longer_yolo_line_gives_its_box(tmp_path, line, more):
    files = {"labels/a.txt": f"{line}\n0 .5 .5 1 1", "data.yaml": f"nc: 1\rnames:\r  - red\r{more}"}
    found = read(lay_out(tmp_path, ["images/a.png"], files))
    assert boxes_in(found) == {"images/a.png": [("red", 2, 0, 6, 6), ("red", 0, 0, 8, 6)]}


@pytest.mark.parametrize("yaml", ["", "names: [red]"])
def test_keypoints_that_nothing_declares_are_not_taken_for_an_outline(tmp_path, yaml):
    files = {"labels/a.txt": "0 .5 .5 .5 1 .4 .4 .6 .6"} | ({"data.yaml": yaml} if yaml else {})
    assert drafted(lay_out(tmp_path, ["images/a.png"], files), r"kpt_shape: \[2, 2\]").format == "yolo"


def boxes_of_ids(folder, cells, classes):
    rows = [(7 + at, cell, 1, 1, 5, 4) for at, cell in enumerate(cells)]
    files = {"boxes.csv": table("id,class,xmin,ymin,xmax,ymax", rows), "classes.txt": classes}
    return lay_out(folder, [f"images/{row[0]}.png" for row in rows], files)


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        ([1, 0], "nut\nbolt\nclip"),
        ([3, 1], "nut\nclip\nbolt"),
        ([2, 1], "0 clip\n1 nut\n2 bolt"),
        (["bolt", "nut"], "nut\nclip\nbolt"),
    ],
)
def test_a_table_of_boxes_takes_its_names_from_a_file(tmp_path, cells, classes):
    found = read(boxes_of_ids(tmp_path, cells, classes))
    assert found.labels == {"images/7.png": ["bolt"], "images/8.png": ["nut"]}
    assert list(found.survey.classes) == [line.split()[-1] for line in classes.split("\n")]


@pytest.mark.parametrize("cells", [[1, 2], [0, 3]])
def test_ids_that_may_count_from_0_or_from_1_stop_the_ingest(tmp_path, cells):
    with pytest.raises(DataError, match="classes.txt.*class 0 or class 1"):
        read(boxes_of_ids(tmp_path, cells, "nut\nbolt\nclip"))


@pytest.mark.parametrize(("boxed", "classes"), [("green", ("green", "blue")), ("red", ("red", "green", "blue"))])
def test_a_coco_parent_with_no_box_is_no_class(tmp_path, boxed, classes):
    document = json.loads(coco({"a.png": (SIZE, [(boxed, 1, 1, 5, 4)])}))
    for category in document["categories"]:
        category["supercategory"] = {"red": "none", "green": "red", "blue": "blue"}[category["name"]]
    assert read(lay_out(tmp_path, ["a.png"], {"a.json": json.dumps(document)})).survey.classes == classes


def test_a_difficult_object_is_marked(tmp_path):
    text = voc(SIZE, RED * 2).replace("</name>", "</name><difficult>1</difficult>", 1)
    write(tmp_path / "a.png", encoded(np.zeros(SIZE[::-1], np.uint8)))
    assert annotated(read(lay_out(tmp_path, [], {"a.xml": text})))[0]["crowd"] == [2, 0]
