"""A pretrained ResNet with a light decoder, which gives scores for each cell of a grid over the image.

stages    1/4   1/8   1/16   1/32      From the coarsest stage up, the features so far are enlarged and
           |     |      |      |       added to the next stage's. Coarse ones know what is there, and
scores <-  +  <- +  <-  +  <---'       fine ones where. The target says how fine its grid must be.
"""

from typing import Any

from keras import layers

from shardmill.models.networks.resnet import PretrainedResNet
from shardmill.targets.spatial_task import SpatialTask

_WIDTHS = {32: 96, 16: 96, 8: 96, 4: 48}  # By stride. The finest grid has the most cells to pay for.


class ResNetWithDecoder(PretrainedResNet):
    """A detector or a segmenter, as the target's last layer makes it."""

    name = "decoder"

    def trunk(self) -> tuple[Any, Any]:
        image = self.image_input()
        return image, self.stages(image)

    def head(self, features: Any) -> Any:
        target = self.objective.target
        assert isinstance(target, SpatialTask)
        x = None
        for (stride, width), stage in zip(_WIDTHS.items(), reversed(features), strict=True):
            if stride >= target.stride:
                x = _convolved(_joined(x, stage, width), width)
        return layers.Conv2D(self.outputs, 1, kernel_initializer="zeros")(_convolved(x, _WIDTHS[target.stride]))


def _joined(coarse: Any, stage: Any, width: int) -> Any:
    x = layers.BatchNormalization(momentum=0.9)(layers.Conv2D(width, 1, use_bias=False)(stage))
    if coarse is None:
        return x
    if coarse.shape[-1] != width:
        coarse = layers.Conv2D(width, 1, use_bias=False)(coarse)
    return layers.Add()([x, layers.Resizing(*x.shape[1:3])(coarse)])


def _convolved(x: Any, width: int) -> Any:
    x = layers.Conv2D(width, 3, padding="same", use_bias=False)(x)
    return layers.ReLU()(layers.BatchNormalization(momentum=0.9)(x))
