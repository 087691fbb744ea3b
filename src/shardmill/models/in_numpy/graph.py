"""A saved model's graph, as steps that NumPy takes in order."""

import io
import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from shardmill.models.archive import Archive
from shardmill.models.in_numpy.forest import LAYERS, Forest
from shardmill.models.in_numpy.steps import NeedsKerasError, Step, layer, operation

_MODELS = ("blend", "table")
"""Those whose every kind of step is held to Keras by a test. A user's own may give a layer any setting."""
_BATCH_CELLS = 4_000_000


class _Tensor(NamedTuple):
    """What the `call`th use of a layer gives."""

    layer: str
    call: int


class _Call(NamedTuple):
    step: Step
    arguments: list[Any]
    keywords: dict[str, Any]


class _GraphInput(NamedTuple):
    tensor: _Tensor
    dtype: str


class NumpyModel:
    """The Keras model in an archive, computed in NumPy. It is called with a batch that is `fitted_to` it."""

    def __init__(self, archive: Archive) -> None:
        graph = json.loads(archive.read("config.json"))["config"]
        self._layers = {one["name"]: one for one in graph["layers"]}
        self._weights = _weights_by_layer(archive.read("model.weights.h5"))
        self.input = {
            name: _GraphInput(_Tensor(*given[:2]), self._layers[given[0]]["config"]["dtype"])
            for name, given in graph["input_layers"].items()
        }
        self._output = _Tensor(*graph["output_layers"][:2])
        self._calls: dict[_Tensor, _Call] = {}
        self._widest = 1
        self._compile(self._output)
        self._last_readers = {tensor: reader for reader, call in self._calls.items() for tensor in _tensors_in(call)}

    def __call__(self, batch: Mapping[str, np.ndarray]) -> np.ndarray:
        count, size = len(next(iter(batch.values()))), max(1, _BATCH_CELLS // self._widest)
        with np.errstate(all="ignore"):  # A missing number is made as 0 / 0.
            return np.concatenate([self._outputs(batch, slice(at, at + size)) for at in range(0, count, size)])

    def _outputs(self, batch: Mapping[str, np.ndarray], rows: slice) -> np.ndarray:
        values = {given.tensor: batch[name][rows] for name, given in self.input.items()}
        for tensor, call in self._calls.items():
            result = call.step(*_filled(call.arguments, values), **call.keywords)
            values[tensor] = result.astype(np.float32) if result.dtype == np.float64 else result
            for read in _tensors_in(call):
                if self._last_readers[read] == tensor:
                    values.pop(read, None)
        return values[self._output]

    def _compile(self, tensor: _Tensor) -> None:
        """Add the call that gives a tensor, after those that it needs."""
        found = self._layers[tensor.layer]
        if tensor in self._calls or found["class_name"] == "InputLayer":
            return
        kind, config, node = found["class_name"], found["config"], found["inbound_nodes"][tensor.call]
        name, _, number = tensor.layer.rpartition("_")
        if name == LAYERS[-1]:
            given, *tables, _ = (f"{one}_{number}" for one in LAYERS)
            nodes = np.hstack([self._weights[table][0] for table in tables])
            call = _Call(Forest(nodes, node["args"][0]["config"]["shape"][1]), [_Tensor(given, 0)], {})
        elif found["module"] == "keras.layers":
            call = _Call(layer(kind, config, self._weights.get(tensor.layer, [])), self._read(node["args"]), {})
        elif found["module"].startswith("keras.src.ops."):
            call = _Call(operation(kind, config), self._read(node["args"]), node["kwargs"])
        else:
            raise NeedsKerasError(kind)
        for read in _tensors_in(call):
            self._compile(read)
        self._calls[tensor] = call

    def _read(self, value: Any) -> Any:
        """An argument, from its JSON."""
        match value:
            case list():
                return [self._read(one) for one in value]
            case {"class_name": "__keras_tensor__", "config": {"keras_history": [name, call, 0], "shape": shape}}:
                self._widest = max(self._widest, int(np.prod(shape[1:])))
                return _Tensor(name, call)
            case {"class_name": "__numpy__", "config": {"value": values, "dtype": dtype}}:
                return np.array(values, "float32" if dtype == "float64" else dtype)
            case dict():
                raise NeedsKerasError(value["class_name"])
        return value


def in_numpy(archive: Archive) -> NumpyModel | None:
    """A run's model, or None if it needs Keras, as one that reads files or texts does."""
    card = archive.card
    if card.model not in _MODELS or card.inputs.files or card.texts or card.features:
        return None
    try:
        return NumpyModel(archive)
    except NeedsKerasError:
        return None


def _weights_by_layer(data: bytes) -> dict[str, list[np.ndarray]]:
    import h5py

    with h5py.File(io.BytesIO(data)) as file:
        groups = (one["vars"] for one in file["layers"].values())
        return {group.attrs["name"]: [group[str(at)][()] for at in range(len(group))] for group in groups}


def _tensors_in(call: _Call) -> Iterator[_Tensor]:
    for argument in call.arguments:
        yield from (one for one in (argument if isinstance(argument, list) else [argument]) if isinstance(one, _Tensor))


def _filled(value: Any, values: Mapping[_Tensor, np.ndarray]) -> Any:
    if isinstance(value, list):
        return [_filled(one, values) for one in value]
    return values[value] if isinstance(value, _Tensor) else value
