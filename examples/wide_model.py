"""A model of your own, for images.

shardmill run --model wide_model:build
"""

from typing import Any

import keras
from keras import layers


def build(data: Any) -> keras.Model:
    """`data` has kind, task, classes, outputs, image_shape, and inputs that match the feed's batches."""
    pixels = layers.Flatten()(layers.Rescaling(1 / 255)(data.inputs))
    hidden = layers.Dropout(0.2)(layers.Dense(256, activation="relu")(pixels))
    return keras.Model(data.inputs, layers.Dense(data.outputs)(hidden))  # Logits get their softmax added.
