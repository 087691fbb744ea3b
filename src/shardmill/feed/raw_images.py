"""Batches of raw images."""

from collections.abc import Sequence

import pyarrow as pa
import tensorflow as tf

from shardmill.feed.images import OneByOne, unpacked
from shardmill.feed.request import Request
from shardmill.feed.tensors import Arrays, Batcher, Tensors
from shardmill.modalities.base import ImageShape
from shardmill.modalities.pictures import stored_shape
from shardmill.modalities.raw_image import RawImages, has_one_depth
from shardmill.records.arrays import flat, whole
from shardmill.schema.features import Feature
from shardmill.storage.manifest import Manifest


class RawImageBatcher(Batcher):
    """Raw pixels are handed on as they are, unless they need scaling or other channels."""

    def tensors(self, manifest: Manifest, request: Request) -> Tensors:
        shape = RawImages().image_shape(manifest, request.image_size, request.depth)
        if shape == stored_shape(manifest) and has_one_depth(manifest):
            return _Pixels(shape)
        return OneByOne("image_raw", unpacked, shape)

    def raw_batches(self, table: pa.Table, inputs: Sequence[Feature], shape: ImageShape | None) -> tf.data.Dataset:
        assert shape
        return OneByOne("image_raw", unpacked, shape).raw_batches(table)


class _Pixels(Tensors):
    """Raw images of one shape need no decoding: their bytes, end to end, are the batch."""

    def __init__(self, shape: ImageShape) -> None:
        self._shape = shape
        self.specs = {"image": tf.TensorSpec([None, *shape], tf.uint8)}

    def arrays(self, table: pa.Table) -> Arrays:
        return {"image": flat(whole(table["image_raw"]))[0].reshape(-1, *self._shape)}
