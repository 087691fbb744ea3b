"""Operations on rows of whole numbers that differ in length, and are filled up with 0. Each is a Keras operation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import layers, ops

from shardmill.models.layers.columns import looked_up


def characters_of(texts: Any, known: Sequence[str], most: int) -> Any:
    """The first characters of each text: 1 for one that is not `known`, and from 2 on for those that are."""
    return layers.TextVectorization(standardize=None, split="character", vocabulary=list(known))(texts)[:, :most]


def translated(table: np.ndarray, rows: Any) -> Any:
    """Each number replaced by those in its row of the table, which are below 2**24."""
    return ops.cast(layers.Reshape((-1,))(looked_up(table.reshape(len(table), -1), rows)), "int32")


def places_in(rows: Any) -> Any:
    """0, 1, 2 and so on along each row."""
    return ops.cumsum(ops.ones_like(rows, dtype="int32"), axis=1, dtype="int32") - 1


def following(rows: Any) -> Any:
    """What comes after each place."""
    return ops.pad(rows, [[0, 0], [0, 1], *[[0, 0]] * (len(rows.shape) - 2)])[:, 1:]


def at(rows: Any, places: Any) -> Any:
    """Some places of each row."""
    return ops.take_along_axis(rows, places, axis=1)


def trimmed(rows: Any) -> Any:
    """The rows without the columns that are 0 throughout, but for one at the end."""
    is_needed = ops.pad(ops.max(rows, axis=0), [[1, 0]], constant_values=1)
    return ops.take(ops.pad(rows, [[0, 0], [0, 1]]), ops.nonzero(is_needed)[0], axis=1)


def closed_up(rows: Any) -> Any:
    """`trimmed`, with each row's zeros moved to its end."""
    order = ops.argsort(places_in(rows) + ops.cast(ops.equal(rows, 0), "int32") * (1 << 20), axis=1)
    return trimmed(at(rows, order))


def runs_from(rows: Any, length: int) -> Any:
    """`[rows, places, length]`: what stands at each place, and at those that follow it."""
    places = ops.expand_dims(ops.max(places_in(rows), axis=0), 1) + np.arange(length, dtype=np.int32)
    return ops.take(ops.pad(rows, [[0, 0], [0, length]]), places, axis=1)


def hashes_of(runs: Any) -> Any:
    """A hash of the first number of each run, one of its first two, and so on. It takes NumPy's arrays too."""
    factors = _factors(runs.shape[-1])
    if isinstance(runs, np.ndarray):
        return np.cumsum((runs.astype(np.int64) + 1) * factors, axis=-1)
    return ops.cumsum((ops.cast(runs, "int64") + 1) * factors, axis=-1)


def _factors(count: int) -> np.ndarray:
    """Odd numbers of 63 bits with no pattern. Products with them wrap round, in NumPy and in TensorFlow alike."""
    return np.array([pow(0x9E3779B97F4A7C15, 3 * at + 1, 2**63 - 25) | 1 for at in range(count)], np.int64)
