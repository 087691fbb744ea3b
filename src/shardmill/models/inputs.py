"""Give a model the columns that it takes, in the types that it takes them in."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from shardmill.errors import DataError
from shardmill.modalities.table import MISSING_SUFFIX

FEATURES = "/features"
"""What a head that reads columns too calls its trunk's features."""
_CHARACTERS_AT_ONCE, _TEXTS_AT_ONCE = 16_000, 512


def named_inputs(model: Any) -> dict[str, Any] | None:
    """A model's inputs by column, or None if it takes one tensor."""
    inputs = getattr(model, "input", None)  # A Sequential has none.
    return dict(inputs) if isinstance(inputs, dict) else None


def keras_dtype(column: np.ndarray) -> str:
    """Keras's name for the type of one of a batch's arrays."""
    return "string" if column.dtype == object else column.dtype.name


def as_tensors(batch: Any) -> Any:
    """A NumPy batch, for calling a model outside a compiled step."""
    import keras  # The rest of this module serves models that run without it too.

    return keras.tree.map_structure(lambda column: keras.ops.convert_to_tensor(column, keras_dtype(column)), batch)


def fitted_to(model: Any, batch: Any) -> Any:
    """A NumPy batch as the model takes it. It may be of another version, in which other columns have nulls."""
    wanted = named_inputs(model)
    if not isinstance(batch, dict):
        return batch
    if wanted is None:
        return next(iter(batch.values())) if len(batch) == 1 else batch
    return as_wanted(wanted, batch)


def as_wanted(wanted: dict[str, Any], batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A batch's columns, as these named inputs take them."""
    return {name: _column(name, spec.dtype, batch, wanted) for name, spec in wanted.items()}


def of_like_lengths(batch: Any, texts: Sequence[str]) -> Iterator[tuple[np.ndarray, Any]]:
    """A batch in parts, each with its rows. All `texts` of a part are padded to its longest, which takes time."""
    columns = (
        [batch[name] for name in texts if name in batch]
        if isinstance(batch, dict)
        else [batch] * (batch.dtype == object)
    )
    lengths = np.zeros(len(next(iter(batch.values())) if isinstance(batch, dict) else batch), int)
    for column in columns:
        lengths += np.fromiter(map(len, column), int, len(column))
    waiting = np.argsort(-lengths, kind="stable")
    while len(waiting):
        count = np.clip(_CHARACTERS_AT_ONCE // max(lengths[waiting[0]], 1), 1, _TEXTS_AT_ONCE)
        rows, waiting = waiting[:count], waiting[count:]
        yield rows, {name: values[rows] for name, values in batch.items()} if isinstance(batch, dict) else batch[rows]


def by_length(forward: Callable[[Any], Any], texts: Sequence[str]) -> Callable[[Any], Any]:
    """`forward`, made to compute a batch in parts whose texts have like lengths."""

    def in_parts(batch: Any) -> np.ndarray:
        rows, outputs = zip(*((rows, forward(part)) for rows, part in of_like_lengths(batch, texts)), strict=True)
        return np.asarray(np.concatenate(outputs)[np.argsort(np.concatenate(rows))])

    return in_parts if texts else forward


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
