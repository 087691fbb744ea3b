"""From JPEG and PNG files to a model's batch, in TensorFlow's own operations, for the signature `from_bytes`.

It takes each step that `predict` does, since a model's answer can turn on any of them:

    as ingest (sources/pictures.py)    shrink to image.size, turn upright, lay on white; a JPEG is encoded again
    as the feed (feed/images.py)       decode at 1/2, 1/4 or 1/8 if that will do; scale to cover or to fit the canvas
"""

from functools import partial

import tensorflow as tf

from shardmill.feed.tensorflow_scaling import fitted
from shardmill.modalities.base import ImageShape
from shardmill.models.card import Card
from shardmill.training.export.orientation import jpeg_orientation, png_orientation, upright

_LUMA = (0.299, 0.587, 0.114)
_TURNED_QUALITY = 95
_PNG_BIT_DEPTH = 24  # The place of that byte in the file.


def canvases_of(files: tf.Tensor, card: Card) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The batch; and the height and width of each photo as stored, and of the part of its canvas that it covers."""
    pair = tf.TensorSpec([2], tf.int32)
    signature = (tf.TensorSpec(card.image_shape, tf.uint8), pair, pair)
    canvases, sizes, covered = tf.map_fn(_Photos(card).canvas, files, fn_output_signature=signature)
    return canvases, sizes, covered


class _Photos:
    """One model's way from a file to a canvas."""

    def __init__(self, card: Card) -> None:
        assert card.image_shape
        self._shape: ImageShape = card.image_shape
        self._scaling, self._quality = card.scaling, card.settings.image.quality
        self._side = None if card.scaling == "pad" else card.settings.image.size
        self._channels = min(self._shape.depth, 3)

    def canvas(self, data: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        is_jpeg, is_png = (tf.strings.substr(data, 0, len(magic)) == magic for magic in (b"\xff\xd8\xff", b"\x89PNG"))
        with tf.control_dependencies([tf.Assert(is_jpeg | is_png, ["An image is neither a JPEG nor a PNG file."])]):
            pixels, size, halvings = tf.cond(is_jpeg, lambda: self._jpeg(data), lambda: self._png(data))
        area, covered = self._placement(size)
        if self._scaling == "tensorflow":
            return fitted(pixels, size[0], size[1], self._shape), size, covered
        pixels = tf.image.pad_to_bounding_box(_painted(pixels, area, halvings, covered), 0, 0, *self._shape[:2])
        opaque = tf.pad(pixels, [[0, 0], [0, 0], [0, self._shape.depth - self._channels]], constant_values=255)
        return tf.ensure_shape(opaque, self._shape), size, covered

    def _jpeg(self, data: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """A JPEG's pixels, its height and width, and how often those were halved in decoding."""
        size, orientation = tf.io.extract_jpeg_shape(data)[:2], jpeg_orientation(data)
        shrunk = self._shrunk(size)
        shrinks = tf.reduce_any(shrunk != size)

        def encoded_again(quality: int, chroma_downsampling: bool) -> tf.Tensor:
            halvings = tf.reduce_sum(tf.cast(size[1] // [2, 4, 8] > shrunk[1], tf.int32))
            pixels = upright(_bicubic(self._decoded(data, halvings), shrunk), orientation)
            return tf.io.encode_jpeg(pixels, quality=quality, chroma_downsampling=chroma_downsampling)

        stored = tf.switch_case(
            tf.where(shrinks, 2, tf.cast(orientation > 1, tf.int32)),
            [
                lambda: data,
                lambda: encoded_again(max(self._quality, _TURNED_QUALITY), chroma_downsampling=False),
                lambda: encoded_again(self._quality, chroma_downsampling=True),
            ],
        )
        stored_size = tf.io.extract_jpeg_shape(stored)[:2]
        halvings = tf.constant(0)
        if self._scaling != "tensorflow":
            area, covered = self._placement(stored_size)
            halvings = tf.reduce_min(tf.reduce_sum(tf.cast(area[1] >= covered * [[2], [4], [8]], tf.int32), axis=0))
        return self._decoded(stored, halvings), stored_size, halvings

    def _decoded(self, jpeg: tf.Tensor, halvings: tf.Tensor) -> tf.Tensor:
        decode = partial(tf.io.decode_jpeg, jpeg, self._channels, dct_method="INTEGER_ACCURATE")
        return tf.switch_case(halvings, [partial(decode, ratio=ratio) for ratio in (1, 2, 4, 8)])

    def _png(self, data: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        colour, alpha = tf.split(tf.cast(tf.io.decode_png(data, channels=4), tf.float32), [3, 1], axis=2)
        # Where a file has no alpha, TensorFlow fills in the highest value of its bit depth, such as 1 or 15.
        depth = tf.cast(tf.io.decode_raw(tf.strings.substr(data, _PNG_BIT_DEPTH, 1), tf.uint8)[0], tf.float32)
        alpha = tf.where(tf.reduce_all(alpha == tf.round(2**depth) - 1), 255.0, alpha)
        pixels = _rounded(255 - (255 - colour) * alpha / 255)
        pixels = upright(_bicubic(pixels, self._shrunk(tf.shape(pixels)[:2])), png_orientation(data))
        if self._channels == 1:
            pixels = _rounded(tf.reduce_sum(tf.cast(pixels, tf.float32) * _LUMA, axis=2, keepdims=True))
        return pixels, tf.shape(pixels)[:2], tf.constant(0)

    def _shrunk(self, size: tf.Tensor) -> tf.Tensor:
        if self._side is None:
            return size
        return _whole(tf.cast(size, tf.float64) * tf.minimum(self._side / tf.reduce_min(size), 1))

    def _placement(self, size: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The corner and the size of the area of a photo that is seen, and the size that it has on the canvas."""
        canvas = tf.constant(self._shape[:2])
        if self._scaling == "pad":
            covered = _whole(tf.cast(size, tf.float64) * tf.reduce_min(canvas / size))
            return tf.stack([tf.zeros_like(size), size]), tf.minimum(covered, canvas)
        kept = _whole(tf.cast(canvas, tf.float64) * tf.reduce_min(size / canvas))
        return tf.stack([(size - kept) // 2, kept]), canvas


def _painted(pixels: tf.Tensor, area: tf.Tensor, halvings: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """An area of a photo at this size. In pixels that were halved, its edges may lie between two."""
    corner, extent = tf.unstack(tf.cast(area, tf.float32) / tf.cast(2**halvings, tf.float32), 2)
    scale = tf.cast(size, tf.float32) / extent
    scaled = tf.raw_ops.ScaleAndTranslate(
        images=pixels[None], size=size, scale=scale, translation=-corner * scale, kernel_type="triangle"
    )
    return _rounded(scaled[0])


def _bicubic(pixels: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """The pixels, scaled as Pillow does it: the width and then the height, with rounding after each."""

    def resized() -> tf.Tensor:
        narrow = _rounded(tf.image.resize(pixels, [tf.shape(pixels)[0], size[1]], "bicubic", antialias=True))
        return _rounded(tf.image.resize(narrow, size, "bicubic", antialias=True))

    return tf.cond(tf.reduce_all(tf.shape(pixels)[:2] == size), lambda: pixels, resized)


def _whole(sides: tf.Tensor) -> tf.Tensor:
    return tf.maximum(tf.cast(tf.round(sides), tf.int32), 1)


def _rounded(values: tf.Tensor) -> tf.Tensor:
    return tf.saturate_cast(values + 0.5, tf.uint8)
