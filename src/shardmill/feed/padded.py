"""Batches of photos that are scaled to fit and padded, with their boxes or masks. Nothing is cropped.

    +--------+---+
    | photo  | 0 |      A photo keeps its proportions, and lies at the top left.
    +--------+---+

Scaling is done in NumPy and Pillow on threads, a batch on each.
"""

import io
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import simplejpeg
import tensorflow as tf
from PIL import Image

from shardmill.config.resolve import usable_cores
from shardmill.feed.tensors import Arrays, Labelled, Tensors, without_autograph
from shardmill.feed.threads import in_order
from shardmill.modalities.base import ImageShape
from shardmill.targets.spatial import Placement, SpatialTarget


class PaddedPhotos(Tensors):
    """Photos with the labels of a spatial target, or with none. Labels go with the inputs, as both move together."""

    def __init__(self, shape: ImageShape, target: SpatialTarget | None) -> None:
        self._shape, self._target = shape, target
        self._labels = target.label_arrays(shape.height, shape.width) if target else {}
        self.specs = {name: tf.TensorSpec([None, *array.shape], array.dtype) for name, array in self._labels.items()}
        self.specs["image"] = tf.TensorSpec([None, *shape], tf.uint8)

    def arrays(self, table: pa.Table) -> Arrays:
        return {"records": table}

    def handed_on(self, windows: Iterator[Labelled], batch_size: int) -> Iterator[Labelled]:
        batches = _batches((arrays["records"] for arrays, _ in windows), batch_size)
        with closing(in_order((partial(self._batch, records) for records in batches), usable_cores())) as done:
            yield from done

    def batched(self, windows: tf.data.Dataset, size: int, drop_remainder: bool) -> tf.data.Dataset:
        """They are batches already. The feed takes only as many as an epoch has steps, which drops a remainder."""

        def full(tensor: tf.Tensor) -> tf.Tensor:
            return tf.ensure_shape(tensor, [size, *tensor.shape[1:]])

        if drop_remainder:
            windows = windows.map(without_autograph(lambda *batch: tf.nest.map_structure(full, batch)))
        return self._as_inputs(windows)

    def inputs(self, arrays: dict[str, tf.Tensor]) -> Any:
        labels = {name: arrays[name] for name in self._labels}
        if not labels:
            return arrays["image"]
        return arrays["image"], labels if len(labels) > 1 else next(iter(labels.values()))

    def _batch(self, records: pa.Table) -> Labelled:
        height, width, depth = self._shape
        stored = np.stack([records["height"].to_numpy(), records["width"].to_numpy()], axis=1)
        scales = ((height, width) / stored).min(axis=1, keepdims=True)
        sizes = np.rint(stored * scales).clip(1, (height, width)).astype(np.int64)
        images = np.zeros((len(records), height, width, depth), np.uint8)
        for canvas, data, (rows, columns) in zip(images, records["image"].to_pylist(), sizes.tolist(), strict=True):
            canvas[:rows, :columns] = _scaled(data, rows, columns, depth)
        labels = self._target.placed_labels(records, Placement(height, width, sizes)) if self._target else {}
        return labels | {"image": images}, np.zeros(len(records), np.int64)


def _batches(windows: Iterator[pa.Table], size: int) -> Iterator[pa.Table]:
    rest: list[pa.Table] = []
    for window in windows:
        records = pa.concat_tables([*rest, window])
        whole = len(records) - len(records) % size
        yield from (records.slice(at, size) for at in range(0, whole, size))
        rest = [records.slice(whole)] if whole < len(records) else []
    yield from rest


def _scaled(data: bytes, rows: int, columns: int, depth: int) -> np.ndarray:
    """A JPEG or PNG at a size."""
    if not data.startswith(b"\xff\xd8"):
        image = Image.open(io.BytesIO(data), formats=["PNG"]).convert("RGB" if depth == 3 else "L")
        return np.atleast_3d(np.asarray(image.resize((columns, rows), Image.Resampling.BILINEAR)))
    height, width, *_ = simplejpeg.decode_jpeg_header(data, strict=False)
    factor = next(factor for factor in (8, 4, 2, 1) if factor == 1 or min(height / rows, width / columns) >= factor)
    least = {"min_height": -(-height // factor), "min_width": -(-width // factor), "min_factor": factor}
    pixels = simplejpeg.decode_jpeg(data, "RGB" if depth == 3 else "GRAY", strict=False, **least)
    if pixels.shape[:2] == (height, width):
        factor = 1
    # libjpeg rounds a shrunk size up. Scaling only the part that is image keeps the pixels under their labels.
    area = (0, 0, min(width / factor, pixels.shape[1]), min(height / factor, pixels.shape[0]))
    image = Image.fromarray(pixels if depth == 3 else pixels[..., 0])
    return np.atleast_3d(np.asarray(image.resize((columns, rows), Image.Resampling.BILINEAR, area)))
