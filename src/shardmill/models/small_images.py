"""Models for small images, trained from scratch."""

import keras
from keras import layers

from shardmill.models.card import Card
from shardmill.models.head import finished


def softmax(card: Card) -> keras.Model:
    image = keras.Input(card.image_shape, dtype="uint8", name="image")
    pixels = layers.Flatten()(layers.Rescaling(1 / 255, offset=-0.5)(image))
    return keras.Model(image, finished(layers.Dense(card.outputs)(pixels), card), name="softmax")


def cnn(card: Card) -> keras.Model:
    """Pooling comes before normalisation and activation, which on a CPU cost as much as the convolutions."""
    image = keras.Input(card.image_shape, dtype="uint8", name="image")
    x = layers.Rescaling(1 / 255, offset=-0.5)(image)
    for filters, pools in ((32, True), (64, True), (96, False), (96, True)):
        x = layers.Conv2D(filters, 3, padding="same", use_bias=False)(x)
        x = layers.MaxPooling2D(padding="same")(x) if pools else x
        x = layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))
    x = layers.Dropout(0.25)(layers.Flatten()(x))
    return keras.Model(image, finished(layers.Dense(card.outputs)(x), card), name="cnn")
