"""The feed keeps boxes and masks on their pixels, and crops nothing."""

import numpy as np
import pytest
from support.annotations import extent, scene, write_scenes
from support.data import encoded, write

SEEDS = range(11)
SIZES = [(64, 64), (33, 47), (150, 97)]
ALL_TRAIN = {"split__validation": 0, "split__test": 0}


def fed(data, split="train", **arguments):
    return list(data.feed(split, **{"batch_size": 4, "image_size": 40} | arguments).as_numpy_iterator())


def drawn(image):
    return [extent(image[..., at] > 127) for at in range(3)]


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_boxes_move_with_their_pixels(mill, tmp_path, suffix, in_process):
    mill.ingest(write_scenes(tmp_path / "s", "yolo", SEEDS, suffix), **ALL_TRAIN)
    for size in SIZES:
        batches = fed(mill.open(), image_size=size)
        assert [images.shape for images, _ in batches] == [(count, *size, 3) for count in (4, 4, 3)]
        for images, labels in batches:
            assert labels["labels"].tolist() == [[0, 1, 2]] * len(images)
            np.testing.assert_allclose(labels["boxes"] * (size * 2), list(map(drawn, images)), atol=1)


def test_masks_move_with_their_pixels_and_padding_is_ignored(mill, tmp_path, in_process):
    mill.ingest(write_scenes(tmp_path / "s", "masks", SEEDS), **ALL_TRAIN)
    stored = list(mill.open().records("train"))
    for size in SIZES:
        [(images, masks)] = fed(mill.open(), image_size=size, batch_size=16, shuffle=False)
        for image, mask, record in zip(images, masks, stored, strict=True):
            scale = min(size[0] / record["height"], size[1] / record["width"])
            assert extent(mask != 255) == [0, 0, round(record["height"] * scale), round(record["width"] * scale)]
            assert set(np.unique(mask)) <= {0, 1, 2, 3, 255} and not image[mask == 255].any()
            np.testing.assert_allclose([extent(mask == at) for at in range(3)], drawn(image), atol=1)


def test_a_feed_of_boxes_pads_its_rows_and_resumes(mill, tmp_path, in_process):
    source = write_scenes(tmp_path / "s", "yolo", SEEDS)
    write(source / "labels/0.txt", "")
    write(source / "labels/1.txt", "2 0.5 0.5 1 1")
    write(source / "unlabelled/white.png", encoded(np.full((10, 20, 3), 255, np.uint8)))
    mill.ingest(source, **ALL_TRAIN)
    data = mill.open()
    [(_, labels)] = fed(data, batch_size=16)
    assert sorted(labels["labels"].tolist()) == [[-1, -1, -1], *[[0, 1, 2]] * 9, [2, -1, -1]]
    assert ((labels["boxes"] == -1).all(axis=2) == (labels["labels"] == -1)).all()

    for options in ({"window": 3}, {"drop_remainder": True}):
        whole = fed(data, epochs=2, **options)
        assert len(whole) == (4 if "drop_remainder" in options else 6)
        np.testing.assert_equal(fed(data, epochs=2, start_step=1, **options), whole[1:])
    [[white]] = fed(data, "unlabelled")
    assert extent(white[..., 0]) == [0, 0, 20, 40]


def test_a_crowd_is_no_box_of_a_batch(mill, tmp_path, in_process):
    file = write_scenes(tmp_path / "s", "coco", [0]) / "annotations/instances.json"
    file.write_text(file.read_text().replace('"category_id": 10', '"iscrowd": 1, "category_id": 10'))
    mill.ingest(tmp_path / "s", **ALL_TRAIN)
    [([image], labels)] = fed(mill.open(), image_size=max(scene(0)[0].size))
    assert labels["labels"].tolist() == [[0, 2]]
    np.testing.assert_allclose(labels["boxes"][0] * len(image), drawn(image)[::2], atol=0.001)
    assert labels["ignored_labels"].tolist() == [[1]]
    np.testing.assert_allclose(labels["ignored_boxes"][0] * len(image), drawn(image)[1:2], atol=0.001)
