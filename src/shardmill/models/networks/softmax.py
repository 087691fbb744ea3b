"""The network of the model `softmax`."""

from typing import Any

from keras import layers

from shardmill.models.networks.base import TrunkAndHead


class Linear(TrunkAndHead):
    """The pixels are the features."""

    name = "softmax"

    def trunk(self) -> tuple[Any, Any]:
        image = self.image_input()
        return image, layers.Flatten()(layers.Rescaling(1 / 255, offset=-0.5)(image))
