import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
import simplejpeg
import tensorflow as tf
from PIL import Image
from support.data import encoded

from shardmill.schema.settings import ImageSettings, LimitSettings
from shardmill.sources.media.pictures import BadItem, is_picture, prepare_picture

RGB = np.array([[[200, 30, 30], [30, 200, 30], [30, 30, 200]], [[9, 9, 9], [120, 120, 120], [240, 240, 20]]], np.uint8)
RGB = RGB.repeat(16, 0).repeat(16, 1)
GREY, LEFT = RGB[..., 0].copy(), (np.arange(48) < 16)[None].repeat(32, 0)
ALPHA = np.where(LEFT, 0, 255).astype(np.uint8)
PALETTE = Image.fromarray(RGB).quantize(6)
JPEG = encoded(RGB, "JPEG", quality=95, subsampling=0)


def white(image, where):
    return np.where(where if image.ndim == 2 else where[..., None], 255, image)


def turned(orientation, format="JPEG"):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encoded(RGB, format, exif=exif, **({"quality": 95, "subsampling": 0} if format == "JPEG" else {}))


def keyed_png(rows, width, bits, colour, key):
    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, 1, bits, colour, 0, 0, 0)) + chunk(b"tRNS", key)
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(b"\0" + rows)) + chunk(b"IEND", b"")


RED = (RGB[0, 0] == RGB).all(axis=2)
CASES = {
    "orientation 6": (turned(6), np.rot90(RGB, -1), 6),
    "orientation 8": (turned(8), np.rot90(RGB), 6),
    "orientation 2, PNG": (turned(2, "PNG"), RGB[:, ::-1], 0),
    "orientation 6, TIFF": (turned(6, "TIFF"), np.rot90(RGB, -1), 0),
    "orientation 0": (turned(0), RGB, 6),
    "broken EXIF": (encoded(RGB, "JPEG", quality=95, subsampling=0, exif=b"Exif\0\0MM\0*\xff\xff\xff\xff"), RGB, 6),
    "16-bit grey": (encoded(GREY.astype(np.uint16) * 257), GREY, 0),
    "float TIFF": (encoded(GREY.astype(np.float32) / 255, "TIFF"), GREY, 0),
    "palette BMP": (encoded(PALETTE, "BMP"), RGB, 0),
    "transparent GIF": (encoded(PALETTE, "GIF", transparency=PALETTE.getpixel((0, 0))), white(RGB, RED), 0),
    "transparent palette": (encoded(PALETTE, transparency=PALETTE.getpixel((0, 0))), white(RGB, RED), 0),
    "RGBA": (encoded(np.dstack([RGB, ALPHA])), white(RGB, LEFT), 0),
    "LA": (encoded(np.dstack([GREY, ALPHA])), white(GREY, LEFT), 0),
    "8-bit key": (encoded(RGB, transparency=(200, 30, 30)), white(RGB, RED), 0),
    "4-bit key": (keyed_png(b"\x12", 2, 4, 0, b"\0\1"), np.array([[255, 34]]), 0),
    "16-bit key": (
        keyed_png(b"\x10\1" * 3 + b"\x10\2" * 3, 2, 16, 2, b"\x10\1" * 3),
        np.array([[[255] * 3, [16] * 3]]),
        0,
    ),
    "CMYK": (encoded(Image.fromarray(RGB).convert("CMYK"), "JPEG", quality=98), RGB, 8),
    "YCCK": (simplejpeg.encode_jpeg(np.dstack([RGB, np.full_like(GREY, 255)]), 98, "CMYK"), RGB, 8),
    "WebP with alpha": (encoded(np.dstack([RGB, ALPHA]), "WEBP", lossless=True), white(RGB, LEFT), 0),
    "AVIF": (encoded(RGB, "AVIF", quality=100, subsampling="4:4:4"), RGB, 6),
    "1-bit BMP": (encoded(LEFT, "BMP"), LEFT * 255, 0),
    "PNG without IEND": (encoded(RGB)[:-12], RGB, 0),
    "stray bytes in a JPEG": (JPEG[:20] + b"\1\2\3" + JPEG[20:], RGB, 6),
}


def prepared(data, **settings):
    return prepare_picture(data, ImageSettings(**settings), LimitSettings(megapixels=1))


@pytest.mark.parametrize("case", CASES)
def test_tensorflow_decodes_what_a_viewer_shows(case, capfd):
    data, expected, tolerance = CASES[case]
    picture = prepared(data)
    pixels = tf.io.decode_jpeg(picture.image, dct_method="INTEGER_ACCURATE").numpy().astype(int)
    assert pixels.shape == picture[1:] == np.atleast_3d(expected).shape
    assert np.abs(pixels - np.atleast_3d(expected)).max() <= tolerance
    assert "Corrupt JPEG" not in capfd.readouterr().err


def test_sound_files_keep_their_bytes_and_shrinking_antialiases():
    assert prepared(JPEG, size=99).image == JPEG
    assert prepared(encoded(RGB)).image == encoded(RGB)
    small = prepared(encoded((np.indices((64, 96)).sum(0) % 2 * 255).astype(np.uint8)), size=16)
    assert (small.image[:4], *small[1:]) == (b"\x89PNG", 16, 24, 1)
    assert np.abs(np.asarray(Image.open(io.BytesIO(small.image))) - 127.5).max() < 5


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (JPEG[:-40], "truncated JPEG"),
        (b"<!DOCTYPE html>", "HTML"),
        (b"", "empty"),
        (encoded(Image.new("1", (2000, 2000))), "megapixels"),
    ],
    ids=["cut", "html", "empty", "huge"],
)
def test_a_bad_image_has_a_reason(data, reason):
    with pytest.raises(BadItem, match=reason):
        prepared(data)


@pytest.mark.parametrize(("orientation", "upright"), [(1, RGB), (6, np.rot90(RGB, -1)), (3, np.rot90(RGB, 2))])
def test_a_heic_photo_becomes_an_upright_jpeg(orientation, upright):
    pillow_heif.register_heif_opener()
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(RGB, "HEIF", exif=exif.tobytes(), quality=100, chroma=444)
    assert is_picture(data)
    picture = prepare_picture(data, ImageSettings(), LimitSettings())
    assert picture.image.startswith(b"\xff\xd8")
    assert np.abs(tf.io.decode_jpeg(picture.image).numpy().astype(int) - upright).mean() < 4
    with pytest.raises(BadItem):
        prepare_picture(data[:-60], ImageSettings(), LimitSettings())


@pytest.mark.parametrize("depth", [1, 3])
@pytest.mark.parametrize("shape", [(90, 70), (33, 400), (64, 33)])
def test_shrinking_differs_from_pillows_bicubic_only_in_rounding(shape, depth):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (*shape, depth), np.uint8).squeeze())
    simd = Image.open(io.BytesIO(prepared(encoded(noise), size=32).image))
    pillow = noise.resize(simd.size, Image.Resampling.BICUBIC)
    assert min(simd.size) == 32
    gaps = np.abs(np.asarray(simd, int) - np.asarray(pillow))
    assert gaps.max() == 1
    assert gaps.mean() < 0.05
