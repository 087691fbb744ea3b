"""The objective of segmentation."""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from shardmill.errors import ConfigError
from shardmill.models.layers.endings import ending_in
from shardmill.models.objectives.base import Objective
from shardmill.targets.masks import IGNORED

_TINY = 1e-12


class PixelCrossEntropy(Objective):
    """The objective for each pixel's probabilities, as `[height, width, classes]`. An ignored pixel adds no loss."""

    def last_layer(self, scores: Any) -> Any:
        """The scores may be of a coarser grid."""
        return layers.Activation("softmax", dtype="float32", name="probabilities")(self._enlarged(scores))

    def adapted(self, model: keras.Model, sample: np.ndarray) -> keras.Model:
        """A user's model may end in a softmax, in logits, or for two classes in one channel."""
        classes = self.target.outputs
        if sample.ndim != 4 or sample.shape[-1] not in ({1, 2} if classes == 2 else {classes}):
            raise ConfigError(
                f"train.model: {self.card.model} gives outputs of shape {sample.shape[1:]}, "
                f"and needs (height, width, {classes})."
            )
        scores = model.outputs[0]
        if sample.shape[-1] == 1:
            activation = getattr(model.layers[-1], "activation", None)
            # The values tell where the last layer does not, as one that enlarges a sigmoid's probabilities.
            squashed = activation is keras.activations.sigmoid or (
                activation is None and 0 < sample.min() <= sample.max() <= 1
            )
            second = self._enlarged(scores if squashed else ops.sigmoid(scores))
            return ending_in(model, layers.Concatenate(dtype="float32")([1 - second, second]))
        if sample.min() >= 0 and np.allclose(sample.sum(axis=-1), 1, atol=0.02):
            return ending_in(model, self._enlarged(scores))
        return ending_in(model, self.last_layer(scores))

    def losses(self, outputs: Any, labels: Any) -> tuple[Any, Any]:
        known = ops.cast(labels != IGNORED, "float32")
        ids = ops.cast(labels, "int32") * ops.cast(known, "int32")
        entropy = -ops.log(ops.sum(outputs * ops.one_hot(ids, self.target.outputs), axis=-1) + _TINY) * known
        if self.class_weights is not None:
            entropy *= ops.take(self.class_weights.astype(np.float32), ids)
        losses = ops.sum(entropy, axis=(1, 2)) / ops.maximum(ops.sum(known, axis=(1, 2)), 1)
        return losses, losses

    def epoch_scores(self, loss: float, measure: float) -> dict[str, float]:
        return {"loss": loss}

    def served(self, outputs: Any) -> dict[str, Any]:
        return {"mask": ops.cast(ops.argmax(outputs, axis=-1), "uint8"), "probabilities": outputs}

    def served_on_photos(self, outputs: Any, sizes: Any, covered: Any) -> dict[str, Any]:
        """Masks differ in size, so each is a PNG. TensorFlow Serving's JSON needs such a name to end in `_bytes`."""
        import tensorflow as tf

        def png(photo: tuple[Any, Any, Any]) -> Any:
            ids, size, seen = photo
            return tf.io.encode_png(tf.image.resize(ids[: seen[0], : seen[1], None], size, "nearest"))

        masks = tf.map_fn(png, (self.served(outputs)["mask"], sizes, covered), fn_output_signature=tf.string)
        return {"mask_bytes": masks, "height": sizes[:, 0], "width": sizes[:, 1]}

    def _enlarged(self, scores: Any) -> Any:
        assert self.card.image_shape
        size = self.card.image_shape[:2]
        return scores if scores.shape[1:3] == size else layers.Resizing(*size, dtype="float32")(scores)
