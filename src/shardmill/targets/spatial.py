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
    """Where a batch's images lie on their `height` by `width` canvases: at the top left, each in its `sizes`."""

    height: int
    width: int
    sizes: np.ndarray


class LabelArray(NamedTuple):
    """The type of one of a batch's label arrays, and its shape for one record. None is a length that varies."""

    dtype: str
    shape: tuple[int | None, ...]


class SpatialTarget(AnnotatedTarget):
    """A label that says where things are. Its images are padded and never cropped, so that none of it is lost."""

    batch_dtype = None  # The labels are made with the images, by `placed_labels`.
    counted: ClassVar[str]
    """What its class counts are of, in the plural."""

    @abstractmethod
    def label_arrays(self, height: int, width: int) -> dict[str, LabelArray]:
        """What `placed_labels` gives, by name. The feed hands on a single array without its name."""

    @abstractmethod
    def placed_labels(self, records: pa.Table, placement: Placement) -> dict[str, np.ndarray]:
        """The labels of a batch's records, moved to where their images lie."""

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
