"""Build a user's own model, and check that it fits the data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from shardmill.config.user_code import load_user_code
from shardmill.errors import ConfigError
from shardmill.models.inputs import as_tensors, fitted_to, keras_dtype
from shardmill.models.layers.endings import end_in_float32, ending_in, with_activation_apart
from shardmill.models.networks.base import Compiled, Network


@dataclass(frozen=True)
class Description:
    """What the function is given. `inputs` is a `keras.Input` like the feed's batches, or a dict of them."""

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
        inputs = keras.tree.map_structure(
            lambda column: keras.Input(column.shape[1:], dtype=keras_dtype(column)), batch
        )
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
            own = function(description)
            if not isinstance(own, keras.Model):
                raise TypeError(f"it returned {type(own).__name__}, not a Keras model")
            model = own if getattr(own, "inputs", None) else keras.Model(inputs, own(inputs))
            end_in_float32(model)
            sample = np.asarray(model(as_tensors(fitted_to(model, batch))), np.float32)
        except Exception as error:
            raise ConfigError(f"train.model: {card.model} failed: {type(error).__name__}: {error}") from error
        if not own.compiled:
            return self.objective.adapted(with_activation_apart(model), sample)
        # Its loss needs its outputs as they are.
        self.compiled = Compiled(own, raw=ending_in(model, model.outputs[0]))
        return self.objective.adapted(self.compiled.raw, sample)
