"""LightGBM's trees as arrays, and as layers that walk them. All trees take one step at a time, side by side.

node    feature  threshold  to the left  value        The right child follows the left one. A leaf leads to itself.
  0        3       0.5          1          0          A feature is there twice: with NaN as very small, and as
  1        0       inf          1         -0.2        very large. So a split sends it the way that LightGBM does.
  2        0       inf          2          0.4
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from keras import layers, ops

from shardmill.models.in_numpy.forest import LAYERS

DEPTH = 8
_VAST = 3e38


def flattened(model: Mapping[str, Any]) -> list[np.ndarray]:
    """The nodes of a dumped model, and each tree's root. The trees take turns among the scores."""
    width, nodes, roots = model["max_feature_idx"] + 1, list[tuple[Any, ...]](), []
    for tree in model["tree_info"]:
        roots.append(len(nodes))
        waiting = [tree["tree_structure"]]
        for node in waiting:
            if "split_feature" not in node:
                nodes.append((0, np.inf, len(nodes), node["leaf_value"]))
                continue
            goes_left = node["default_left"] if node["missing_type"] == "NaN" else node["threshold"] >= 0
            feature = node["split_feature"] + (0 if goes_left else width)
            nodes.append((feature, _rounded_down(node["threshold"]), roots[-1] + len(waiting), 0))
            waiting += [node["left_child"], node["right_child"]]
    return [np.array(nodes, np.float32), np.array(roots)]


def walked(features: Any, models: Sequence[Sequence[np.ndarray]], width: int, number: int = 0) -> Any:
    """The sum of the scores of all the models' trees. Each walk in one Keras model has its own `number`."""
    starts = np.cumsum([0, *(len(nodes) for nodes, _ in models)])
    nodes = np.concatenate(
        [nodes + np.array([0, 0, start, 0]) for (nodes, _), start in zip(models, starts, strict=False)]
    )
    roots = np.concatenate([roots + start for (_, roots), start in zip(models, starts, strict=False)])
    missing = ops.isnan(features)
    given, *tables, scores = (f"{name}_{number}" for name in LAYERS)
    both = layers.Concatenate(name=given)([ops.where(missing, -_VAST, features), ops.where(missing, _VAST, features)])
    columns = [layers.Embedding(len(nodes), 1, embeddings_initializer="zeros", name=name) for name in tables]
    at = ops.zeros_like(both[:, :1], dtype="int32") + roots.astype(np.int32)
    for _ in range(DEPTH):
        feature, threshold, left = (ops.squeeze(column(at), 2) for column in columns[:3])
        values = ops.take_along_axis(both, ops.cast(feature, "int32"), axis=1)
        at = ops.cast(left, "int32") + ops.cast(ops.greater(values, threshold), "int32")
    leaves = columns[3](at)
    for place, column in enumerate(columns):
        column.set_weights([nodes[:, place, None]])
    return layers.Identity(name=scores)(ops.sum(layers.Reshape((-1, width))(leaves), axis=1))


def _rounded_down(threshold: float) -> np.float32:
    """The largest float32 that is at most the threshold, so that a float32 compares with both alike."""
    rounded = np.float32(min(threshold, _VAST / 2))
    return np.nextafter(rounded, np.float32(-np.inf)) if float(rounded) > threshold else rounded
