import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from PIL import Image
from support.data import encoded, write

from shardmill.feed.images import PhotoBatcher
from shardmill.modalities.base import ImageShape


@pytest.fixture
def photos(mill, tmp_path):
    """Wide and tall, JPEG and PNG, colour and grey."""

    def make(side, modes):
        rng = np.random.default_rng(0)
        for number in range(150):
            size = [(150, 100), (100, 131), (100, 100)][number % 3]
            image = Image.fromarray(rng.integers(0, 256, (9, 9, 3), np.uint8)).resize(size)
            data = encoded(image.convert(modes[number // 2 % len(modes)]), ["JPEG", "PNG"][number % 2])
            write(tmp_path / f"p/{number % 5}/{number}.jpg", data)
        mill.ingest(tmp_path / "p", image__size=side, split__validation=0, split__test=0)
        return mill.open()

    return make


@pytest.mark.parametrize(("side", "modes"), [(96, ["RGB", "L"]), (96, ["L"]), (20, ["RGB", "L"])])
def test_shrunk_photos_are_the_centre_of_what_tensorflow_decodes_and_what_predict_sees(photos, side, modes):
    data = photos(side, modes)
    shape = ImageShape(side, side, 3 if "RGB" in modes else 1)
    records = list(data.records("train"))
    for (image, label), record in zip(data.feed("train", 7, shuffle=False).unbatch(), records, strict=True):
        whole = tf.io.decode_jpeg(record["image"], channels=shape.depth, dct_method="INTEGER_ACCURATE")
        np.testing.assert_equal(image.numpy(), tf.image.resize_with_crop_or_pad(whole, side, side).numpy())
        assert label == record["label"]
    for scaling in ("cover", "tensorflow"):
        [[last]] = PhotoBatcher().raw_batches(pa.Table.from_pylist([record]), (), shape, scaling)
        np.testing.assert_equal(last, image.numpy())
