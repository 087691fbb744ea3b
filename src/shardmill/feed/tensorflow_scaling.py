"""Decoding and scaling by TensorFlow, for the models whose card asks for it. Its pixels must never change."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from shardmill.modalities.base import ImageShape


def scaler(feature: str, shape: ImageShape) -> Callable[..., Any]:
    """A function from images' bytes and their heights and widths to a batch. `feature` is where they were stored."""
    decode = {"image": _decoded, "image_raw": _unpacked}[feature]

    def batch(files: tf.Tensor, sizes: tf.Tensor) -> tf.Tensor:
        def one(record: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
            data, size = record
            return decode(data, size[0], size[1], shape)

        return tf.map_fn(one, (files, sizes), fn_output_signature=tf.uint8, parallel_iterations=1)

    with tf.device("/CPU:0"):  # A GPU rounds otherwise.
        traced = tf.function(batch, autograph=False).get_concrete_function(
            tf.TensorSpec([None], tf.string), tf.TensorSpec([None, 2], tf.int32)
        )

    def scaled(files: list[bytes], sizes: Any) -> tf.Tensor:
        with tf.device("/CPU:0"):
            return traced(tf.constant(files), tf.constant(sizes))

    return scaled


def _decoded(data: tf.Tensor, height: tf.Tensor, width: tf.Tensor, shape: ImageShape) -> tf.Tensor:
    """A JPEG or PNG of the given size, at `shape`."""
    image = tf.io.decode_jpeg(data, channels=min(shape.depth, 3), dct_method="INTEGER_ACCURATE")
    return fitted(image, height, width, shape)


def _unpacked(data: tf.Tensor, height: tf.Tensor, width: tf.Tensor, shape: ImageShape) -> tf.Tensor:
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
