"""From decoded columns to batches of tensors, for each kind of record.

A reader thread calls `arrays` on a whole window. `batched` then cuts those arrays up inside `tf.data`.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from shardmill.config.resolve import usable_cores
from shardmill.feed import images
from shardmill.feed.request import Request
from shardmill.records.arrays import BINARY, flat, whole
from shardmill.records.encode import INTEGERS
from shardmill.storage.manifest import Feature, Manifest

Arrays = dict[str, np.ndarray]
MISSING_SUFFIX = "/missing"
_LENGTHS = "\0lengths"


class Tensors(ABC):
    specs: dict[str, tf.TensorSpec]
    """Of the arrays."""

    @abstractmethod
    def arrays(self, table: pa.Table) -> Arrays: ...

    def batched(self, windows: tf.data.Dataset, size: int, drop_remainder: bool) -> tf.data.Dataset:
        """`windows` yields (arrays, label)."""
        return windows.rebatch(size, drop_remainder)

    def inputs(self, batch: dict[str, tf.Tensor]) -> Any:
        return next(iter(batch.values()))


def tensors_for(manifest: Manifest, request: Request) -> Tensors:
    if not manifest.layout.holds_images:
        return Columns(manifest)
    shape = images.feed_shape(manifest, request.image_size, request.depth)
    depth = manifest.statistics["depth"]
    as_stored = shape == images.stored_shape(manifest) and depth.minimum == depth.maximum
    return Pixels(shape) if manifest.layout.kind == "raw_image" and as_stored else Pictures(manifest, shape)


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


class Pictures(Tensors):
    """Images that are decoded or scaled one by one, in parallel."""

    def __init__(self, manifest: Manifest, shape: images.ImageShape) -> None:
        self._shape, self._feature = shape, manifest.layout.body[0].name
        height, width = manifest.statistics["height"], manifest.statistics["width"]
        side = manifest.settings["image"]["size"]
        # Photos that were all shrunk to the side that is asked for only need cropping.
        self._only_crop = (
            self._feature == "image"
            and shape[:2] == (side, side)
            and min(height.minimum or 0, width.minimum or 0) == side
        )
        self._only_crop |= self._feature == "image" and shape == images.stored_shape(manifest)
        self.specs = {"data": tf.TensorSpec([None], tf.string), "place": tf.TensorSpec([None, 3], tf.int32)}

    def arrays(self, table: pa.Table) -> Arrays:
        place = np.zeros((len(table), 3), np.int32)
        place[:, 0], place[:, 1] = table["height"].to_numpy(), table["width"].to_numpy()
        if self._only_crop:
            place[:, :2] = (place[:, :2] - self._shape[:2]) // 2
        return {"data": byte_strings(table[self._feature]), "place": place}

    def image(self, data: tf.Tensor, place: tf.Tensor) -> tf.Tensor:
        if self._only_crop:
            return images.cropped(data, place, self._shape)
        return (images.decoded if self._feature == "image" else images.unpacked)(data, place[0], place[1], self._shape)

    def batched(self, windows: tf.data.Dataset, size: int, drop_remainder: bool) -> tf.data.Dataset:
        def decode(record: dict[str, tf.Tensor], label: tf.Tensor) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
            return {"image": self.image(**record)}, label

        return windows.unbatch().map(decode, num_parallel_calls=2 * usable_cores()).batch(size, drop_remainder)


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
            lengths = pc.list_value_length(column).fill_null(0).to_numpy()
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
        if self.ragged:  # Windows are padded to different widths.
            return windows.unbatch().padded_batch(size, drop_remainder=drop_remainder)
        return windows.rebatch(size, drop_remainder)

    def inputs(self, batch: dict[str, tf.Tensor]) -> Any:
        batch = dict(batch)
        for name in self.ragged:
            batch[name] = tf.RaggedTensor.from_tensor(batch[name], batch.pop(name + _LENGTHS))
        return batch if self._is_table else super().inputs(batch)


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
