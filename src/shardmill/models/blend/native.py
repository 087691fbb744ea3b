"""Let a `Forest` walk the trees of a model that Keras runs. Layers take every step of every tree for every row.

The trees are read back from the layers' weights, so there is no second copy of them that could differ.
"""

from typing import Any

import keras
import numpy as np

from shardmill.models.in_numpy.forest import LAYERS, Forest


def with_native_trees(model: keras.Model) -> keras.Model:
    """The model with its trees, if it has any, in native code: to be called in this process and never saved."""
    named = {layer.name: layer for layer in model.layers}
    numbers = [name.rpartition("_")[2] for name in named if name.rpartition("_")[0] == LAYERS[0]]
    if not numbers or keras.config.backend() != "tensorflow":
        return model
    walks = [[named[f"{name}_{number}"] for name in LAYERS] for number in numbers]
    # A head shares its layers with the whole model, to whose graph their `output` belongs.
    outputs = {node.operation: node.outputs[0] for nodes in model._nodes_by_depth.values() for node in nodes}
    fresh = keras.tree.map_structure(lambda one: keras.Input(batch_shape=one.shape, dtype=one.dtype), model.input)
    givens = keras.Function(model.input, [outputs[walk[0]] for walk in walks]).call(fresh)
    scores = []
    for (_, *tables, last), given in zip(walks, givens, strict=True):
        nodes = np.hstack([table.get_weights()[0] for table in tables])
        scores.append(_Walk(nodes, outputs[last].shape[1])(given))
    rest = keras.Function([model.input, [outputs[walk[-1]] for walk in walks]], model.output)
    return keras.Model(fresh, rest.call([fresh, scores]), name=model.name)


class _Walk(keras.Layer):
    def __init__(self, nodes: np.ndarray, width: int) -> None:
        super().__init__()
        self._width, self._scores = width, Forest(nodes, width).__call__

    def compute_output_shape(self, shape: Any) -> tuple[None, int]:
        return None, self._width

    def call(self, given: Any) -> Any:
        import tensorflow as tf

        scores = tf.numpy_function(self._scores, [given], tf.float32, stateful=False)
        return tf.ensure_shape(scores, (None, self._width))
