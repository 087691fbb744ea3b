"""From decoded columns to batches of tensors: the TensorFlow side of a modality.

A reader thread calls `Tensors.arrays` on a whole window. `batched` then cuts those arrays up inside `tf.data`.
"""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa
import tensorflow as tf

from shardmill.feed.request import Request
from shardmill.modalities.registry import modality_of
from shardmill.records.arrays import BINARY, whole
from shardmill.schema.features import Feature, Layout
from shardmill.storage.manifest import Manifest

Shape = TypeVar("Shape")
Arrays = dict[str, np.ndarray]
Labelled = tuple[Arrays, np.ndarray]
DECODED_AHEAD = 4  # Batches.
without_autograph = tf.autograph.experimental.do_not_convert  # There is nothing to convert, and trying takes a second.


class Tensors(ABC):
    """One way to turn a version's windows into batches."""

    specs: dict[str, tf.TensorSpec]
    """Of the arrays."""

    @abstractmethod
    def arrays(self, table: pa.Table) -> Arrays:
        """What `tf.data` needs of a window's records."""

    def handed_on(self, windows: Iterator[Labelled], batch_size: int) -> Iterator[Labelled]:
        """What `tf.data` gets, if that is not the windows as they are."""
        return windows

    def batched(self, windows: tf.data.Dataset, size: int, drop_remainder: bool) -> tf.data.Dataset:
        """From windows of (arrays, label) to batches of (inputs, label).

        Cutting a window is so cheap that handing each batch over from another thread would cost more.
        """
        return self._as_inputs(windows).rebatch(size, drop_remainder)

    def inputs(self, arrays: dict[str, tf.Tensor]) -> Any:
        """What a model gets, from a batch of the arrays."""
        return next(iter(arrays.values()))

    def _as_inputs(self, labelled: tf.data.Dataset) -> tf.data.Dataset:
        return labelled.map(without_autograph(lambda arrays, label: (self.inputs(arrays), label)))


class Batcher(ABC, Generic[Shape]):
    """Makes a modality's batches, from a version or from raw input. Both ways give a model the same values."""

    @abstractmethod
    def tensors(self, manifest: Manifest, request: Request) -> Tensors:
        """The quickest way to feed this version as requested."""

    @abstractmethod
    def raw_batches(self, table: pa.Table, inputs: Sequence[Feature], shape: Shape) -> tf.data.Dataset:
        """Batches of records that are in no version, for `predict`. `shape` is that of the model's input."""


def batcher_of(layout: Layout) -> Batcher:
    """The TensorFlow side of a layout's modality."""
    batcher: Batcher = pkgutil.resolve_name(modality_of(layout).batcher)()
    return batcher


def byte_strings(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Text or bytes as TensorFlow takes them. A null is empty."""
    column = whole(column).cast(BINARY)
    return (column.fill_null(b"") if column.null_count else column).to_numpy(zero_copy_only=False)
