"""The networks of the models `softmax` and `cnn`."""

from typing import Any

from keras import layers

from shardmill.models.networks.base import TrunkAndHead


class SmallCnn(TrunkAndHead):
    """Four convolutions. Pooling comes before normalisation and activation, which on a CPU cost as much as they do."""

    name = "cnn"

    def trunk(self) -> tuple[Any, Any]:
        image = self.image_input()
        x = layers.Rescaling(1 / 255, offset=-0.5)(image)
        for filters, pools in ((32, True), (64, True), (96, False), (96, True)):
            x = layers.Conv2D(filters, 3, padding="same", use_bias=False)(x)
            x = layers.MaxPooling2D(padding="same")(x) if pools else x
            x = layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))
        return image, layers.Dropout(0.25)(layers.Flatten()(x))


class LinearOnPixels(TrunkAndHead):
    """A network whose features are the pixels."""

    name = "softmax"

    def trunk(self) -> tuple[Any, Any]:
        image = self.image_input()
        return image, layers.Flatten()(layers.Rescaling(1 / 255, offset=-0.5)(image))
