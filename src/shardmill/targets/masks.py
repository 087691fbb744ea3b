"""The target of segmentation: a class for each pixel."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from shardmill.targets.spatial import LabelArray, Placement, SpatialTarget, colour_of

if TYPE_CHECKING:
    from PIL.Image import Image

IGNORED = 255
"""The value of a pixel that has no class."""


class Masks(SpatialTarget):
    """The target of masks. `mask` is a one-channel PNG of the image's size. A class's id is always its value there."""

    task = "segmentation"
    counted = "pixels"

    @classmethod
    def settle_classes(cls, found: Sequence[str], declared: Sequence[str], earlier: Sequence[str]) -> tuple[str, ...]:
        """The source's names, or else the values themselves. No id that the last version had is given up."""
        names = list(declared) or [str(value) for value in range(max(map(int, found), default=0) + 1)]
        for value in range(len(names), len(earlier)):
            names.append(earlier[value] if earlier[value] not in names else f"{earlier[value]} ({value})")
        return tuple(names)

    def label_arrays(self, height: int, width: int) -> dict[str, LabelArray]:
        return {"mask": LabelArray("uint8", (height, width))}

    def placed_labels(self, records: pa.Table, placement: Placement) -> dict[str, np.ndarray]:
        masks = np.full((len(records), placement.height, placement.width), IGNORED, np.uint8)
        places = zip(placement.on_canvas().tolist(), placement.in_view().tolist(), placement.flipped, strict=True)
        for canvas, data, (covered, area, flipped) in zip(masks, records["mask"].to_pylist(), places, strict=True):
            top, left, bottom, right = covered
            ids = _scaled(data, right - left, bottom - top, area)
            canvas[top:bottom, left:right] = ids[:, ::-1] if flipped else ids
        return {"mask": masks}

    def drawn(self, picture: "Image", record: dict[str, Any]) -> "Image":
        from PIL import Image

        ids, pixels = _scaled(record["mask"], *picture.size), np.asarray(picture)
        colours = np.array([colour_of(value) for value in range(256)], np.uint8)[ids]
        return Image.fromarray(np.where((ids == IGNORED)[..., None], pixels, pixels // 2 + colours // 2))

    def tfds_annotation(self, name: str) -> dict[str, Any]:
        return {
            "pythonClassName": "tensorflow_datasets.core.features.image_feature.Image",
            "image": {"shape": {"dimensions": ["-1", "-1", "1"]}, "dtype": "uint8", "encodingFormat": "png"},
        }


def _scaled(data: bytes, width: int, height: int, area: Sequence[float] = (0, 0, 1, 1)) -> np.ndarray:
    """An area of a stored mask at a size. Each pixel takes its nearest one's id, since a mean of ids is no class."""
    from shardmill.records.png import png_pixels

    ids = png_pixels(data)[..., 0]
    top, left, bottom, right = area
    rows = (top + (bottom - top) * (np.arange(height) + 0.5) / height) * ids.shape[0]
    columns = (left + (right - left) * (np.arange(width) + 0.5) / width) * ids.shape[1]
    return ids.take(rows.astype(np.intp), axis=0).take(columns.astype(np.intp), axis=1)
