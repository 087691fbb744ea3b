"""`from_bytes` makes of a file the pixels that `predict` does."""

import io
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from PIL import Image, ImageOps
from support.data import encoded

from shardmill.feed.images import PhotoBatcher
from shardmill.modalities.base import ImageShape
from shardmill.schema.settings import ImageSettings, LimitSettings
from shardmill.sources.media.pictures import prepare_picture
from shardmill.training.export.orientation import jpeg_orientation, png_orientation, upright
from shardmill.training.export.photos import canvases_of


def blotches(width, height, channels=3):
    coarse = np.random.default_rng(width).integers(0, 256, (9, 11, channels), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def exif(orientation, order="<"):
    tags = Image.Exif()
    tags.endian = order
    tags[0x010F], tags[0x0112] = "a maker", orientation
    return tags.tobytes()


@pytest.mark.parametrize(("format", "read"), [("JPEG", jpeg_orientation), ("PNG", png_orientation)])
def test_every_orientation_is_turned_as_pillow_turns_it(format, read):
    picture = blotches(7, 5)
    for orientation in range(10):
        for order in "<>":
            data = encoded(picture, format, exif=exif(orientation, order))
            stored = Image.open(io.BytesIO(data))
            found = upright(tf.constant(np.asarray(stored)), read(tf.constant(data)))
            np.testing.assert_array_equal(found, ImageOps.exif_transpose(stored))
    for broken in (b"Exif\0\0", b"Exif\0\0II*\0\xff\xff\xff\xff", exif(6)[:18], b"Exif\0\0MM\0*\0\0\0\x08\xff\xff"):
        assert read(tf.constant(encoded(picture, format, exif=broken))) == 1


FILES = [
    encoded(blotches(333, 250), "JPEG"),
    encoded(blotches(401, 275), "JPEG", exif=exif(6)),
    encoded(blotches(30, 41), "JPEG", exif=exif(3), progressive=True),
    encoded(blotches(150, 90).convert("L"), "JPEG"),
    encoded(blotches(120, 77), exif=exif(8)),
    encoded(blotches(90, 100, channels=4)),
    encoded(blotches(64, 50).quantize(16), transparency=3),
    encoded(blotches(20, 20).convert("L")),
    encoded(blotches(20, 20).convert("1")),
    *(encoded(blotches(30, 20).quantize(colours)) for colours in (2, 4, 16)),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scaling", "shape", "size"),
    [
        ("cover", (20, 28, 1), 48),
        ("cover", (20, 20, 4), None),
        ("pad", (32, 64, 3), None),
        ("tensorflow", (52, 52, 3), 48),
    ],
)
def test_files_become_the_pixels_that_predict_gives_the_model(scaling, shape, size):
    shape, settings = ImageShape(*shape), ImageSettings(size=size)
    stored = pa.Table.from_pylist([prepare_picture(data, settings, LimitSettings())._asdict() for data in FILES])
    [expected] = PhotoBatcher().raw_batches(stored, (), shape, scaling)

    card = SimpleNamespace(image_shape=shape, scaling=scaling, settings=SimpleNamespace(image=settings))
    served = tf.function(lambda files: canvases_of(files, card), [tf.TensorSpec([None], tf.string)], autograph=False)
    found, sizes, _ = served(FILES)
    assert sizes.numpy().tolist() == [[row["height"], row["width"]] for row in stored.to_pylist()]
    gaps = np.abs(found.numpy() - expected.astype(int)).mean(axis=(1, 2, 3))
    for gap, data, kept in zip(gaps, FILES, stored["image"].to_pylist(), strict=True):
        encoded_again = kept != data and kept.startswith(b"\xff")  # The two JPEG encoders round differently.
        assert gap < (1.5 if encoded_again else 0.4)
    with pytest.raises(tf.errors.InvalidArgumentError, match="neither a JPEG nor a PNG"):
        served([encoded(blotches(8, 8), "GIF")])
