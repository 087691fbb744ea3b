"""Let a saved model take the feed's default batches, where it was trained at another size or in colour."""

import keras
from keras import layers

from shardmill.modalities.registry import modality_of
from shardmill.models.card import Card
from shardmill.storage.manifest import Manifest

_NAME = "shardmill_any_size"


def for_default_batches(model: keras.Model, card: Card, manifest: Manifest) -> keras.Model:
    """The model behind layers that scale, if it needs them. Its `input_shape` stays what it was trained at.

    Boxes and masks get none: their answers would lie on another canvas than the batch's labels.
    """
    shape = card.image_shape
    if (
        shape is None
        or card.beside
        or card.scaling == "pad"
        or shape == modality_of(manifest.layout).image_shape(manifest)
    ):
        return model
    rounding = 0.5 if "int" in model.inputs[0].dtype else 0.0  # The model's own cast cuts the fraction off.
    steps = [
        keras.Input(shape, dtype="uint8", name="image"),  # A Sequential does not hold its callers to this shape.
        layers.Rescaling([1.0] * shape.depth, rounding, name="grey_to_colour"),
        layers.Resizing(shape.height, shape.width, crop_to_aspect_ratio=True, antialias=True, name="to_trained_size"),
    ]
    return keras.Sequential([*steps, model], name=_NAME)


def as_trained(model: keras.Model) -> keras.Model:
    """The inverse of `for_default_batches`."""
    return model.layers[-1] if model.name == _NAME else model
