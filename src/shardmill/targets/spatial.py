"""What boxes and masks share: they lie on an image, move with its pixels, and can be drawn on it."""

import colorsys
from abc import abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.reports.sections import Section
from shardmill.targets.annotated import AnnotatedTarget

if TYPE_CHECKING:
    from PIL.Image import Image


class Placement(NamedTuple):
    """Where a batch's images lie on their `height` by `width` canvases.

    Each is scaled to its row of `sizes`, mirrored if it is `flipped`, and laid with its top left at its row of
    `corners`, in whole pixels. It may reach over the canvas's edge.
    """

    height: int
    width: int
    sizes: np.ndarray
    corners: np.ndarray
    flipped: np.ndarray

    def on_canvas(self) -> np.ndarray:
        """The pixels that each image covers: top, left, bottom and right."""
        return np.hstack([self.corners, self.corners + self.sizes]).clip(0, (self.height, self.width) * 2)

    def in_view(self) -> np.ndarray:
        """The part of each stored image that lies there, likewise, from 0 to 1."""
        return mirrored((self.on_canvas() - np.tile(self.corners, 2)) / np.tile(self.sizes, 2), self.flipped)


def mirrored(boxes: np.ndarray, which: np.ndarray) -> np.ndarray:
    """Rows of top, left, bottom and right from 0 to 1, of which some are flipped from left to right."""
    return np.where(which[:, None], boxes[:, [0, 3, 2, 1]] * (1, -1, 1, -1) + (0, 1, 0, 1), boxes)


class LabelArray(NamedTuple):
    """The type of one of a batch's label arrays, and its shape for one record. None is a length that varies."""

    dtype: str
    shape: tuple[int | None, ...]


class SpatialTarget(AnnotatedTarget):
    """A label that says where things are. Its images are padded and not cropped, so that none of it is lost."""

    batch_dtype = None  # The labels are made with the images, by `placed_labels`.
    counted: ClassVar[str]
    """What its class counts are of, in the plural."""

    @abstractmethod
    def label_arrays(self, height: int, width: int) -> dict[str, LabelArray]:
        """What `placed_labels` gives, by name. The feed hands on a single array without its name."""

    @abstractmethod
    def placed_labels(self, records: pa.Table, placement: Placement) -> dict[str, np.ndarray]:
        """The labels of a batch's records, moved to where their images lie."""

    def labelled_areas(self, records: pa.Table) -> np.ndarray:
        """The part of each image that a zoom must keep in view: top, left, bottom and right, from 0 to 1."""
        return np.tile([0.0, 0.0, 1.0, 1.0], (len(records), 1))

    @abstractmethod
    def drawn(self, picture: "Image", record: dict[str, Any]) -> "Image":
        """A record's RGB picture, at any scale, with its label drawn on it."""

    def statistics(self, records: Iterable[pa.Table]) -> list[Section]:
        """What a report says of the labels besides their class counts. It need not read all the `records`."""
        return []


def colour_of(class_id: int) -> tuple[int, int, int]:
    """A class's colour in reports. Steps of the golden angle keep neighbours apart."""
    red, green, blue = colorsys.hsv_to_rgb(class_id * 0.618 % 1, 0.9, (1.0, 0.75, 0.55)[class_id // 5 % 3])
    return round(red * 255), round(green * 255), round(blue * 255)
