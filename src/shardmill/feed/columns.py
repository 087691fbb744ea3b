"""Batches of columns: a dict of them for a table, and the one column for a text or a file."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from shardmill.errors import DataError
from shardmill.feed.request import Request
from shardmill.feed.tensors import DECODED_AHEAD, Arrays, Batcher, Tensors, byte_strings
from shardmill.modalities.base import ImageShape
from shardmill.modalities.registry import modality_of
from shardmill.modalities.table import MISSING_SUFFIX
from shardmill.records.arrays import list_lengths, whole
from shardmill.records.encode import INTEGERS
from shardmill.schema.features import Feature
from shardmill.storage.manifest import Manifest

_LENGTHS = "\0lengths"
_RAW_BATCH = 256


class TableBatcher(Batcher):
    """A batch is a dict of columns."""

    def tensors(self, manifest: Manifest, request: Request) -> Tensors:
        return _Columns(manifest)

    def raw_batches(self, table: pa.Table, inputs: Sequence[Feature], shape: ImageShape | None) -> tf.data.Dataset:
        arrays = {feature.name: _raw_array(whole(table[feature.name]), feature) for feature in inputs}
        return tf.data.Dataset.from_tensor_slices(arrays).batch(_RAW_BATCH)


class SingleColumnBatcher(Batcher):
    """A batch is a vector of strings."""

    def tensors(self, manifest: Manifest, request: Request) -> Tensors:
        return _SingleColumn(manifest)

    def raw_batches(self, table: pa.Table, inputs: Sequence[Feature], shape: ImageShape | None) -> tf.data.Dataset:
        return tf.data.Dataset.from_tensor_slices(byte_strings(table[inputs[0].name])).batch(_RAW_BATCH)


class _Columns(Tensors):
    """Lists of one length are dense, and others ragged. An integer with nulls gets a column that marks them."""

    def __init__(self, manifest: Manifest) -> None:
        self._features = modality_of(manifest.layout).inputs(manifest.layout)
        self._ragged: list[str] = []
        self.specs = {}
        for feature in self._features:
            name, found, dtype = feature.name, manifest.statistics[feature.name], _dtype_of(feature)
            shortest, longest = found.lengths or (0, 0)
            if not feature.repeated:
                self.specs[name] = tf.TensorSpec([None], dtype)
                if feature.type in INTEGERS and found.nulls:
                    self.specs[name + MISSING_SUFFIX] = tf.TensorSpec([None], tf.bool)
            elif shortest == longest:
                self.specs[name] = tf.TensorSpec([None, longest], dtype)
            else:
                self._ragged.append(name)
                self.specs[name] = tf.TensorSpec([None, None], dtype)
                self.specs[name + _LENGTHS] = tf.TensorSpec([None], tf.int64)

    def arrays(self, table: pa.Table) -> Arrays:
        arrays = {}
        for feature in self._features:
            name, column = feature.name, whole(table[feature.name])
            if not feature.repeated:
                arrays[name] = _filled(column, feature)
                if name + MISSING_SUFFIX in self.specs:
                    arrays[name + MISSING_SUFFIX] = column.is_null().to_numpy(zero_copy_only=False)
            elif name in self._ragged:
                lengths = list_lengths(column).astype(np.int64)
                arrays[name + _LENGTHS] = lengths
                arrays[name] = _padded(_filled(column.flatten(), feature), lengths)
            else:
                arrays[name] = _filled(column.flatten(), feature).reshape(len(column), self.specs[name].shape[1])
        return arrays

    def batched(self, windows: tf.data.Dataset, size: int, drop_remainder: bool) -> tf.data.Dataset:
        if not self._ragged:
            return super().batched(windows, size, drop_remainder)
        padded = windows.unbatch().padded_batch(size, drop_remainder=drop_remainder)  # Windows differ in width.
        return self._as_inputs(padded).prefetch(DECODED_AHEAD)

    def inputs(self, arrays: dict[str, tf.Tensor]) -> Any:
        columns = dict(arrays)
        for name in self._ragged:
            columns[name] = tf.RaggedTensor.from_tensor(columns[name], columns.pop(name + _LENGTHS))
        return columns


class _SingleColumn(_Columns):
    """The one column, without a dict around it."""

    def inputs(self, arrays: dict[str, tf.Tensor]) -> Any:
        return super().inputs(arrays)[self._features[0].name]


def _dtype_of(feature: Feature) -> tf.DType:
    if feature.type in INTEGERS:
        return tf.int64
    return {"float": tf.float32, "float32": tf.float32, "float64": tf.float64}.get(feature.type, tf.string)


def _filled(column: pa.Array, feature: Feature) -> np.ndarray:
    """A null is NaN, an empty string or 0."""
    dtype = _dtype_of(feature)
    if dtype == tf.string:
        return byte_strings(column)
    column = column.fill_null(0) if dtype == tf.int64 and column.null_count else column
    return column.to_numpy(zero_copy_only=False).astype(dtype.as_numpy_dtype, copy=False)


def _padded(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Lists that lie end to end, as rows of one width."""
    width = max(1, lengths.max())
    rows = np.full((len(lengths), width), b"" if values.dtype == object else 0, values.dtype)
    rows[np.arange(width) < lengths[:, None]] = values
    return rows


def _raw_array(column: pa.Array, feature: Feature) -> np.ndarray:
    """Every null number is NaN here. `fitted_to` turns that into what the model takes."""
    if feature.repeated and len(set(column.value_lengths().to_pylist())) > 1:
        raise DataError(f"The lists of {feature.name} differ in length, and the model takes one length.")
    values = column.flatten() if feature.repeated else column
    if _dtype_of(feature) == tf.string:
        array = byte_strings(values)
    else:
        array = values.to_numpy(zero_copy_only=False).astype(np.float64)
    return array.reshape(len(column), -1) if feature.repeated else array
