"""Sample data, made from seeds."""

import csv
import gzip
import io
import struct
from pathlib import Path

import numpy as np
from PIL import Image

from shardmill.storage.locations import open_folder

FASHION = Path("/usr/share/datasets/fashion-mnist")
REAL = Path(__file__).parents[3] / "shared" / "data"
"""Real datasets that are not part of the project. What needs them is skipped without them."""


def idx_bytes(array):
    return struct.pack(f">I{array.ndim}I", 0x800 + array.ndim, *array.shape) + array.astype(np.uint8).tobytes()


def write_idx(folder, images, labels, name="train", zipped=False):
    folder.mkdir(parents=True, exist_ok=True)
    for kind, array in (("images-idx3", images), ("labels-idx1", labels)):
        data = idx_bytes(array)
        (folder / f"{name}-{kind}-ubyte{'.gz' * zipped}").write_bytes(gzip.compress(data) if zipped else data)
    return folder


def read_idx(folder, name):
    images, labels = (
        gzip.decompress((folder / f"{name}-{kind}-ubyte.gz").read_bytes()) for kind in ("images-idx3", "labels-idx1")
    )
    return np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28), np.frombuffer(labels, np.uint8, offset=8)


def numbered_images(count, classes=4, side=8, start=0):
    """Sorted by class. An image's first two pixels hold its number, and its brightness follows its class."""
    labels = np.arange(count) * classes // count
    images = (
        np.random.default_rng(start).integers(0, 40, (count, side, side)) + (labels * (200 // classes))[:, None, None]
    )
    images[:, 0, 0], images[:, 0, 1] = divmod(np.arange(start, start + count), 256)
    return images.astype(np.uint8), labels


def numbers_in(images):
    images = np.asarray(images).astype(int)
    return (images[:, 0, 0, 0] * 256 + images[:, 0, 1, 0]).tolist()


def encoded(image, format="PNG", **options):
    out = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(out, format, **options)
    return out.getvalue()


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def write_table(path, **columns):
    text = io.StringIO()
    csv.writer(text).writerows([columns, *zip(*columns.values(), strict=True)])
    return write(path, text.getvalue())


def upload(folder, location):
    """Copy a folder's files to S3."""
    for file in filter(Path.is_file, folder.rglob("*")):
        open_folder(location).write(file.relative_to(folder).as_posix(), file.read_bytes())
    return location


def write_photos(folder, numbers, classes=("red", "green"), looks_like=None, size=(12, 16)):
    """Small PNGs, each different, whose colour tells their class."""
    for name in classes:
        channel = {"red": 0, "green": 1}.get(looks_like or name, 2)
        for number in numbers:
            pixels = np.random.default_rng([number, *name.encode()]).integers(0, 90, (*size, 3), dtype=np.uint8)
            pixels[..., channel] += 150
            write(folder / name / f"{number}.png", encoded(pixels))
    return folder
