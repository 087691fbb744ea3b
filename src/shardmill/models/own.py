"""A user's own model: `--model module:function`."""

from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from shardmill.config.user_code import load_user_code
from shardmill.errors import ConfigError
from shardmill.models.card import Card
from shardmill.models.inputs import fitted_to


@dataclass(frozen=True)
class Description:
    """What the function is given. `inputs` is a `keras.Input` like the feed's batches; for a table, a dict."""

    kind: str
    task: str
    classes: list[str]
    outputs: int
    image_shape: tuple[int, int, int] | None
    inputs: Any


def own_model(card: Card, batch: Any, code_dir: str | None) -> keras.Model:
    build = load_user_code(card.model, code_dir, "train.model")
    inputs = tf.nest.map_structure(lambda column: keras.Input(column.shape[1:], dtype=column.dtype.name), batch)
    description = Description(
        card.layout.kind, card.layout.task or "", list(card.classes), card.outputs, card.image_shape, inputs
    )
    try:
        model = build(description)
        if not isinstance(model, keras.Model):
            raise TypeError(f"it returned {type(model).__name__}, not a Keras model")
        if not getattr(model, "inputs", None):
            model = keras.Model(inputs, model(inputs))
        sample = np.asarray(model(fitted_to(model, batch)), np.float32)
    except (tf.errors.ResourceExhaustedError, MemoryError):
        raise
    except Exception as error:
        raise ConfigError(f"train.model: {card.model} failed: {type(error).__name__}: {error}") from error
    return _with_probabilities(model, sample, card)


def _with_probabilities(model: keras.Model, sample: np.ndarray, card: Card) -> keras.Model:
    """A classifier may end in a softmax, in logits, or for two classes in one unit."""
    binary = card.outputs == 2 and sample.shape[1:] == (1,)
    if sample.shape[1:] != (card.outputs,) and not binary:
        raise ConfigError(
            f"train.model: {card.model} gives outputs of shape {sample.shape[1:]}, and needs ({card.outputs},)."
        )
    if not card.classes or (not binary and sample.min() >= 0 and np.allclose(sample.sum(axis=1), 1, atol=0.02)):
        return model
    scores = model.outputs[0]
    if binary:
        squashed = getattr(model.layers[-1], "activation", None) is keras.activations.sigmoid
        second = scores if squashed else ops.sigmoid(scores)
        return keras.Model(_structure(model), layers.Concatenate(dtype="float32")([1 - second, second]))
    return keras.Model(_structure(model), layers.Activation("softmax", dtype="float32")(scores))


def _structure(model: keras.Model) -> Any:
    return model.inputs[0] if isinstance(model, keras.Sequential) else model.input
