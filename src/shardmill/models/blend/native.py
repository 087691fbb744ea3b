"""Let LightGBM walk a loaded model's trees. Layers take every step of every tree, and about ten times as long.

The trees are read back from the layers' weights, so there is no second copy of them that could differ.
"""

import warnings
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import keras
import numpy as np

from shardmill.models.blend.trees import LAYERS


def with_native_trees(model: keras.Model) -> keras.Model:
    """The same function, to be called in this process and never saved. A model without trees is left as it is."""
    named = {layer.name: layer for layer in model.layers}
    numbers = [name.rpartition("_")[2] for name in named if name.rpartition("_")[0] == LAYERS[0]]
    if not numbers or keras.config.backend() != "tensorflow":
        return model
    walks = [[named[f"{name}_{number}"] for name in LAYERS] for number in numbers]
    fresh = keras.tree.map_structure(lambda one: keras.Input(batch_shape=one.shape, dtype=one.dtype), model.input)
    givens = keras.Function(model.input, [walk[0].output for walk in walks]).call(fresh)
    scores = []
    for (_, *tables, last), given in zip(walks, givens, strict=True):
        nodes = np.hstack([table.get_weights()[0] for table in tables])
        scores.append(_Booster(nodes, given.shape[1], last.output.shape[1])(given))
    rest = keras.Function([model.input, [walk[-1].output for walk in walks]], model.output)
    with warnings.catch_warnings(action="ignore"):  # An input need not have its column's name.
        return keras.Model(fresh, rest.call([fresh, scores]), name=model.name)


class _Booster(keras.Layer):
    def __init__(self, nodes: np.ndarray, features: int, width: int) -> None:
        import lightgbm

        super().__init__()
        self._width = width
        self._booster = lightgbm.Booster(model_str="\n".join(_model_text(nodes, features, width)))

    def compute_output_shape(self, shape: Any) -> tuple[None, int]:
        return None, self._width

    def call(self, given: Any) -> Any:
        import tensorflow as tf

        scores = tf.numpy_function(self._scores, [given], tf.float32, stateful=False)
        return tf.ensure_shape(scores, (None, self._width))

    def _scores(self, given: np.ndarray) -> np.ndarray:
        """On one thread: callers put batches side by side."""
        return np.asarray(self._booster.predict(given, raw_score=True, num_threads=1), np.float32).reshape(
            -1, self._width
        )


def _model_text(nodes: np.ndarray, features: int, width: int) -> Iterator[str]:
    """LightGBM numbers a tree's splits from 0, and its leaves from -1 downward."""
    yield f"tree\nversion=v4\nnum_class={width}\nnum_tree_per_iteration={width}\nlabel_index=0"
    yield f"max_feature_idx={features - 1}\nfeature_names={' '.join(f'f{at}' for at in range(features))}"
    yield f"feature_infos={' '.join(['none'] * features)}\n"
    feature, threshold, left, value = nodes[:, 0].astype(int), nodes[:, 1], nodes[:, 2].astype(int), nodes[:, 3]
    is_split = left != np.arange(len(nodes))
    roots = np.setdiff1d(np.arange(len(nodes)), [left[is_split], left[is_split] + 1])
    for number, (start, stop) in enumerate(pairwise([*roots.tolist(), len(nodes)])):
        splits, own = is_split[start:stop], slice(start, stop)
        places, lefts = np.where(splits, splits.cumsum() - 1, -(~splits).cumsum()), left[own][splits] - start
        lists = {
            "split_feature": feature[own][splits],
            "threshold": threshold[own][splits],
            "decision_type": np.zeros_like(lefts),
            "left_child": places[lefts],
            "right_child": places[lefts + 1],
            "leaf_value": value[own][~splits],
        }
        yield f"Tree={number}\nnum_leaves={len(lefts) + 1}\nnum_cat=0"
        yield from (f"{key}={' '.join(map(repr, values.tolist()))}" for key, values in lists.items())
        yield "shrinkage=1\n\n"
    yield "end of trees\n"
