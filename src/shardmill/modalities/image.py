"""The modality of photos: images that are stored as JPEG or PNG files."""

import io
from typing import TYPE_CHECKING, Any

from shardmill.modalities.pictures import Pictures
from shardmill.schema.features import Feature
from shardmill.storage.manifest import Manifest

if TYPE_CHECKING:
    from PIL.Image import Image


class EncodedImages(Pictures):
    """Photos: a record's `image` is a JPEG or a PNG, of any size."""

    conversion_sections = ("image",)

    def picture(self, record: dict[str, Any]) -> "Image":
        from PIL import Image

        return Image.open(io.BytesIO(record["image"]))

    def tfds_feature(self, feature: Feature, manifest: Manifest) -> dict[str, Any] | None:
        if feature.name != "image":
            return None
        depth = int(manifest.statistics["depth"].maximum or 3)
        return {
            "pythonClassName": "tensorflow_datasets.core.features.image_feature.Image",
            "image": {"shape": {"dimensions": ["-1", "-1", str(depth)]}, "dtype": "uint8"},
        }
