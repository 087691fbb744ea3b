"""Run a model of many columns on a few arrays.

A model of a table has an input for each column, and begins by stacking like columns side by side. Keras and TensorFlow
spend time on each input whenever a model is made, traced or called, so all of that is done on the rest of the model.

    age ───┐
    price ─┴─ stack ─┐
    shop ──┐         ├─ ... ─ outputs
    town ──┴─ stack ─┘
                     └ Stacked.model
"""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
from keras.src.ops import function

from shardmill.models.inputs import named_inputs
from shardmill.models.layers.endings import between

_Columns = str | list[str]
"""The name of an input that is read as it is, or the names in a stack."""


def _sorted_graph(inputs: list[Any], outputs: Any, sort: Callable[..., Any] = function._build_map) -> Any:
    """Keras's own sort of a model's layers, in linear time.

    At each layer it copies the list of inputs, to see if it must stop there. Only those that are no `keras.Input` can
    stop it, so it is told of no others.
    """
    return sort(
        [one for one in inputs if not isinstance(one._keras_history.operation, keras.layers.InputLayer)], outputs
    )


function._build_map = _sorted_graph
# A layer's name cannot hold the slash of `age/missing`. Keras matches inputs by their keys all the same.
warnings.filterwarnings("ignore", "When providing `inputs` as a dict", module="keras")


class Stacked:
    """A `model` that takes what `arrays` makes of a batch. With no `columns`, that is the batch itself."""

    def __init__(self, model: keras.Model, columns: list[_Columns] | None = None) -> None:
        self.model, self.columns = model, columns

    @classmethod
    def of(cls, model: keras.Model) -> "Stacked":
        """The model with like inputs stacked, and the same weights.

        A subclass, which may do more than its layers do, is left as it is.
        """
        inputs = named_inputs(model) if type(model).__module__.startswith("keras.") else None
        cuts = _cuts(inputs, model.output) if inputs else []
        return cls._cut(cuts, model.output) if any(isinstance(names, list) for _, names in cuts) else cls(model)

    @classmethod
    def between(cls, inputs: Mapping[str, Any], outputs: Any) -> "Stacked":
        """The layers between some named tensors and others."""
        return cls._cut(_cuts(inputs, outputs), outputs)

    @classmethod
    def _cut(cls, cuts: list[tuple[Any, _Columns]], outputs: Any) -> "Stacked":
        return cls(between([tensor for tensor, _ in cuts], outputs), [names for _, names in cuts])

    def arrays(self, batch: Any, stack: Callable[..., Any] = np.stack) -> Any:
        """A batch of the whole model, as `model` takes it."""
        if self.columns is None:
            return batch
        return [
            batch[names] if isinstance(names, str) else stack([batch[name] for name in names], axis=1)
            for names in self.columns
        ]


def _cuts(inputs: Mapping[str, Any], outputs: Any) -> list[tuple[Any, _Columns]]:
    """The stacks of like inputs, and the inputs that are read in any other way, on which the outputs depend."""
    names = {id(tensor): name for name, tensor in inputs.items()}
    cuts: list[tuple[Any, _Columns]] = []
    waiting, seen = keras.tree.flatten(outputs), set()
    while waiting:
        if id(tensor := waiting.pop()) in seen:
            continue
        seen.add(id(tensor))
        operation, call, _ = tensor._keras_history
        given = operation._inbound_nodes[call].input_tensors
        is_stack = type(operation).__name__ == "Stack" and type(operation).__module__.startswith("keras.")
        if id(tensor) in names:
            cuts.append((tensor, names[id(tensor)]))
        elif is_stack and operation.axis == 1 and all(id(one) in names and one.dtype == tensor.dtype for one in given):
            cuts.append((tensor, [names[id(one)] for one in given]))
        else:
            waiting += given
    return cuts
