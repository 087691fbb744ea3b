import numpy as np
import pyarrow as pa

from shardmill.feed.decoding import Decoders
from shardmill.feed.images import _Covering
from shardmill.modalities.base import ImageShape
from shardmill.records.hashes import mixed

IMAGES = np.random.default_rng(0).integers(60, 180, (200, 40, 20, 3), dtype=np.uint8)


def changed(kinds):
    table = pa.Table.from_pylist([{"image_raw": image.tobytes(), "height": 40, "width": 20} for image in IMAGES])
    tensors = _Covering("image_raw", ImageShape(40, 20, 3), kinds)
    [batch] = Decoders().finished([tensors.begin(tensors.arrays(table), mixed(np.arange(200)))])
    return batch["image"]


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
