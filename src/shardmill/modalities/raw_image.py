"""The modality of raw images: pixels that are stored as they are, as in MNIST and CIFAR."""

from typing import TYPE_CHECKING, Any

import pyarrow as pa

from shardmill.modalities.pictures import Pictures, stored_shape
from shardmill.schema.features import Feature
from shardmill.storage.manifest import Manifest

if TYPE_CHECKING:
    from PIL.Image import Image

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}


def has_one_depth(manifest: Manifest) -> bool:
    """Whether all of a version's images have the same number of channels."""
    return manifest.statistics["depth"].minimum == manifest.statistics["depth"].maximum


def without_alpha(table: pa.Table) -> pa.Table:
    """Raw images, with those that have an alpha channel laid on white, as a file's is."""
    from PIL import Image

    def on_white(record: dict[str, Any]) -> dict[str, Any]:
        if record["depth"] != 4:
            return record
        image = RawImages().picture(record)
        opaque = Image.composite(image.convert("RGB"), Image.new("RGB", image.size, "white"), image.getchannel("A"))
        return record | {"image_raw": opaque.tobytes(), "depth": 3}

    if 4 not in table["depth"].to_numpy():
        return table
    return pa.Table.from_pylist(list(map(on_white, table.to_pylist())), table.schema)


class RawImages(Pictures):
    """Raw images: a record's `image_raw` is a byte for each channel of each pixel, row by row."""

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
