"""Give a model the columns that it takes, in the types that it takes them in."""

from typing import Any

import keras
import tensorflow as tf

from shardmill.errors import DataError
from shardmill.modalities.table import MISSING_SUFFIX


def named_inputs(model: keras.Model) -> dict[str, Any] | None:
    """A model's inputs by column, or None if it takes one tensor."""
    inputs = None if isinstance(model, keras.Sequential) else model.input
    return dict(inputs) if isinstance(inputs, dict) else None


@tf.autograph.experimental.do_not_convert
def fitted_to(model: keras.Model, batch: Any) -> Any:
    """The batch as the model takes it. It may be of another version, in which other columns have nulls."""
    wanted = named_inputs(model)
    if wanted is None or not isinstance(batch, dict):
        return batch
    return {name: _column(name, tf.as_dtype(spec.dtype), batch, wanted) for name, spec in wanted.items()}


def _column(name: str, dtype: tf.DType, batch: dict[str, tf.Tensor], wanted: dict[str, Any]) -> tf.Tensor:
    if name not in batch and (base := name.removesuffix(MISSING_SUFFIX)) in batch:
        return tf.math.is_nan(tf.cast(batch[base], tf.float32))
    if name not in batch or (batch[name].dtype == tf.string) != (dtype == tf.string):
        raise DataError(f"The model needs the column {name}, as {'text' if dtype == tf.string else 'numbers'}.")
    values, flag = batch[name], name + MISSING_SUFFIX
    if dtype.is_floating and flag in batch and flag not in wanted:
        return tf.where(batch[flag], tf.constant(float("nan"), dtype), tf.cast(values, dtype))
    if dtype.is_integer and values.dtype.is_floating:
        values = tf.where(tf.math.is_nan(values), tf.zeros_like(values), values)
    return tf.cast(values, dtype)
