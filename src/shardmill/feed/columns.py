"""Batches of columns: a dict of them for a table, and the one column for a text or a file."""

from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.errors import ConfigError, DataError
from shardmill.feed.cutting import batches_of
from shardmill.feed.request import Request
from shardmill.feed.tensors import Arrays, Batcher, Spec, Tensors
from shardmill.modalities.base import Scaling
from shardmill.modalities.registry import modality_of
from shardmill.modalities.table import MISSING_SUFFIX
from shardmill.records.arrays import BINARY, list_lengths, offsets_of, whole
from shardmill.records.encode import INTEGERS
from shardmill.schema.features import Feature
from shardmill.storage.manifest import Manifest

_RAW_BATCH = 256


class TableBatcher(Batcher):
    """The batcher of tables. A batch is a dict of columns."""

    def tensors(self, manifest: Manifest, request: Request) -> Tensors:
        return ColumnTensors(modality_of(manifest.layout).inputs(manifest.layout), manifest)

    def raw_batches(self, table: pa.Table, inputs: Sequence[Feature], shape: None, scaling: Scaling) -> Iterator[Any]:
        return batches_of(raw_columns(table, inputs), _RAW_BATCH)


class SingleColumnBatcher(Batcher):
    """The batcher of texts and whole files. A batch is a vector of strings."""

    def tensors(self, manifest: Manifest, request: Request) -> Tensors:
        return ColumnTensors(modality_of(manifest.layout).inputs(manifest.layout), manifest, named=False)

    def raw_batches(self, table: pa.Table, inputs: Sequence[Feature], shape: None, scaling: Scaling) -> Iterator[Any]:
        values = byte_strings(table[inputs[0].name])
        return (values[at : at + _RAW_BATCH] for at in range(0, len(values), _RAW_BATCH))


class ColumnTensors(Tensors):
    """An array for each column, and one that marks an integer's nulls. Lists are dense if all have one length."""

    def __init__(self, features: Sequence[Feature], manifest: Manifest, named: bool = True) -> None:
        self._features, self.named = features, named
        self.specs = {}
        for feature in features:
            name, found, dtype = feature.name, manifest.statistics[feature.name], _dtype_of(feature)
            shortest, longest = found.lengths or (0, 0)
            if not feature.repeated:
                self.specs[name] = Spec(dtype)
                if feature.type in INTEGERS and found.nulls:
                    self.specs[name + MISSING_SUFFIX] = Spec("bool")
            else:
                self.specs[name] = Spec(dtype, (longest,)) if shortest == longest else Spec(dtype, (None,), ragged=True)

    def arrays(self, table: pa.Table) -> Arrays:
        arrays = {}
        for feature in self._features:
            name, column = feature.name, whole(table[feature.name])
            if not feature.repeated:
                arrays[name] = _filled(column, feature)
                if name + MISSING_SUFFIX in self.specs:
                    arrays[name + MISSING_SUFFIX] = column.is_null().to_numpy(zero_copy_only=False)
            elif self.specs[name].ragged:
                arrays[name] = _lists(_filled(column.flatten(), feature), list_lengths(column))
            else:
                arrays[name] = _filled(column.flatten(), feature).reshape(len(column), *self.specs[name].shape)
        return arrays


def raw_columns(table: pa.Table, features: Sequence[Feature]) -> Arrays:
    """The columns of records that are in no version."""
    return {feature.name: _raw_array(whole(table[feature.name]), feature) for feature in features}


def features_named(names: Sequence[str], manifest: Manifest, given: Collection[str]) -> list[Feature]:
    """The features that the argument `columns` adds to those that a batch is `given` anyway."""
    known = {feature.name: feature for feature in manifest.layout.features}
    for name in names:
        if name not in known:
            raise ConfigError(f"feed: {manifest.reference} has no column {name!r}. It has {', '.join(known)}.")
    return [known[name] for name in dict.fromkeys(names) if name not in given]


def byte_strings(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Text or bytes as an array of `bytes` objects. A null is empty."""
    column = whole(column).cast(BINARY)
    return np.asarray((column.fill_null(b"") if column.null_count else column).to_numpy(zero_copy_only=False))


def _dtype_of(feature: Feature) -> str:
    if feature.type in INTEGERS:
        return "int64"
    return {"float": "float32", "float32": "float32", "float64": "float64"}.get(feature.type, "object")


def _filled(column: pa.Array, feature: Feature) -> np.ndarray:
    """A column as an array, in which a null is NaN, an empty string or 0."""
    dtype = _dtype_of(feature)
    if dtype == "object":
        return byte_strings(column)
    column = column.fill_null(0) if dtype == "int64" and column.null_count else column
    return np.require(column.to_numpy(zero_copy_only=False), dtype, ["WRITEABLE"])


def _lists(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Lists that lie end to end, as an array of arrays."""
    views = (values[start:stop] for start, stop in pairwise(offsets_of(lengths).tolist()))
    return np.fromiter(views, object, len(lengths))


def _raw_array(column: pa.Array, feature: Feature) -> np.ndarray:
    """A column as an array, in which every null number is NaN. `fitted_to` turns that into what the model takes."""
    if feature.repeated and len(set(column.value_lengths().to_pylist())) > 1:
        raise DataError(f"The lists of {feature.name} differ in length, and the model takes one length.")
    values = column.flatten() if feature.repeated else column
    if _dtype_of(feature) == "object":
        array = byte_strings(values)
    else:
        array = values.to_numpy(zero_copy_only=False).astype(np.float64)
    return array.reshape(len(column), -1) if feature.repeated else array
