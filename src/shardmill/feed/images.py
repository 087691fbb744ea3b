"""Bring images to one size. The feed and `predict` both use this, so a model sees the same pixels from either."""

from typing import NamedTuple

import tensorflow as tf

from shardmill.storage.manifest import Manifest

DEFAULT_SIDE = 224


class ImageShape(NamedTuple):
    height: int
    width: int
    depth: int


def stored_shape(manifest: Manifest) -> ImageShape | None:
    """The shape that all images share, if they do. One colour image makes all of them colour."""
    height, width, depth = (manifest.statistics[name] for name in ImageShape._fields)
    if (height.minimum, width.minimum) != (height.maximum, width.maximum):
        return None
    return ImageShape(int(height.maximum or 0), int(width.maximum or 0), int(depth.maximum or 0))


def feed_shape(manifest: Manifest, size: int | tuple[int, int] | None, depth: int | None = None) -> ImageShape:
    stored = stored_shape(manifest)
    chosen = size or (stored[:2] if stored else manifest.settings.image.size or DEFAULT_SIDE)
    height, width = chosen if isinstance(chosen, tuple | list) else (chosen, chosen)
    return ImageShape(int(height), int(width), depth or int(manifest.statistics["depth"].maximum or 3))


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
