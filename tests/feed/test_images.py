import io
import struct
import warnings
import zlib

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support.data import encoded, write

from shardmill.feed.geometry import padded_sizes
from shardmill.feed.images import PhotoBatcher, RawImageBatcher
from shardmill.modalities.base import ImageShape
from shardmill.records.png import png_pixels
from shardmill.schema.settings import ImageSettings, LimitSettings
from shardmill.sources.media.pictures import prepare_picture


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


def smooth(height, width, mode="RGB"):
    corners = Image.fromarray(np.random.default_rng(0).integers(0, 256, (4, 4, 4), np.uint8))
    return corners.convert(mode).resize((width, height))


def scaled(image, stored_as, shape, scaling="cover"):
    """The batch's pixels, and the stored file."""
    raw = stored_as == "raw"
    data = image.tobytes() if raw else encoded(image, stored_as, quality=98, subsampling=0)
    table = pa.table({"image_raw" if raw else "image": [data], "height": [image.height], "width": [image.width]})
    [[found]] = (RawImageBatcher if raw else PhotoBatcher)().raw_batches(table, (), ImageShape(*shape), scaling)
    return found, data


def middle(image, height, width):
    """Top, left, bottom and right."""
    scale = min(image.height / height, image.width / width)
    rows, columns = max(1, round(height * scale)), max(1, round(width * scale))
    top, left = (image.height - rows) // 2, (image.width - columns) // 2
    return top, left, top + rows, left + columns


@given(
    st.tuples(st.integers(1, 700), st.integers(1, 700)),
    st.tuples(st.integers(1, 70), st.integers(1, 70)),
    st.sampled_from(["JPEG", "PNG", "raw"]),
    st.sampled_from(["RGB", "L"]),
    st.sampled_from([3, 4]),
)
def test_an_image_of_any_size_is_scaled_as_pillow_scales_it(stored, size, stored_as, mode, depth):
    image = smooth(*stored, mode)
    found, _ = scaled(image, stored_as, (*size, depth))
    top, left, bottom, right = middle(image, *size)
    expected = image.resize(size[::-1], Image.Resampling.BILINEAR, (left, top, right, bottom)).convert("RGBA")
    errors = np.abs(found - np.asarray(expected, int)[..., :depth])
    # A JPEG is shrunk in two steps. Where it has only a few pixels left after the first, that shows.
    assert errors.max() <= 1 if stored_as != "JPEG" else errors.mean() < (2 if min(size) > 15 else 16)


@pytest.mark.parametrize("stored_as", ["JPEG", "PNG"])
def test_colour_becomes_grey_by_its_luma(stored_as):
    image = smooth(90, 90)
    expected = np.asarray(image.convert("L").resize((60, 60), Image.Resampling.BILINEAR))
    np.testing.assert_allclose(scaled(image, stored_as, (60, 60, 1))[0][..., 0], expected, atol=2)


def test_opacity_is_scaled_as_a_channel_of_its_own():
    image = smooth(50, 50, "RGBA")
    expected = np.stack([band.resize((20, 20), Image.Resampling.BILINEAR) for band in image.split()], axis=2)
    for depth in (3, 4):
        np.testing.assert_allclose(scaled(image, "raw", (20, 20, depth))[0], expected[..., :depth], atol=1)


@pytest.mark.parametrize("side", [70, 130, 500, 1100])
def test_fine_stripes_become_grey_and_do_not_alias(side):
    stripes = Image.fromarray(np.resize(np.array([0, 255], np.uint8), (side, side)))
    assert np.abs(scaled(stripes, "JPEG", (32, 32, 1))[0][:, 1:-1] - 127.5).max() < 8


def test_a_padded_photo_lies_where_padded_sizes_says():
    found, _ = scaled(Image.new("RGB", (333, 100), "white"), "JPEG", (40, 50, 3), "pad")
    assert padded_sizes(np.array([[100, 333]]), 40, 50).tolist() == [[15, 50]]
    assert (found[:15] == 255).all() and not found[15:].any()


@pytest.mark.parametrize("mode", ["L", "P", "RGB"])
def test_a_png_is_decoded_as_pillow_does(mode):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (300, 400, 3), np.uint8)).convert(mode)
    data = encoded(noise)
    assert data.count(b"IDAT") > 1
    np.testing.assert_equal(png_pixels(data)[..., :3], np.atleast_3d(Image.open(io.BytesIO(data))))


def test_an_interlaced_png_is_decoded():
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    pixels = np.arange(81, dtype=np.uint8).reshape(9, 9)
    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
    rows = [b"\0" + row.tobytes() for top, left, down, across in passes for row in pixels[top::down, left::across]]
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 9, 9, 8, 0, 0, 0, 1))
    data = b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(b"".join(rows))) + chunk(b"IEND", b"")
    np.testing.assert_equal(png_pixels(data)[..., 0], pixels)


@pytest.mark.parametrize("stored_as", ["JPEG", "PNG", "raw"])
def test_a_model_that_asks_for_tensorflows_scaling_gets_its_very_pixels(stored_as):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (150, 211, 3), np.uint8))
    found, data = scaled(image, stored_as, (32, 32, 3), "tensorflow")
    whole = np.asarray(image) if stored_as == "raw" else tf.io.decode_jpeg(data, dct_method="INTEGER_ACCURATE")
    np.testing.assert_equal(found, tf.round(tf.image.resize(whole[:, 30:180], (32, 32), antialias=True)).numpy())
    assert (found != scaled(image, stored_as, (32, 32, 3))[0]).any()


def test_batches_of_large_photos_at_their_stored_size_are_warned_of(mill, tmp_path, in_process):
    for number in range(14):
        write(tmp_path / f"p/{number % 2}/{number}.jpg", encoded(Image.new("RGB", (4000, 3000), 16 * number), "JPEG"))
    mill.ingest(tmp_path / "p", split__validation=0, split__test=0)
    with pytest.warns(UserWarning, match=r"4,000 × 3,000 pixels. A batch of 14 takes 0.5 GB.* Set image_size") as seen:
        mill.open().batches()
    assert seen[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        mill.open().batches(image_size=224), mill.open().batches(batch_size=2)


@pytest.mark.parametrize("width", [1, 7, 8])
def test_a_narrow_jpeg_has_its_height_and_is_read_where_its_record_says_less(width):
    data = encoded(np.full((300, width, 3), 90, np.uint8), "JPEG")
    assert prepare_picture(data, ImageSettings(), LimitSettings()) == (data, 300, width, 3)
    records = [{"image": data, "height": height, "width": width} for height in (300, 300 if width == 8 else 38)]
    [images] = PhotoBatcher().raw_batches(pa.Table.from_pylist(records), (), ImageShape(16, 16, 3), "cover")
    np.testing.assert_equal(images, np.full((2, 16, 16, 3), 90))
