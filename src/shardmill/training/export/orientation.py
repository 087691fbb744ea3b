"""Read a JPEG's or a PNG's EXIF orientation in TensorFlow's own operations, whose decoders ignore it.

    JPEG   FF D8 | FF xx length ... | FF E1 length "Exif" 0 0 TIFF | ... | FF DA, the pixels
    PNG    8 bytes | length type ... CRC | length "eXIf" TIFF CRC | ...
    TIFF   "II" or "MM", the byte order | 42 | offset -> count | tag type count value | tag type count value | ...

As at ingest, EXIF that is broken says that the image is upright.
"""

import numpy as np
import tensorflow as tf

_ORIENTATION, _ENTRY_BYTES = 0x0112, 12
_FIRST_PIXELS = 0xDA


def jpeg_orientation(data: tf.Tensor) -> tf.Tensor:
    """A JPEG's EXIF orientation, from 1 to 8."""

    def is_exif(at: tf.Tensor) -> tf.Tensor:
        return (_number(data, at, 2) == 0xFFE1) & (_part(data, at + 4, 6) == b"Exif\0\0")

    def goes_on(at: tf.Tensor) -> tf.Tensor:
        return (_number(data, at, 1) == 0xFF) & (_number(data, at + 1, 1) != _FIRST_PIXELS) & ~is_exif(at)

    def following(at: tf.Tensor) -> list[tf.Tensor]:
        is_padding = _number(data, at + 1, 1) == 0xFF
        return [tf.where(is_padding, at + 1, at + 2 + _number(data, at + 2, 2))]

    [at] = tf.while_loop(goes_on, following, [tf.constant(2, tf.int64)])
    return _in_tiff(tf.where(is_exif(at), _part(data, at + 10, _number(data, at + 2, 2)), b""))


def png_orientation(data: tf.Tensor) -> tf.Tensor:
    """A PNG's EXIF orientation, from 1 to 8."""

    def goes_on(at: tf.Tensor) -> tf.Tensor:
        kind = _part(data, at + 4, 4)
        return (kind != b"eXIf") & (kind != b"")

    [at] = tf.while_loop(goes_on, lambda at: [at + 12 + _number(data, at, 4)], [tf.constant(8, tf.int64)])
    return _in_tiff(_part(data, at + 8, _number(data, at, 4)))


def upright(pixels: tf.Tensor, orientation: tf.Tensor) -> tf.Tensor:
    """The pixels as a viewer shows them."""
    pixels = tf.cond(orientation > 4, lambda: tf.transpose(pixels, [1, 0, 2]), lambda: pixels)
    mirrored = tf.gather([[False, False], [False, True], [True, True], [True, False]], (orientation - 1) % 4)
    return tf.reverse(pixels, tf.where(mirrored)[:, 0])


def _in_tiff(tiff: tf.Tensor) -> tf.Tensor:
    little = _part(tiff, 0, 2) == b"II"
    directory = _number(tiff, 4, 4, little)
    entries = directory + 2 + _ENTRY_BYTES * tf.range(_number(tiff, directory, 2, little))
    is_long = _number(tiff, entries + 2, 2, little) == 4
    values = tf.where(is_long, _number(tiff, entries + 8, 4, little), _number(tiff, entries + 8, 2, little))
    usable = (_number(tiff, entries, 2, little) == _ORIENTATION) & (values <= 8)
    return tf.cast(tf.maximum(tf.reduce_max(tf.where(usable, values, 0)), 1), tf.int32)


def _part(data: tf.Tensor, start: tf.Tensor | int, size: tf.Tensor | int) -> tf.Tensor:
    """The bytes from each `start`, as far as there are any."""
    start = tf.minimum(tf.cast(start, tf.int64), tf.cast(tf.strings.length(data), tf.int64))
    return tf.strings.substr(data, start, tf.zeros_like(start) + size)


def _number(data: tf.Tensor, start: tf.Tensor | int, size: int, little: tf.Tensor | bool = False) -> tf.Tensor:
    """The unsigned integer at each `start`. Bytes beyond the end count as 0."""
    padded = _part(_part(data, start, size) + b"\0" * size, tf.zeros_like(start), size)
    weights = np.array([256**place for place in range(size)], np.int64)  # TensorFlow logs errors about its own [::-1].
    digits = tf.cast(tf.reshape(tf.io.decode_raw(padded, tf.uint8), [-1, size]), tf.int64)
    return tf.reshape(tf.reduce_sum(digits * tf.where(little, weights, weights[::-1]), axis=1), tf.shape(start))
