"""A frozen backbone as an embedder."""

import functools
from collections.abc import Callable
from typing import Any, Protocol

import keras
import numpy as np
import pyarrow as pa

from shardmill.errors import DataError
from shardmill.features.chunks import CHUNK_RECORDS
from shardmill.features.store import Embedder
from shardmill.models.batches import raw_batches
from shardmill.models.card import Card
from shardmill.models.inputs import FEATURES, by_length, named_inputs
from shardmill.models.layers.endings import between
from shardmill.records.checksums import checksum, key_of
from shardmill.schema.features import Layout
from shardmill.storage.manifest import Manifest

Forward = Callable[[Any], np.ndarray]

_BATCH_ON_CPU, _BATCH_ON_GPU = 8, 64
_DECIDING = ("scale", "offset", "epsilon", "activation", "strides", "padding", "pool_size", "vocabulary")
"""What a layer computes follows from its class, its weights and these of its settings."""


def has_trunk(model: keras.Model) -> bool:
    """Whether a model has a layer `features`. A blend has not, if its backbone has earned no weight."""
    return any(layer.name == "features" for layer in model.layers)


def trunk_of(model: keras.Model, card: Card) -> keras.Model:
    """A model from the card's `trunk_inputs` to the layer `features`. It shares the model's weights."""
    named = named_inputs(model)
    inputs = [named[name] for name in card.trunk_inputs] if named else [model.input]
    features = model.get_layer("features").output
    return keras.Model(dict(zip(card.trunk_inputs, inputs, strict=True)), features, name="trunk")


def head_of(model: keras.Model, card: Card) -> keras.Model:
    """The rest of it. It takes the features, or a dict of `FEATURES` and the columns that it reads."""
    features = model.get_layer("features").output
    named = named_inputs(model) or {card.trunk_inputs[0]: model.input}
    columns = _read_beside(features, named, model.output)
    return between({FEATURES: features, **columns} if columns else features, model.output, name="head")


def _read_beside(features: Any, inputs: dict[str, Any], output: Any) -> dict[str, Any]:
    """The inputs that reach the output by another way than through the features."""
    seen, waiting = {id(features), id(output)}, [output]
    for tensor in waiting:
        operation, call, _ = tensor._keras_history
        earlier = {id(one): one for one in operation._inbound_nodes[call].input_tensors if id(one) not in seen}
        seen.update(earlier)
        waiting += earlier.values()
    return {name: tensor for name, tensor in inputs.items() if id(tensor) in seen}


class Runner(Protocol):
    """What an embedder needs of a back end."""

    devices: Any

    def forward(self, model: keras.Model) -> Forward: ...


class BackboneEmbedder(Embedder):
    """Puts a version's records through a float32 `trunk`, which is asked for only when a record needs it."""

    def __init__(
        self, key: str, width: int, card: Card, manifest: Manifest, trunk: Callable[[], keras.Model], backend: Runner
    ) -> None:
        self.key, self.width, self.card, self.trunk = key, width, card, functools.cache(trunk)
        self._manifest, self._backend, self._are_texts = manifest, backend, not card.inputs.files
        self.batch_size = (
            CHUNK_RECORDS if self._are_texts else _BATCH_ON_GPU if backend.devices.are_gpus else _BATCH_ON_CPU
        )

    @functools.cached_property
    def _forward(self) -> Forward:
        return by_length(self._backend.forward(self.trunk()), self.card.trunk_inputs if self._are_texts else ())

    def inputs(self, records: pa.Table, layout: Layout) -> dict[str, np.ndarray]:
        names = self.card.trunk_inputs
        batches = list(raw_batches(self.card, self._manifest, records, layout, names))
        for name in names:
            if name not in batches[0] or self._are_texts != (batches[0][name].dtype == object):
                raise DataError(f"The model needs the column {name}, as text.")
        return {name: np.concatenate([batch[name] for batch in batches]) for name in names}

    def features(self, inputs: dict[str, np.ndarray]) -> np.ndarray:
        """A short batch of files is filled up, since each new shape would be compiled anew."""
        count = len(next(iter(inputs.values())))
        rows = np.arange(count if self._are_texts else self.batch_size) % count
        return self._forward({name: values[rows] for name, values in inputs.items()})[:count]


def embedder_of(trunk: keras.Model, card: Card, manifest: Manifest, backend: Runner) -> BackboneEmbedder:
    """A trunk as an embedder.

    Its key is of the weights that the trunk has now, whatever they are called, and of what it is given.
    """
    given: tuple[object, ...] = (card.image_shape, card.scaling)
    if card.trunk_inputs != ["image"]:
        given += (card.audio_shape, card.trunk_inputs)
    key = key_of(*given, [_described(layer) for layer in trunk.layers])
    return BackboneEmbedder(key, trunk.output.shape[-1], card, manifest, lambda: trunk, backend)


def _described(layer: keras.Layer) -> object:
    if isinstance(layer, keras.Model):
        return [_described(part) for part in layer.layers]
    config = layer.get_config()
    weights = [(weight.shape, checksum(np.ascontiguousarray(weight))) for weight in layer.get_weights()]
    return type(layer).__name__, {name: config[name] for name in _DECIDING if name in config}, weights
