"""Give a model the columns that it takes, in the types that it takes them in."""

from typing import Any

import keras
import numpy as np

from shardmill.errors import DataError
from shardmill.modalities.table import MISSING_SUFFIX


def named_inputs(model: keras.Model) -> dict[str, Any] | None:
    """A model's inputs by column, or None if it takes one tensor."""
    inputs = None if isinstance(model, keras.Sequential) else model.input
    return dict(inputs) if isinstance(inputs, dict) else None


def keras_dtype(column: np.ndarray) -> str:
    """Keras's name for the type of one of a batch's arrays."""
    return "string" if column.dtype == object else column.dtype.name


def as_tensors(batch: Any) -> Any:
    """A NumPy batch, for calling a model outside a compiled step."""
    return keras.tree.map_structure(lambda column: keras.ops.convert_to_tensor(column, keras_dtype(column)), batch)


def fitted_to(model: keras.Model, batch: Any) -> Any:
    """A NumPy batch as the model takes it. It may be of another version, in which other columns have nulls."""
    wanted = named_inputs(model)
    if wanted is None or not isinstance(batch, dict):
        return batch
    return {name: _column(name, spec.dtype, batch, wanted) for name, spec in wanted.items()}


def _column(name: str, dtype: str, batch: dict[str, np.ndarray], wanted: dict[str, Any]) -> np.ndarray:
    if name not in batch and (base := name.removesuffix(MISSING_SUFFIX)) in batch and batch[base].dtype != object:
        return np.isnan(batch[base].astype(np.float32))
    if name not in batch or (batch[name].dtype == object) != (dtype == "string"):
        raise DataError(f"The model needs the column {name}, as {'text' if dtype == 'string' else 'numbers'}.")
    values, flag = batch[name], name + MISSING_SUFFIX
    if dtype == "string":
        return values
    if "float" in dtype and flag in batch and flag not in wanted:
        return np.where(batch[flag], np.nan, values).astype(dtype)
    if "int" in dtype and values.dtype.kind == "f":
        values = np.where(np.isnan(values), 0, values)
    return values.astype(dtype, copy=False)
