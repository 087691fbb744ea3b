"""Bring images to one size. The feed and `predict` both use this, so a model sees the same pixels from either."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import tensorflow as tf

from shardmill.config.resolve import usable_cores
from shardmill.feed.tensors import DECODED_AHEAD, Arrays, Tensors, byte_strings, without_autograph
from shardmill.modalities.base import ImageShape

Decoder = Callable[[tf.Tensor, tf.Tensor, tf.Tensor, ImageShape], tf.Tensor]
"""From an image's bytes, height and width to its pixels at a shape."""


class OneByOne(Tensors):
    """Images that TensorFlow decodes or scales one by one, in parallel. `feature` holds their bytes."""

    def __init__(self, feature: str, decode: Decoder, shape: ImageShape) -> None:
        self._feature, self._decode, self._shape = feature, decode, shape
        self.specs = {"data": tf.TensorSpec([None], tf.string), "size": tf.TensorSpec([None, 2], tf.int32)}

    def arrays(self, table: pa.Table) -> Arrays:
        sizes = np.stack([table["height"].to_numpy(), table["width"].to_numpy()], axis=1)
        return {"data": byte_strings(table[self._feature]), "size": sizes.astype(np.int32)}

    def batched(self, windows: tf.data.Dataset, size: int, drop_remainder: bool) -> tf.data.Dataset:
        decode = without_autograph(lambda record, label: (self._image(record), label))
        images = windows.unbatch().map(decode, num_parallel_calls=2 * usable_cores())
        return images.batch(size, drop_remainder).prefetch(DECODED_AHEAD)

    def raw_batches(self, table: pa.Table) -> tf.data.Dataset:
        """Batches of a table's images, without labels."""
        records = tf.data.Dataset.from_tensor_slices(self.arrays(table))
        decode = without_autograph(lambda record: self._image(record))
        return records.map(decode, num_parallel_calls=tf.data.AUTOTUNE).batch(32)

    def _image(self, record: dict[str, tf.Tensor]) -> tf.Tensor:
        return self._decode(record["data"], record["size"][0], record["size"][1], self._shape)


def pixels_of(data: tf.Tensor, depth: int) -> tf.Tensor:
    """Of a JPEG or PNG. The accurate DCT gives the pixels that other decoders do."""
    return tf.io.decode_jpeg(data, channels=min(depth, 3), dct_method="INTEGER_ACCURATE")


def decoded(data: tf.Tensor, height: tf.Tensor, width: tf.Tensor, shape: ImageShape) -> tf.Tensor:
    """A JPEG or PNG of the given size, at `shape`."""
    return fitted(pixels_of(data, shape.depth), height, width, shape)


def unpacked(data: tf.Tensor, height: tf.Tensor, width: tf.Tensor, shape: ImageShape) -> tf.Tensor:
    """Raw pixels of any depth, at `shape`."""
    image = tf.reshape(tf.io.decode_raw(data, tf.uint8), [height, width, -1])
    if shape.depth == 1:
        colour = tf.cast(image[..., :3], tf.float32)
        image = tf.cast(tf.round(tf.reduce_mean(colour, axis=2, keepdims=True)), tf.uint8)
    return fitted(image, height, width, shape)


def fitted(image: tf.Tensor, height: tf.Tensor, width: tf.Tensor, shape: ImageShape) -> tf.Tensor:
    """Scale to cover, then crop the centre. Cropping first gives the same, and leaves less to scale."""
    scale = tf.minimum(height / shape.height, width / shape.width)
    rows, columns = (tf.maximum(1, tf.cast(tf.round(side * scale), tf.int32)) for side in shape[:2])
    top, left = (height - rows) // 2, (width - columns) // 2
    image = tf.ensure_shape(image[top : top + rows, left : left + columns], [None, None, None])
    image = tf.cond(
        tf.logical_and(rows == shape.height, columns == shape.width),
        lambda: image,
        lambda: tf.saturate_cast(tf.round(tf.image.resize(image, shape[:2], antialias=True)), tf.uint8),
    )
    if shape.depth > 1:  # Grey becomes colour, and colour opaque.
        image = tf.cond(tf.shape(image)[2] == 1, lambda: tf.repeat(image, 3, axis=2), lambda: image)
        image = tf.pad(image, [[0, 0], [0, 0], [0, 1]], constant_values=255)[..., : shape.depth]
    return tf.ensure_shape(image, shape)
