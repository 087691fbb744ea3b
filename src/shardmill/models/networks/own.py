"""Build a user's own model, and check that it fits the data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from shardmill.config.user_code import load_user_code
from shardmill.errors import ConfigError
from shardmill.models.inputs import fitted_to
from shardmill.models.networks.base import Network


@dataclass(frozen=True)
class Description:
    """What the function is given. `inputs` is a `keras.Input` like the feed's batches; for a table, a dict."""

    kind: str
    task: str
    classes: list[str]
    outputs: int
    image_shape: tuple[int, int, int] | None
    inputs: Any
    sample_rate: int | None = None


class OwnNetwork(Network):
    """Whatever the user's function returns, with the target's last layer added if it lacks one."""

    def build(self, first_batch: Callable[[], Any], code_dir: str | None) -> keras.Model:
        card, batch = self.card, first_batch()
        function = load_user_code(card.model, code_dir, "train.model")
        inputs = tf.nest.map_structure(lambda column: keras.Input(column.shape[1:], dtype=column.dtype.name), batch)
        description = Description(
            kind=card.layout.kind,
            task=card.layout.task or "",
            classes=list(card.classes),
            outputs=self.outputs,
            image_shape=card.image_shape,
            inputs=inputs,
            sample_rate=card.audio_shape.sample_rate if card.audio_shape else None,
        )
        try:
            model = function(description)
            if not isinstance(model, keras.Model):
                raise TypeError(f"it returned {type(model).__name__}, not a Keras model")
            if not getattr(model, "inputs", None):
                model = keras.Model(inputs, model(inputs))
            sample = np.asarray(model(fitted_to(model, batch)), np.float32)
        except (tf.errors.ResourceExhaustedError, MemoryError):
            raise
        except Exception as error:
            raise ConfigError(f"train.model: {card.model} failed: {type(error).__name__}: {error}") from error
        return self.objective.adapted(model, sample)
