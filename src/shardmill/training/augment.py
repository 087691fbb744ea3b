"""Random changes to a batch of uint8 images. They follow from the seed and the step, so a resumed run repeats them."""

from collections.abc import Collection

import tensorflow as tf

_SHIFT = 1 / 20  # Of the side, each way.
_COLOUR = 0.2


def augmented(images: tf.Tensor, kinds: Collection[str], seed: int, step: tf.Tensor) -> tf.Tensor:
    """The images, each changed in its own way. `kinds` are the names that `train.augment` takes."""
    count, (_, height, width, _) = tf.shape(images)[0], images.shape
    key = tf.stack([tf.constant(seed, tf.int64), tf.cast(step, tf.int64)])
    draws = tf.random.stateless_uniform([6, count, 1], key, -1, 1)

    def places(side: int, draw: tf.Tensor) -> tf.Tensor:
        """Where each row or column is taken from. A crop that reaches past the edge repeats the edge."""
        reach = max(1, round(side * _SHIFT)) + 0.499 if "crop" in kinds and side >= 12 else 0
        return tf.clip_by_value(tf.range(side) + tf.cast(tf.round(draw * reach), tf.int32), 0, side - 1)

    shape = images.shape
    if "crop" in kinds or "flip" in kinds:
        columns = places(width, draws[1])
        columns = tf.where(draws[2] > 0, columns[:, ::-1], columns) if "flip" in kinds else columns
        images = tf.gather(
            tf.gather(images, places(height, draws[0]), axis=1, batch_dims=1), columns, axis=2, batch_dims=1
        )
    if "colour" in kinds:
        brightness, contrast, saturation = (1 + _COLOUR * draws[at][..., None, None] for at in (3, 4, 5))
        pixels = tf.cast(images, tf.float32)
        grey = tf.reduce_mean(pixels, axis=3, keepdims=True)
        mean = tf.reduce_mean(grey, axis=(1, 2), keepdims=True)
        pixels = ((grey + (pixels - grey) * saturation - mean) * contrast + mean) * brightness
        images = tf.saturate_cast(tf.round(pixels), tf.uint8)
    return tf.ensure_shape(images, shape)
