"""A table's columns as Keras inputs, and the few operations on them that every model of tables needs."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from shardmill.models.profile import Input

_STEP_NAMES = {name.replace("_", "").lower() for name in (*dir(layers), *dir(ops))}
_STEP_NAMES |= {"value", "probabilities", "calibration", "getitem", "features"}
_TREE_LAYER = re.compile(r"trees_[a-z]+_\d+")


def inputs_of(columns: Sequence[Input]) -> dict[str, Any]:
    """A `keras.Input` for each column, and for each flag of missing values."""
    inputs: dict[str, Any] = {}
    for column in columns:
        dtype = "float32" if column.role == "number" else "string"
        inputs[column.name] = input_named(column.name, dtype, (column.width,) if column.width else (), len(inputs))
        if column.flag:
            inputs[column.flag] = input_named(column.flag, "bool", (), len(inputs))
    return inputs


def input_named(name: str, dtype: str, shape: Sequence[int], number: int | str) -> Any:
    """A model's input, which goes by its `number` if its name holds a slash or is that of another layer."""
    is_usable = "/" not in name and re.sub(r"_\d+$|_", "", name) not in _STEP_NAMES and not _TREE_LAYER.fullmatch(name)
    return keras.Input(tuple(shape), dtype=dtype, name=name if is_usable else f"input_{number}")


def numbers_of(columns: Sequence[Input], inputs: Mapping[str, Any]) -> tuple[Any, Any, list[Input]]:
    """The numbers of some columns side by side, whether each is missing, and the column that each comes from."""
    singles, lists = [c for c in columns if not c.width], [c for c in columns if c.width]
    stacked = [ops.stack([inputs[column.name] for column in singles], axis=1)] if singles else []
    values = side_by_side([*stacked, *(inputs[column.name] for column in lists)])
    owners = [column for column in (*singles, *lists) for _ in column.mean]

    missing = ops.isnan(values)
    if flags := [inputs[column.flag] for column in owners if column.flag]:
        flagged = np.array([column.flag is not None for column in owners])
        after_a_zero = ops.pad(ops.cast(ops.stack(flags, axis=1), "float32"), [[0, 0], [1, 0]])
        missing = ops.logical_or(missing, ops.greater(picked(after_a_zero, np.cumsum(flagged) * flagged), 0))
    return values, missing, owners


def picked(matrix: Any, places: np.ndarray | Sequence[int]) -> Any:
    """Some columns of a matrix."""
    return ops.take(matrix, np.asarray(places, np.int32), axis=1)


def side_by_side(matrices: list[Any]) -> Any:
    """Several matrices as one."""
    return layers.Concatenate()(matrices) if len(matrices) > 1 else matrices[0]


def looked_up(table: np.ndarray, ids: Any) -> Any:
    """A row of the table for each id. The table is a layer's weights, since a constant would be saved as JSON."""
    layer = layers.Embedding(*table.shape, embeddings_initializer="zeros")
    rows = layer(ids)
    layer.set_weights([table])
    return rows
