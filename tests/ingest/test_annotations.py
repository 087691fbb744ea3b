"""Versions of annotated images: edits, reports and exports."""

import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from support.annotations import BOX_FORMATS, CLASSES, scene, write_boxes, write_scenes
from support.data import REAL, encoded, write
from support.servers import ROOT

from shardmill.errors import ChangeError, DataError
from shardmill.sources.media import pictures
from shardmill.storage.store import Store
from shardmill.versions.diff import diff
from shardmill.versions.export import export


def by_source(mill, name="d"):
    return {record["source"]: record for record in mill.records(name)}


@pytest.mark.parametrize("format", BOX_FORMATS)
def test_an_edited_box_is_a_relabelling_and_decodes_no_image(mill, tmp_path, format, in_process, monkeypatch):
    source = write_scenes(tmp_path / "s", format, range(6))
    mill.ingest(source)
    before = by_source(mill)
    assert not mill.ingest(source)["changed"]

    monkeypatch.delattr(pictures, "prepare_picture")
    images = {f"{seed}.png": (scene(seed)[0].size, scene(seed)[2]) for seed in range(6)}
    width, height = size = images["2.png"][0]
    write_boxes(source, format, images | {"2.png": (size, [("blue", 0, 0, width, height), ("red", 5, 5, 5, 9)])})
    result = mill.ingest(source)
    assert ({k: n for k, n in result["changes"].items() if n}, result["converted"]) == ({"relabelled": 1}, 0)
    edit = {"boxes": [0, 0, 1, 1], "crowd": [0], "label": [result["classes"].index("blue")]}
    assert by_source(mill) == before | {"images/2.png": before["images/2.png"] | edit}
    assert (result["rejected"]["count"], result["rejected_annotations"]["count"]) == (0, 1)
    assert "bad_annotations" in [warning["code"] for warning in result["warnings"]]
    assert "a box with no area" in Path(result["report"]).read_text()
    store = Store(mill.store)
    assert "images/2.png" in json.dumps(diff(store.version("d@1"), store.version("d@2")))


def test_images_with_no_box_drift_once_and_in_plain_words(mill, tmp_path, in_process):
    source = write_scenes(tmp_path / "s", "yolo", range(6))
    mill.ingest(source)
    for seed in range(6, 12):
        write(source / f"images/{seed}.png", encoded(scene(seed)[0]))
    drifts = [warning["message"] for warning in mill.ingest(source)["warnings"] if warning["code"] == "drift"]
    assert drifts == ["Drift in label: records with no class went from 0% to 50%."]


def test_a_class_of_masks_is_its_value_in_every_version(mill, tmp_path, in_process, monkeypatch):
    source = write_scenes(tmp_path / "s", "masks", range(6))
    assert mill.ingest(source)["classes"] == ["0", "1", "2", "3"]
    monkeypatch.delattr(pictures, "prepare_picture")
    width, height = scene(2)[0].size
    write(source / "masks/2.png", encoded(np.full((height, width), 11, np.uint8)))
    result = mill.ingest(source)
    assert (result["classes"], result["changes"]["relabelled"]) == ([str(n) for n in range(12)], 1)
    manifest = Store(mill.store).version("d")[1]
    assert sum(counts[11] for counts in manifest.class_counts.values()) == width * height
    assert "Pixels by class" in Path(result["report"]).read_text()


def test_boxes_are_exported_for_the_object_detection_api(mill, tmp_path, in_process):
    import tensorflow as tf

    source = write_scenes(tmp_path / "s", "coco", range(5), "jpg")
    file = source / "annotations/instances.json"
    file.write_text(file.read_text().replace('"category_id": 10', '"iscrowd": 1, "category_id": 10'))
    mill.ingest(source)
    result = export(*Store(mill.store).version("d"), str(tmp_path / "out"), False, "object-detection")
    shards = [shard for split in result["splits"].values() for shard in split["shards"]]
    examples = [tf.train.Example.FromString(data.numpy()).features.feature for data in tf.data.TFRecordDataset(shards)]
    assert len(examples) == 5
    for example in examples:
        [name] = example["image/filename"].bytes_list.value
        picture, _, boxes = scene(int(Path(name.decode()).stem))
        assert example["image/encoded"].bytes_list.value == [(source / name.decode()).read_bytes()]
        assert example["image/format"].bytes_list.value == [b"jpeg"]
        edges = [example[f"image/object/bbox/{edge}"].float_list.value for edge in ("xmin", "ymin", "xmax", "ymax")]
        np.testing.assert_allclose(np.transpose(edges) * (picture.size * 2), [box[1:] for box in boxes], atol=1e-4)
        assert example["image/object/class/label"].int64_list.value == [1, 2, 3]
        assert example["image/object/class/text"].bytes_list.value == [b"red", b"green", b"blue"]
        assert example["image/object/is_crowd"].int64_list.value == [0, 1, 0]
        assert example["image/object/difficult"].int64_list.value == [0, 0, 0]
    assert (tmp_path / "out/label_map.pbtxt").read_text().startswith('item {\n  id: 1\n  name: "red"\n}\n')


READ_WITH_TFDS = """
import json, tensorflow_datasets as tfds
yolo, masks = (tfds.builder_from_directory(name) for name in ("out-yolo", "out-masks"))
boxes, mask = (list(tfds.as_numpy(builder.as_dataset("train"))) for builder in (yolo, masks))
fits = all(record["mask"].shape == (record["height"], record["width"], 1) for record in mask)
print(json.dumps([sorted({record["boxes"].shape for record in boxes}), yolo.info.features["label"].names, fits]))
"""


@pytest.mark.slow
def test_tfds_opens_boxes_and_masks(mill, tmp_path, needs, in_process):
    needs((ROOT / ".tools/tfds/tensorflow_datasets").exists(), "TFDS")
    for format in ("yolo", "masks"):
        source = write_scenes(tmp_path / format, format, range(4))
        if format == "yolo":
            write(source / "images/empty.png", encoded(scene(9)[0]))
        mill.ingest(source, name=format, split__validation=0, split__test=0)
        export(*Store(mill.store).version(format), f"out-{format}", False)
    environment = os.environ | {"PYTHONPATH": str(ROOT / ".tools/tfds")}
    printed = subprocess.check_output([sys.executable, "-c", READ_WITH_TFDS], env=environment)
    assert json.loads(printed.splitlines()[-1]) == [[[0, 4], [3, 4]], ["red", "green", "blue"], True]


@pytest.mark.slow
@pytest.mark.skipif(not (REAL / "blood-cells").exists(), reason="the blood cells are not here")
def test_the_blood_cells_give_the_same_boxes_as_voc_coco_and_yolo(mill, tmp_path, in_process):
    cells, images = REAL / "blood-cells", {}
    for file in sorted(cells.glob("Annotations/*.xml")):
        images[f"{file.stem}.jpg"] = (640, 480), []
        for found in ElementTree.parse(file).findall("object"):
            left, top, right, bottom = (int(found.findtext(f"bndbox/{e}")) for e in ("xmin", "ymin", "xmax", "ymax"))
            if left < right:
                images[f"{file.stem}.jpg"][1].append((found.findtext("name"), left - 1, top - 1, right, bottom))
    classes = mill.ingest(cells)["classes"]
    expected = sorted(mill.records(), key=lambda record: record["source"])
    assert sum(len(record["label"]) for record in expected) == 4886
    for format in ("coco", "yolo"):
        source = write_boxes(tmp_path / format, format, images, classes)
        (source / "images").symlink_to(cells / "JPEGImages")
        assert mill.ingest(source, name=format)["classes"] == classes
        for record, voc in zip(sorted(mill.records(format), key=lambda one: one["source"]), expected, strict=True):
            assert (record["label"], record["boxes"]) == (voc["label"], pytest.approx(voc["boxes"], abs=1e-6))


def annotate(folder, seeds, classes):
    write_scenes(folder, "yolo", seeds)
    write_boxes(folder, "yolo", {f"{seed}.png": (scene(seed)[0].size, scene(seed)[2]) for seed in seeds}, classes)


@pytest.mark.parametrize("other", [CLASSES[::-1], ["new", *CLASSES]], ids=["backwards", "shifted"])
def test_a_list_of_classes_may_be_reordered_only_with_the_ids_in_the_annotations(mill, tmp_path, other):
    source = tmp_path / "s"
    annotate(source, range(20), CLASSES)
    mill.ingest(source)
    write(source / "classes.txt", "\n".join(other))
    with pytest.raises(ChangeError, match="listed in another order"):
        mill.ingest(source)
    annotate(source, range(20), other)
    assert not mill.ingest(source)["changes"]["relabelled"]


@pytest.mark.parametrize("at_once", [False, True])
def test_a_second_annotators_list_must_give_the_same_ids(mill, tmp_path, at_once):
    source = tmp_path / "s"
    annotate(source / "ann", range(30), CLASSES)
    if not at_once:
        mill.ingest(source)
    annotate(source / "bob", range(30, 33), CLASSES[::-1])
    with pytest.raises(DataError, match="ann/classes.txt and bob/classes.txt .*renumber them"):
        mill.ingest(source)
    annotate(source / "bob", range(30, 33), CLASSES)
    mill.ingest(source)
    assert len(mill.records()) == 33


def test_the_list_of_another_model_is_no_rival(mill, tmp_path):
    annotate(tmp_path / "s", range(10), CLASSES)
    mill.ingest(tmp_path / "s")
    write(tmp_path / "s/pretrained/coco.names", "\n".join([*"abcdefgh", *CLASSES]))
    assert not mill.ingest(tmp_path / "s")["changed"]


def test_a_yaml_does_not_overrule_a_list_in_another_order(mill, tmp_path):
    annotate(tmp_path / "s", range(10), CLASSES)
    write(tmp_path / "s/data.yaml", f"names: {list(CLASSES[::-1])}")
    with pytest.raises(DataError, match="data.yaml and classes.txt give the class"):
        mill.ingest(tmp_path / "s")
