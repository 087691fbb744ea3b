"""What each Keras layer and operation in a model of tables computes, as NumPy calls."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Step = Callable[..., Any]


class NeedsKerasError(Exception):
    """The model has a step that is not known here."""


def _softmax(scores: np.ndarray) -> np.ndarray:
    powers = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


_ACTIVATIONS: dict[str, Step] = {
    "linear": lambda values: values,
    "relu": lambda values: np.maximum(values, 0),
    "sigmoid": lambda values: 1 / (1 + np.exp(-values)),
    "softmax": _softmax,
}
_AS_IN_NUMPY: dict[str, Step] = {
    "Add": np.add,
    "Concatenate": np.concatenate,
    "Cumsum": np.cumsum,
    "Equal": np.equal,
    "ExpandDims": np.expand_dims,
    "FloorDivide": np.floor_divide,
    "Greater": np.greater,
    "Isnan": np.isnan,
    "LogicalAnd": np.logical_and,
    "LogicalOr": np.logical_or,
    "Mod": np.mod,
    "Multiply": np.multiply,
    "Stack": np.stack,
    "Subtract": np.subtract,
    "Sum": np.sum,
    "Take": np.take,
    "TrueDivide": np.true_divide,
    "Where": np.where,
}


def operation(kind: str, config: Mapping[str, Any]) -> Step:
    """The step for an operation of `keras.ops`."""
    if kind == "Cast":
        return lambda values: values.astype(config["dtype"])
    if kind == "Clip":
        return lambda values: np.clip(values, config["x_min"], config["x_max"])
    if kind == "Pad" and config["mode"] == "constant":
        return lambda values, constant_values: np.pad(values, config["pad_width"], constant_values=constant_values or 0)
    if kind not in _AS_IN_NUMPY:
        raise NeedsKerasError(kind)
    return partial(_AS_IN_NUMPY[kind], **{key: value for key, value in config.items() if key != "name"})


def layer(kind: str, config: Mapping[str, Any], weights: Sequence[np.ndarray]) -> Step:
    """The step for a layer of `keras.layers`."""
    match kind:
        case "Activation" if config["activation"] in _ACTIVATIONS:
            return _ACTIVATIONS[config["activation"]]
        case "Add":
            return lambda some: reduce(np.add, some)
        case "Concatenate":
            return partial(np.concatenate, axis=config["axis"])
        case "Dense" if config["activation"] in _ACTIVATIONS and len(weights) == 2:
            return lambda values: _ACTIVATIONS[config["activation"]](values @ weights[0] + weights[1])
        case "Dropout" | "Identity":
            return lambda values, training=False: values
        case "Embedding":
            return lambda ids: weights[0].take(ids, axis=0)
        case "Flatten":
            return lambda values: values.reshape(len(values), -1)
        case "Rescaling":
            scale, offset = (np.asarray(config[key], np.float32) for key in ("scale", "offset"))
            return lambda values: values * scale + offset
        case "IntegerLookup" | "StringLookup" if config["vocabulary_size"] == len(config["vocabulary"] or ()) + 1:
            return _lookup(pa.array(config["vocabulary"], pa.int64() if kind == "IntegerLookup" else pa.large_binary()))
    raise NeedsKerasError(kind)


def _lookup(vocabulary: pa.Array) -> Step:
    """Each value's place, from 1, or 0 for an unknown one."""

    def places(values: np.ndarray) -> np.ndarray:
        found = pc.index_in(pa.array(values.ravel(), vocabulary.type), vocabulary).fill_null(-1)
        return np.asarray(found.to_numpy().reshape(values.shape) + np.int64(1))

    return places
