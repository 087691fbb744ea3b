"""The last layers of a model, on which the precision of its answers and of its gradients depends.

A probability that has been rounded to 0 has no gradient, so a loss is taken from the logits before it.
"""

from collections.abc import Iterator
from typing import Any

import keras
from keras import layers

_SQUASHING = {keras.activations.softmax: "softmax", keras.activations.sigmoid: "sigmoid"}


def ending_in(model: keras.Model, outputs: Any, name: str | None = None) -> keras.Model:
    """A model with the same inputs and layers, and these outputs."""
    return keras.Model(model.inputs[0] if isinstance(model, keras.Sequential) else model.input, outputs, name=name)


def between(inputs: Any, outputs: Any, name: str | None = None) -> keras.Model:
    """A model of the layers between some tensors of another, whose weights it shares.

    `keras.Model` can do that too, but where some of them are the other's own inputs, that one no longer saves.
    """
    fresh = keras.tree.map_structure(lambda one: keras.Input(batch_shape=one.shape, dtype=one.dtype), inputs)
    return keras.Model(fresh, keras.Function(inputs, outputs).call(fresh), name=name)


def logits_of(model: keras.Model, activation: str) -> Any:
    """What the model's closing `softmax` or `sigmoid` is given, or None if that is no step of its own."""
    operation, call, _ = model.outputs[0]._keras_history
    if isinstance(operation, layers.Activation):
        found = _SQUASHING.get(operation.activation)
    else:  # The layer Softmax, or one of `keras.ops`.
        is_plain = type(operation).__module__.startswith("keras.") and getattr(operation, "axis", -1) == -1
        found = type(operation).__name__.lower() if is_plain else None
    given = operation._inbound_nodes[call].input_tensors
    return given[0] if found == activation and len(given) == 1 else None


def with_activation_apart(model: keras.Model) -> keras.Model:
    """The model, with a softmax or sigmoid that is part of its last layer made a layer of its own."""
    outermost = last = model.outputs[0]._keras_history.operation
    while isinstance(last, keras.Sequential | keras.Function):
        last = last.layers[-1] if isinstance(last, keras.Sequential) else last.outputs[0]._keras_history.operation
    is_apart = last is outermost and isinstance(last, layers.Activation)
    if is_apart or not isinstance(last, layers.Dense | layers.Activation) or last.activity_regularizer:
        return model
    if (activation := _SQUASHING.get(last.activation)) is None:
        return model
    last.activation = keras.activations.linear
    return ending_in(model, layers.Activation(activation, dtype="float32")(model.outputs[0]))


def end_in_float32(model: keras.Model) -> None:
    """Take the last layer that learns, and all after it, out of mixed precision. float16 ends at 65,504."""
    for layer in reversed(list(_leaves(model))):
        for part in layer._flatten_layers():
            if part.compute_dtype != part.variable_dtype:
                part.dtype_policy = "float32"
        if layer.trainable_weights:
            return


def _leaves(layer: keras.Layer) -> Iterator[keras.Layer]:
    if isinstance(layer, keras.Model):
        for part in layer.layers:
            yield from _leaves(part)
    else:
        yield layer
