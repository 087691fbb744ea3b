"""From decoded columns to batches of tensors, for each kind of record.

A reader thread calls `arrays` on a whole window. `batched` then cuts those arrays up inside `tf.data`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from shardmill.config.resolve import usable_cores
from shardmill.feed import crops, images
from shardmill.feed.request import Request
from shardmill.records.arrays import BINARY, flat, list_lengths, whole
from shardmill.records.encode import INTEGERS
from shardmill.schema.features import Feature
from shardmill.storage.manifest import Manifest

Arrays = dict[str, np.ndarray]
Labelled = tuple[Arrays, np.ndarray]
MISSING_SUFFIX = "/missing"
_LENGTHS = "\0lengths"
_DECODED_AHEAD = 4  # Batches.
_PHOTO_PIXELS = 64 * 64  # Up to here, Python's cost for each image outweighs TensorFlow's.
without_autograph = tf.autograph.experimental.do_not_convert  # There is nothing to convert, and trying takes a second.


class Tensors(ABC):
    specs: dict[str, tf.TensorSpec]
    """Of the arrays."""

    @abstractmethod
    def arrays(self, table: pa.Table) -> Arrays: ...

    def handed_on(self, windows: Iterator[Labelled], batch_size: int) -> Iterator[Labelled]:
        """What `tf.data` gets, if that is not the windows as they are."""
        return windows

    def batched(self, windows: tf.data.Dataset, size: int, drop_remainder: bool) -> tf.data.Dataset:
        """From windows of (arrays, label) to batches of (inputs, label).

        Cutting a window is so cheap that handing each batch over from another thread would cost more.
        """
        return self._as_inputs(windows).rebatch(size, drop_remainder)

    def inputs(self, arrays: dict[str, tf.Tensor]) -> Any:
        return next(iter(arrays.values()))

    def _as_inputs(self, labelled: tf.data.Dataset) -> tf.data.Dataset:
        return labelled.map(without_autograph(lambda arrays, label: (self.inputs(arrays), label)))


def tensors_for(manifest: Manifest, request: Request) -> Tensors:
    if not manifest.layout.holds_images:
        return Columns(manifest)
    shape = images.feed_shape(manifest, request.image_size, request.depth)
    depth = manifest.statistics["depth"]
    as_stored = shape == images.stored_shape(manifest)
    if manifest.layout.kind == "raw_image":
        return Pixels(shape) if as_stored and depth.minimum == depth.maximum else Pictures("image_raw", shape)
    # Photos that were all shrunk to the side that is asked for only need cropping.
    side = manifest.settings.image.size
    shortest = min(manifest.statistics[name].minimum or 0 for name in ("height", "width"))
    unscaled = as_stored or (shape[:2] == (side, side) and shortest == side)
    if unscaled and shape.height * shape.width > _PHOTO_PIXELS and shape.depth in (3, depth.maximum):
        return Crops(shape)
    return Pictures("image", shape, as_stored)


def byte_strings(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    column = whole(column).cast(BINARY)
    return (column.fill_null(b"") if column.null_count else column).to_numpy(zero_copy_only=False)


class Pixels(Tensors):
    """Raw images of one shape need no decoding: their bytes, end to end, are the batch."""

    def __init__(self, shape: images.ImageShape) -> None:
        self._shape = shape
        self.specs = {"image": tf.TensorSpec([None, *shape], tf.uint8)}

    def arrays(self, table: pa.Table) -> Arrays:
        return {"image": flat(whole(table["image_raw"]))[0].reshape(-1, *self._shape)}


class Crops(Pixels):
    """Photos that need no scaling."""

    def arrays(self, table: pa.Table) -> Arrays:
        return {"files": whole(table["image"])}

    def handed_on(self, windows: Iterator[Labelled], batch_size: int) -> Iterator[Labelled]:
        files = ((arrays["files"], labels) for arrays, labels in windows)
        with closing(crops.decoded_batches(files, batch_size, self._shape)) as runs:
            yield from (({"image": pixels}, labels) for pixels, labels in runs)


class Pictures(Tensors):
    """Images that TensorFlow decodes or scales one by one, in parallel. With `as_stored`, they all have `shape`."""

    def __init__(self, feature: str, shape: images.ImageShape, as_stored: bool = False) -> None:
        self._feature, self._shape, self._as_stored = feature, shape, as_stored
        self.specs = {"data": tf.TensorSpec([None], tf.string), "size": tf.TensorSpec([None, 2], tf.int32)}

    def arrays(self, table: pa.Table) -> Arrays:
        sizes = np.stack([table["height"].to_numpy(), table["width"].to_numpy()], axis=1)
        return {"data": byte_strings(table[self._feature]), "size": sizes.astype(np.int32)}

    def image(self, data: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
        if self._as_stored:
            return tf.ensure_shape(images.pixels_of(data, self._shape.depth), self._shape)
        return (images.decoded if self._feature == "image" else images.unpacked)(data, size[0], size[1], self._shape)

    def batched(self, windows: tf.data.Dataset, size: int, drop_remainder: bool) -> tf.data.Dataset:
        decode = without_autograph(lambda record, label: (self.image(**record), label))
        decoded = windows.unbatch().map(decode, num_parallel_calls=2 * usable_cores())
        return decoded.batch(size, drop_remainder).prefetch(_DECODED_AHEAD)


class Columns(Tensors):
    """A table is a dict of columns. A text or a file is its one column."""

    def __init__(self, manifest: Manifest) -> None:
        self._features, self._is_table = manifest.layout.body, manifest.layout.kind == "table"
        self._widths: dict[str, int | None] = {}
        self.specs = {}
        for feature in self._features:
            name, found = feature.name, manifest.statistics[feature.name]
            if feature.repeated:  # Lists of one length are dense, and others ragged.
                shortest, longest = found.lengths or (0, 0)
                self._widths[name] = longest if shortest == longest else None
            self.specs[name] = tf.TensorSpec(
                [None, *([self._widths[name]] if feature.repeated else [])], dtype_of(feature)
            )
            if feature.repeated and self._widths[name] is None:
                self.specs[name + _LENGTHS] = tf.TensorSpec([None], tf.int64)
            elif feature.type in INTEGERS and found.nulls and not feature.repeated:
                self.specs[name + MISSING_SUFFIX] = tf.TensorSpec([None], tf.bool)

    def arrays(self, table: pa.Table) -> Arrays:
        arrays = {}
        for feature in self._features:
            name, column = feature.name, whole(table[feature.name])
            if not feature.repeated:
                arrays[name] = filled(column, feature)
                if name + MISSING_SUFFIX in self.specs:
                    arrays[name + MISSING_SUFFIX] = column.is_null().to_numpy(zero_copy_only=False)
                continue
            values = filled(column.flatten(), feature)
            lengths = list_lengths(column)
            if self._widths[name] is None:
                arrays[name + _LENGTHS] = lengths.astype(np.int64)
                arrays[name] = np.full(
                    (len(lengths), max(1, lengths.max())), b"" if values.dtype == object else 0, values.dtype
                )
                arrays[name][np.arange(arrays[name].shape[1]) < lengths[:, None]] = values
            else:
                arrays[name] = values.reshape(len(lengths), self._widths[name] or 0)
        return arrays

    @property
    def ragged(self) -> list[str]:
        return [name for name, width in self._widths.items() if width is None]

    def batched(self, windows: tf.data.Dataset, size: int, drop_remainder: bool) -> tf.data.Dataset:
        if not self.ragged:
            return super().batched(windows, size, drop_remainder)
        padded = windows.unbatch().padded_batch(size, drop_remainder=drop_remainder)  # Windows differ in width.
        return self._as_inputs(padded).prefetch(_DECODED_AHEAD)

    def inputs(self, arrays: dict[str, tf.Tensor]) -> Any:
        columns = dict(arrays)
        for name in self.ragged:
            columns[name] = tf.RaggedTensor.from_tensor(columns[name], columns.pop(name + _LENGTHS))
        return columns if self._is_table else super().inputs(columns)


def dtype_of(feature: Feature) -> tf.DType:
    if feature.type in INTEGERS:
        return tf.int64
    return {"float": tf.float32, "float32": tf.float32, "float64": tf.float64}.get(feature.type, tf.string)


def filled(column: pa.Array, feature: Feature) -> np.ndarray:
    """A null is NaN, an empty string or 0."""
    dtype = dtype_of(feature)
    if dtype == tf.string:
        return byte_strings(column)
    column = column.fill_null(0) if dtype == tf.int64 and column.null_count else column
    return column.to_numpy(zero_copy_only=False).astype(dtype.as_numpy_dtype, copy=False)
