"""The modality of raw images: pixels that are stored as they are, as in MNIST and CIFAR."""

from typing import TYPE_CHECKING, Any

from shardmill.modalities.pictures import Pictures, stored_shape
from shardmill.schema.features import Feature
from shardmill.storage.manifest import Manifest

if TYPE_CHECKING:
    from PIL.Image import Image

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def has_one_depth(manifest: Manifest) -> bool:
    """Whether all of a version's images have the same number of channels."""
    return manifest.statistics["depth"].minimum == manifest.statistics["depth"].maximum


class RawImages(Pictures):
    """A record's `image_raw` is a byte for each channel of each pixel, row by row."""

    batcher = "shardmill.feed.images:RawImageBatcher"

    def picture(self, record: dict[str, Any]) -> "Image":
        from PIL import Image

        return Image.frombytes(_MODES[record["depth"]], (record["width"], record["height"]), record["image_raw"])

    def tfds_feature(self, feature: Feature, manifest: Manifest) -> dict[str, Any] | None:
        shape = stored_shape(manifest)
        if feature.name != "image_raw" or shape is None or not has_one_depth(manifest):
            return None
        return {
            "pythonClassName": "tensorflow_datasets.core.features.tensor_feature.Tensor",
            "tensor": {"shape": {"dimensions": list(map(str, shape))}, "dtype": "uint8", "encoding": "bytes"},
        }
