"""The objective of detection. Every cell of a grid over the image proposes one box.

+---+---+---+---+      The cells in the middle of an object (o) learn its box. They learn its class's
| .-----------. |      probability to be their box's overlap with it, so that good boxes rank first.
| | o | o |   | |      All other cells learn that there is nothing.
| '-----------' |      In a crowd or a difficult object, they learn nothing about its class.
+---+---+---+---+
"""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from shardmill.errors import ConfigError
from shardmill.models.layers.endings import ending_in
from shardmill.models.objectives.base import Objective
from shardmill.targets.detections import LEAST_PROBABILITY, MOST_BOXES, MOST_OVERLAP

_FIRST_SIZE, _FIRST_PROBABILITY = -2.0, -4.0  # Logits: a new model starts with small boxes, and doubts them.
_MIDDLE = 0.25  # How far from an object's centre its cells lie, as a share of its size,
_NEAREST, _FARTHEST = 1.0, 2.0  # but in cells within these bounds. So a tiny object has four.
_CELLS = 16  # Every object counts as this many, however many it has.
_BOX_WEIGHT = 2.0
_TINY = 1e-7


class GridOfBoxes(Objective):
    """The objective for `[rows, columns, 4 + classes]`: each cell's box as corners, and its classes' probabilities."""

    def last_layer(self, scores: Any) -> Any:
        """A cell's first scores are its box's offset from it, in cells, and the logits of its height and width."""
        _, rows, columns, _ = scores.shape
        exact = layers.Activation("linear", dtype="float32")(scores)
        offsets, sizes, classes = ops.split(exact, [2, 4], axis=-1)
        centres = layers.Rescaling([1 / rows, 1 / columns], _centres(rows, columns).tolist(), dtype="float32")(offsets)
        halves = ops.sigmoid(sizes + _FIRST_SIZE) / 2
        parts = [centres - halves, centres + halves, ops.sigmoid(classes + _FIRST_PROBABILITY)]
        return layers.Concatenate(dtype="float32", name="boxes")(parts)

    def adapted(self, model: keras.Model, sample: np.ndarray) -> keras.Model:
        """A user's model gives the scores of a grid of any size."""
        if sample.ndim != 4 or sample.shape[-1] != self.target.outputs:
            raise ConfigError(
                f"train.model: {self.card.model} gives outputs of shape {sample.shape[1:]}, and needs "
                f"(rows, columns, {self.target.outputs}): for each cell of a grid, four scores and one for each class."
            )
        return ending_in(model, self.last_layer(model.outputs[0]))

    def losses(self, outputs: Any, labels: dict[str, Any]) -> tuple[Any, Any]:
        _, rows, columns, depth = outputs.shape
        cells = ops.reshape(outputs, (-1, rows * columns, depth))
        owner, owned, weights = _owners(labels["boxes"], labels["labels"], rows, columns)
        wanted = ops.take_along_axis(labels["boxes"], owner[..., None], axis=1)
        overlap, spread = _overlaps(cells[..., :4], wanted)

        marks = ops.one_hot(ops.maximum(ops.take_along_axis(labels["labels"], owner, axis=1), 0), depth - 4)
        goals = marks * ops.stop_gradient(overlap * owned)[..., None]
        given = cells[..., 4:]
        entropy = -goals * ops.log(given + _TINY) - (1 - goals) * ops.log(1 - given + _TINY)
        ignored = _ignored(labels["ignored_boxes"], labels["ignored_labels"], rows, columns, depth - 4)
        counted = ops.maximum(1 - ignored, marks * owned[..., None])
        # The many easy cells count for little.
        focused = ops.sum(entropy * ops.square(goals - given) * counted, axis=-1)
        by_cell = (focused + _BOX_WEIGHT * (1 - overlap + spread) * owned) * weights
        losses = ops.sum(by_cell, axis=1) / ops.maximum(ops.sum(weights * owned, axis=1), _CELLS)
        return losses, losses

    def epoch_scores(self, loss: float, measure: float) -> dict[str, float]:
        return {"loss": loss}

    def served(self, outputs: Any) -> dict[str, Any]:
        import tensorflow as tf

        cells = tf.reshape(outputs, [-1, outputs.shape[1] * outputs.shape[2], outputs.shape[3]])
        boxes, probabilities, ids, count = tf.image.combined_non_max_suppression(
            cells[:, :, None, :4], cells[..., 4:], MOST_BOXES, MOST_BOXES, MOST_OVERLAP, LEAST_PROBABILITY
        )
        names = tf.gather(tf.constant(self.card.classes), tf.cast(ids, tf.int32))
        names = tf.where(tf.sequence_mask(count, MOST_BOXES), names, "")
        return {"boxes": boxes, "class_names": names, "probabilities": probabilities, "count": count}

    def served_on_photos(self, outputs: Any, sizes: Any, covered: Any) -> dict[str, Any]:
        """Corners go from 0 to 1 of each photo. A box that lies wholly in the padding is left out."""
        import tensorflow as tf

        assert self.card.image_shape
        answer = self.served(outputs)
        shares = tf.cast(covered, tf.float32) / self.card.image_shape[:2]
        boxes = tf.minimum(answer["boxes"] / tf.tile(shares, [1, 2])[:, None], 1.0)
        kept = tf.reduce_all(boxes[..., 2:] > boxes[..., :2], axis=2)
        kept_first = tf.argsort(tf.cast(~kept, tf.int32), stable=True)
        places = {
            "boxes": tf.where(kept[..., None], boxes, 0.0),
            "class_names": tf.where(kept, answer["class_names"], ""),
            "probabilities": tf.where(kept, answer["probabilities"], 0.0),
        }
        counts = {"count": tf.reduce_sum(tf.cast(kept, tf.int32), axis=1), "height": sizes[:, 0], "width": sizes[:, 1]}
        return {name: tf.gather(values, kept_first, batch_dims=1) for name, values in places.items()} | counts


def _centres(rows: int, columns: int) -> np.ndarray:
    """Each cell's y and x, from 0 to 1."""
    places = np.moveaxis(np.indices((rows, columns)), 0, -1)
    return np.asarray((places + 0.5) / (rows, columns), np.float32)


def _owners(boxes: Any, classes: Any, rows: int, columns: int) -> tuple[Any, Any, Any]:
    """For each cell: the nearest object that it lies in the middle of, 1 if there is one, and its weight."""
    in_cells = np.array([rows, columns], np.float32)
    centres, sizes = (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]
    reach = ops.clip(sizes * in_cells * _MIDDLE, _NEAREST, _FARTHEST)[:, None]
    distances = ops.abs(centres[:, None] - _centres(rows, columns).reshape(1, -1, 1, 2)) * in_cells
    inside = ops.logical_and(ops.all(distances <= reach, axis=-1), classes[:, None] >= 0)
    owner = ops.argmin(ops.where(inside, ops.sum(distances, axis=-1), np.inf), axis=-1)
    owned = ops.cast(ops.any(inside, axis=-1), "float32")
    cells = ops.take_along_axis(ops.sum(ops.cast(inside, "float32"), axis=1), owner, axis=1)
    return owner, owned, owned * _CELLS / ops.maximum(cells, 1) + 1 - owned


def _ignored(boxes: Any, classes: Any, rows: int, columns: int, count: int) -> Any:
    """For each cell and class, 1 if the cell lies in an ignored box of that class, or would have learnt a tiny one."""
    in_cells = np.array([rows, columns], np.float32)
    centres, sizes = (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]
    distances = ops.abs(centres[:, None] - _centres(rows, columns).reshape(1, -1, 1, 2)) * in_cells
    inside = ops.all(distances <= ops.maximum(sizes * in_cells / 2, _NEAREST)[:, None], axis=-1)
    marks = ops.cast(ops.equal(classes[..., None], ops.arange(count, dtype=classes.dtype)), "float32")
    return ops.minimum(ops.matmul(ops.cast(inside, "float32"), marks), 1)


def _overlaps(boxes: Any, others: Any) -> tuple[Any, Any]:
    """Intersection over union, and the share of the box around both that neither covers.

    The second still has a gradient where the boxes lie apart.
    """

    def area(low: Any, high: Any) -> Any:
        sides = ops.relu(high - low)
        return sides[..., 0] * sides[..., 1]

    low, high, other_low, other_high = boxes[..., :2], boxes[..., 2:], others[..., :2], others[..., 2:]
    shared = area(ops.maximum(low, other_low), ops.minimum(high, other_high))
    union = area(low, high) + area(other_low, other_high) - shared + _TINY
    around = area(ops.minimum(low, other_low), ops.maximum(high, other_high)) + _TINY
    return shared / union, 1 - union / around
