"""Tables whose rows are images: raw pixels with their shape, or an encoded file in a column."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.records.arrays import BINARY
from shardmill.records.hashes import contents_of, row_hashes
from shardmill.schema.features import Feature, KindName
from shardmill.schema.settings import ImageSettings, LimitSettings
from shardmill.sources.columns.evidence import Evidence
from shardmill.sources.media.pictures import BadItem, prepare_picture
from shardmill.sources.media.raw_images import RAW_BODY
from shardmill.sources.media.whole_files import IMAGE_BODY

_SHAPES = (("height", "width", "depth"), ("row", "col", "depth"), ("rows", "cols", "depth"))


@dataclass(frozen=True)
class ImageColumns:
    """The columns of a table that hold its images.

    `shape` names the columns of height, width and depth. An encoded image has none.
    """

    column: str
    shape: tuple[str, ...]
    settings: ImageSettings

    @property
    def kind(self) -> KindName:
        """The modality of such a table."""
        return "raw_image" if self.shape else "image"

    @property
    def features(self) -> tuple[Feature, ...]:
        """What an image is stored as."""
        return RAW_BODY if self.shape else IMAGE_BODY

    @property
    def replaced(self) -> set[str]:
        """The columns that those features stand in for."""
        return {self.column, *(feature.name for feature in self.features)}

    def convert(self, values: Mapping[str, pa.Array], limits: LimitSettings) -> tuple[list[pa.Array], dict[int, str]]:
        """The columns of `features`, and the reason for each row that is no image."""
        data = values[self.column].cast(BINARY)
        if self.shape:
            height, width, depth = (values[name].fill_null(0).to_numpy() for name in self.shape)
            sizes = pc.binary_length(data).fill_null(0).to_numpy()
            wrong = (height * width * depth != sizes) | (np.minimum(height, width) < 1) | ~np.isin(depth, (1, 3, 4))
            reason = f"{self.column} is not {' x '.join(self.shape)} bytes, with a depth of 1, 3 or 4"
            return [data, *(values[name] for name in self.shape)], dict.fromkeys(np.flatnonzero(wrong).tolist(), reason)
        rows, reasons = [], {}
        for at, encoded in enumerate(data.to_pylist()):
            try:
                rows.append(tuple(prepare_picture(encoded or b"", self.settings, limits)))
            except BadItem as reason:
                rows.append((b"", 0, 0, 0))
                reasons[at] = str(reason)
        images, *sizes = zip(*rows, strict=True)
        return [pa.array(images, BINARY), *(pa.array(size, pa.int64()) for size in sizes)], reasons

    def inputs(self, values: Mapping[str, pa.Array], made: Mapping[str, pa.Array], alone: bool) -> np.ndarray | None:
        """A hash of each image as the source has it. Raw pixels that are `alone` in their body need none."""
        if not self.shape:
            return contents_of(values[self.column].cast(BINARY).fill_null(b""))[:, 0]
        return None if alone else row_hashes(RAW_BODY, made)


def find_images(evidence: Mapping[str, Evidence], settings: ImageSettings) -> ImageColumns | None:
    """The one column of image files, or else raw pixels with their shape, if the table has either."""

    def fits(name: str, reading: str) -> bool:
        return name in evidence and reading in (evidence[name].fits or ()) and not evidence[name].repeated

    encoded = [name for name in evidence if fits(name, "picture")]
    if len(encoded) == 1:
        return ImageColumns(encoded[0], (), settings)
    shape = next((names for names in _SHAPES if all(fits(name, "int64/point") for name in names)), None)
    return ImageColumns("image_raw", shape, settings) if shape and fits("image_raw", "bytes") else None
