"""Each augmentation does what it says, on images of any shape, and labels stay on their pixels."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.annotations import extent
from support.data import encoded, numbered_images, write, write_idx

from shardmill.errors import ConfigError
from shardmill.feed.decoding import Decoders
from shardmill.feed.images import CoveringImages, PaddedPhotos
from shardmill.feed.tensors import LABEL
from shardmill.modalities.base import ImageShape
from shardmill.records.hashes import mixed
from shardmill.targets.boxes import Boxes
from shardmill.targets.masks import Masks

IMAGES = np.random.default_rng(0).integers(60, 180, (200, 40, 20, 3), dtype=np.uint8)


KINDS = ["crop", "flip", "colour", "resized_crop"]
WHOLE = {"split__validation": 0, "split__test": 0}


def batch_of(tensors, records, seed=0):
    arrays, keys = tensors.arrays(pa.Table.from_pylist(records)), mixed(np.arange(len(records)), seed)
    [batch] = Decoders().finished([tensors.begin(arrays, keys)])
    return batch


def changed(kinds, images=IMAGES, shape=None):
    records = [{"image_raw": image.tobytes(), "height": image.shape[0], "width": image.shape[1]} for image in images]
    return batch_of(CoveringImages("image_raw", ImageShape(*shape or images[0].shape), kinds), records)["image"]


def test_flip_mirrors_about_half_of_the_images_left_to_right_and_leaves_the_rest():
    found = changed(["flip"])
    mirrored, kept = ((found == images).all(axis=(1, 2, 3)) for images in (IMAGES[:, :, ::-1], IMAGES))
    assert (mirrored ^ kept).all()
    assert 70 < mirrored.sum() < 130


def test_crop_shifts_each_image_by_up_to_a_twentieth_of_each_side_and_repeats_the_edge():
    padded, found = np.pad(IMAGES, [(0, 0), (2, 2), (1, 1), (0, 0)], "edge"), changed(["crop"])
    shifts = [padded[:, top : top + 40, left : left + 20] for top in range(5) for left in range(3)]
    fits = np.array([(found == shifted).all(axis=(1, 2, 3)) for shifted in shifts])
    assert (fits.sum(axis=0) == 1).all()  # Every image is one of the shifts,
    assert fits.any(axis=1).all()  # and every shift occurs.


def test_colour_changes_brightness_contrast_and_saturation_by_up_to_a_fifth_each():
    def measures(images):
        grey = images.mean(axis=3, keepdims=True)
        brightness = images.mean(axis=(1, 2, 3))
        spread = grey.std(axis=(1, 2, 3))
        return np.array([brightness, spread / brightness, (images - grey).std(axis=(1, 2, 3)) / spread])

    factors = measures(changed(["colour"])) / measures(IMAGES)
    np.testing.assert_allclose(factors.min(axis=1), 0.8, atol=0.02)
    np.testing.assert_allclose(factors.max(axis=1), 1.2, atol=0.02)


def test_colour_leaves_opacity_and_grey_images_get_it_too():
    opacity = IMAGES[..., :1]
    found = changed(["colour"], np.concatenate([IMAGES, opacity], axis=3))
    np.testing.assert_equal(found, np.concatenate([changed(["colour"]), opacity], axis=3))
    assert np.ptp(changed(["colour"], opacity).mean(axis=(1, 2, 3)) / opacity.mean(axis=(1, 2, 3))) > 0.35


def test_a_resized_crop_takes_a_third_or_more_of_an_image_from_anywhere_and_stretches_it_by_a_third_at_most():
    rows, columns = np.mgrid[:240, :240]
    ramp = np.stack([rows, columns, rows], axis=2).astype(np.uint8)
    found = changed(["resized_crop"], [ramp] * 200, (48, 48, 3))[..., :2].astype(float)
    first, last = found[:, 2, 2], found[:, -3, -3]
    sides = (last - first) * 48 / 43
    areas, stretches = sides.prod(axis=1) / 240**2, sides[:, 0] / sides[:, 1]
    assert 0.34 < areas.min() < 0.4 and 0.9 < areas.max() < 1.02
    assert 0.74 < stretches.min() < 0.8 and 1.27 < stretches.max() < 1.35
    assert (np.ptp((first + last) / 2, axis=0) > 60).all()


@st.composite
def scenes(draw):
    """A grey picture with a red and a green rectangle, side by side, which may touch its edges."""
    height, width = draw(st.integers(24, 200)), draw(st.integers(24, 200))
    pixels, mask, boxes = np.full((height, width, 3), 60, np.uint8), np.full((height, width), 2, np.uint8), []
    for at, (low, high) in enumerate([(0, width // 2), (width // 2, width)]):
        top, left = draw(st.integers(0, height - height // 3)), draw(st.integers(low, high - width // 3))
        bottom, right = draw(st.integers(top + height // 3, height)), draw(st.integers(left + width // 3, high))
        pixels[top:bottom, left:right, at], mask[top:bottom, left:right] = 220, at
        boxes += [top / height, left / width, bottom / height, right / width]
    image = encoded(pixels, "JPEG", quality=100, subsampling=0) if draw(st.booleans()) else encoded(pixels)
    labels = {"boxes": boxes, "label": [0, 1], "crowd": [0, 0], "mask": encoded(mask)}
    return {"image": image, "height": height, "width": width} | labels


def placed(records, canvas, kinds, seed):
    """A batch with their boxes, and one with their masks."""
    boxes, masks = (
        batch_of(PaddedPhotos("image", ImageShape(*canvas, 3), kinds, target), records, seed)
        for target in (Boxes(["red", "green"]), Masks(["red", "green", "grey"]))
    )
    return boxes, masks


def painted(image, channel):
    """Where a rectangle is: its channel is more than halfway from the grey's to its own, whatever the colours."""
    above = image[..., channel].astype(int) - image[..., 2]
    return above > max(above.max() / 2, 20)


CANVASES = st.tuples(st.integers(64, 128), st.integers(64, 128))
SCENES = st.lists(scenes().filter(lambda scene: 0.3 < scene["height"] / scene["width"] < 3.3), min_size=1, max_size=4)


@pytest.mark.parametrize(
    "kinds", [[], *(pytest.param([kind], marks=pytest.mark.slow) for kind in KINDS), KINDS], ids="+".join
)
@given(SCENES, CANVASES, st.integers(0, 1000))
def test_boxes_and_masks_stay_on_their_pixels(kinds, records, canvas, seed):
    boxes, masks = placed(records, canvas, kinds, seed)
    for image, corners, labels in zip(boxes["image"], boxes[LABEL + "boxes"], boxes[LABEL + "labels"], strict=True):
        assert "crop" in kinds or labels.tolist() == [0, 1]
        for box, label in zip(corners[labels >= 0] * (canvas * 2), labels[labels >= 0], strict=True):
            if (box[2:] - box[:2]).min() > 3:  # A sliver is too blurred to be measured.
                np.testing.assert_allclose(box, extent(painted(image, label)), atol=1.01)
    for image, mask in zip(masks["image"], masks[LABEL + "mask"], strict=True):
        np.testing.assert_equal(mask == 255, ~image.any(axis=2))
        assert "crop" in kinds or {0, 1} <= set(np.unique(mask))
        for label in (0, 1):
            if (mask == label).any(axis=0).sum() > 3 and (mask == label).any(axis=1).sum() > 3:
                np.testing.assert_allclose(extent(mask == label), extent(painted(image, label)), atol=1)


@given(scenes(), CANVASES, st.integers(0, 1000))
def test_a_resized_crop_cuts_off_no_part_of_a_label(record, canvas, seed):
    boxes, masks = placed([record] * 8, canvas, ["resized_crop", "flip"], seed)
    stored, found = np.reshape(record["boxes"], (2, 4)), boxes[LABEL + "boxes"]
    zooms = (found[..., 2:] - found[..., :2]) / (stored[:, 2:] - stored[:, :2])
    np.testing.assert_allclose(zooms[:, 0], zooms[:, 1], rtol=1e-3)  # Clipping either would change its zoom alone.
    for mask in masks[LABEL + "mask"]:
        top, left, bottom, right = extent(mask != 255)
        share = (mask[top:bottom, left:right] == 0).mean()
        assert share == pytest.approx(
            np.prod(stored[0, 2:] - stored[0, :2]), abs=1 / (bottom - top) + 1 / (right - left)
        )


def test_a_resized_crop_zooms_in_and_out_around_a_small_box():
    record = {"image": encoded(IMAGES[0, :20]), "height": 20, "width": 20, "label": [0], "crowd": [0]}
    tensors = PaddedPhotos("image", ImageShape(100, 100, 3), ["resized_crop"], Boxes(["a"]))
    boxes = batch_of(tensors, [record | {"boxes": [0.0, 0.8, 0.2, 1.0]}] * 200)[LABEL + "boxes"][:, 0]
    zooms = np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(axis=1)) / 0.2
    assert 0.65 < zooms.min() < 0.7 and 1.45 < zooms.max() < 1.51


def test_a_box_that_is_shifted_over_the_edge_is_clipped_until_a_quarter_is_left_and_then_dropped():
    record = {"image": encoded(np.zeros((200, 200, 3), np.uint8)), "height": 200, "width": 200}
    record |= {"boxes": [0.4, 0.0, 0.6, 0.045], "label": [0], "crowd": [0]}  # Nine pixels wide, shifted by up to ten.
    batch = batch_of(PaddedPhotos("image", ImageShape(200, 200, 3), ["crop"], Boxes(["a"])), [record] * 200)
    boxes, kept = batch[LABEL + "boxes"][:, 0], batch[LABEL + "labels"][:, 0] == 0
    assert set(np.rint((boxes[kept, 3] - boxes[kept, 1]) * 200)) == set(range(3, 10))
    assert (boxes[~kept] == -1).all() and 20 < (~kept).sum() < 60


@pytest.mark.parametrize("kinds", [KINDS, KINDS[:3]])
def test_it_follows_the_seed_the_epoch_and_the_record_alone(mill, tmp_path, in_process, kinds):
    images, _ = numbered_images(60, side=16)
    mill.ingest(write_idx(tmp_path / "i", images, np.arange(60) % 2), **WHOLE)

    def epochs(**arguments):
        batches = mill.open().batches(augment=kinds, columns=["image_raw"], epochs=2, **arguments)
        pairs = [pair for inputs, _ in batches for pair in zip(inputs["image_raw"], inputs["image"], strict=True)]
        return [{stored: image.tobytes() for stored, image in epoch} for epoch in (pairs[:60], pairs[60:])]

    first, second = epochs()
    assert [first, second] == epochs(batch_size=7, window=9, shuffle=False) == epochs(partitions=4)
    for other in (second, epochs(seed=1)[0]):
        assert sum(first[stored] == other[stored] for stored in first) < 3


def test_a_wrong_name_or_what_is_no_image_is_refused(mill, tmp_path, in_process):
    mill.ingest(write(tmp_path / "t.csv", "x,label\n1,p\n2,q\n"), **WHOLE)
    with pytest.raises(ConfigError, match="takes crop, flip, colour, resized_crop, and not 'color'"):
        mill.open().batches(augment=["color"])
    with pytest.raises(ConfigError, match="augment is for images"):
        mill.open().batches(augment="flip")
