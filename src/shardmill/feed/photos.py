"""Batches of photos, which are stored as JPEG or PNG."""

from collections.abc import Iterator, Sequence
from contextlib import closing

import pyarrow as pa
import tensorflow as tf

from shardmill.feed.crops import decoded_batches
from shardmill.feed.images import OneByOne, decoded, pixels_of
from shardmill.feed.padded import PaddedPhotos
from shardmill.feed.request import Request
from shardmill.feed.tensors import Arrays, Batcher, Labelled, Tensors
from shardmill.modalities.base import ImageShape
from shardmill.modalities.image import EncodedImages
from shardmill.modalities.pictures import stored_shape
from shardmill.records.arrays import whole
from shardmill.schema.features import Feature
from shardmill.storage.manifest import Manifest
from shardmill.targets.registry import target_of
from shardmill.targets.spatial import SpatialTarget

_PHOTO_PIXELS = 64 * 64  # Up to here, Python's cost for each image outweighs TensorFlow's.


class PhotoBatcher(Batcher):
    """Photos that need no scaling are decoded on our own threads, and the others by TensorFlow."""

    def tensors(self, manifest: Manifest, request: Request) -> Tensors:
        shape = EncodedImages().image_shape(manifest, request.image_size, request.depth)
        if isinstance(target := target_of(manifest), SpatialTarget):
            return PaddedPhotos(shape, target)
        if request.pad:
            return PaddedPhotos(shape, None)
        as_stored = shape == stored_shape(manifest)
        large = shape.height * shape.width > _PHOTO_PIXELS
        keeps_colours = shape.depth in (3, manifest.statistics["depth"].maximum)
        if (as_stored or _only_needs_cropping(manifest, shape)) and large and keeps_colours:
            return _Crops(shape)
        return OneByOne("image", _decoded_whole if as_stored else decoded, shape)

    def raw_batches(self, table: pa.Table, inputs: Sequence[Feature], shape: ImageShape | None) -> tf.data.Dataset:
        assert shape
        return OneByOne("image", decoded, shape).raw_batches(table)


def _only_needs_cropping(manifest: Manifest, shape: ImageShape) -> bool:
    """Whether all photos were shrunk to the side that is asked for."""
    side = manifest.settings.image.size
    shortest = min(manifest.statistics[name].minimum or 0 for name in ("height", "width"))
    return shape.height == shape.width == shortest == side


def _decoded_whole(data: tf.Tensor, height: tf.Tensor, width: tf.Tensor, shape: ImageShape) -> tf.Tensor:
    return tf.ensure_shape(pixels_of(data, shape.depth), shape)


class _Crops(Tensors):
    """Photos that need no scaling."""

    def __init__(self, shape: ImageShape) -> None:
        self._shape = shape
        self.specs = {"image": tf.TensorSpec([None, *shape], tf.uint8)}

    def arrays(self, table: pa.Table) -> Arrays:
        return {"files": whole(table["image"])}

    def handed_on(self, windows: Iterator[Labelled], batch_size: int) -> Iterator[Labelled]:
        files = ((arrays["files"], labels) for arrays, labels in windows)
        with closing(decoded_batches(files, batch_size, self._shape)) as runs:
            yield from (({"image": pixels}, labels) for pixels, labels in runs)
