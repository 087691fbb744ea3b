"""A frozen backbone as an embedder."""

from collections.abc import Callable

import keras
import numpy as np
import pyarrow as pa

from shardmill.features.embedder import Embedder
from shardmill.feed.tensors import batcher_of
from shardmill.modalities.base import ImageShape, Scaling
from shardmill.modalities.registry import modality_of
from shardmill.records.hashes import checksum, key_of
from shardmill.schema.features import Layout

Forward = Callable[[np.ndarray], np.ndarray]

_BATCH_ON_CPU, _BATCH_ON_GPU = 8, 64
_DECIDING = ("scale", "offset", "epsilon", "activation", "strides", "padding", "pool_size")
"""What a layer computes follows from its class, its weights and these of its settings."""


def trunk_of(model: keras.Model) -> keras.Model:
    """A model from its images to its layer `features`. It shares the model's weights."""
    return keras.Model(model.input, model.get_layer("features").output, name="trunk")


def head_of(model: keras.Model) -> keras.Model:
    """The rest of it."""
    return keras.Model(model.get_layer("features").output, model.output, name="head")


class BackboneEmbedder(Embedder):
    """Puts images through a float32 trunk. `forward` runs that on a NumPy batch."""

    def __init__(
        self, *, key: str, width: int, shape: ImageShape, scaling: Scaling, forward: Forward, on_gpu: bool
    ) -> None:
        self.key, self.width, self.batch_size = key, width, _BATCH_ON_GPU if on_gpu else _BATCH_ON_CPU
        self._shape, self._scaling, self._forward = shape, scaling, forward

    def inputs(self, records: pa.Table, layout: Layout) -> np.ndarray:
        inputs = modality_of(layout).inputs(layout)
        return np.concatenate(list(batcher_of(layout).raw_batches(records, inputs, self._shape, self._scaling)))

    def features(self, inputs: np.ndarray) -> np.ndarray:
        """A short batch is filled up, since each new shape would be compiled anew."""
        filled = np.resize(inputs, (self.batch_size, *self._shape))
        return self._forward(filled)[: len(inputs)]


def embedder_of(trunk: keras.Model, forward: Forward, scaling: Scaling, on_gpu: bool) -> BackboneEmbedder:
    """Its key is of the weights that the trunk has now, whatever they are called."""
    shape, width = ImageShape(*trunk.input.shape[1:]), trunk.output.shape[-1]
    key = key_of(shape, scaling, [_described(layer) for layer in trunk.layers])
    return BackboneEmbedder(key=key, width=width, shape=shape, scaling=scaling, forward=forward, on_gpu=on_gpu)


def _described(layer: keras.Layer) -> object:
    config = layer.get_config()
    weights = [(weight.shape, checksum(np.ascontiguousarray(weight))) for weight in layer.get_weights()]
    return type(layer).__name__, {name: config[name] for name in _DECIDING if name in config}, weights
