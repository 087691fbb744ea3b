"""The target of detection: a box and a class for each object."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from shardmill.records.arrays import list_lengths, whole
from shardmill.reports.sections import Section, Table, Text
from shardmill.targets.detections import areas
from shardmill.targets.spatial import LabelArray, Placement, SpatialTarget, colour_of, mirrored

if TYPE_CHECKING:
    from PIL.Image import Image

CROWD, DIFFICULT = 1, 2
"""The values of `crowd` for boxes that are ignored: one of many objects, and one that Pascal VOC calls difficult."""
IGNORED_PREFIX = "ignored_"
_AREAS = (32**2, 96**2)  # COCO's bounds between small, medium and large.
_MEASURED_RECORDS = 1000
_LEAST_IN_VIEW = 0.25  # Of a box's area.


class Boxes(SpatialTarget):
    """The target of boxes.

    `boxes` has ymin, xmin, ymax and xmax of each, from 0 to 1. `crowd` marks one that is ignored.
    """

    task = "detection"
    counted = "boxes"

    def label_arrays(self, height: int, width: int) -> dict[str, LabelArray]:
        arrays = {"boxes": LabelArray("float32", (None, 4)), "labels": LabelArray("int64", (None,))}
        return arrays | {IGNORED_PREFIX + name: array for name, array in arrays.items()}

    def placed_labels(self, records: pa.Table, placement: Placement) -> dict[str, np.ndarray]:
        """A batch's boxes on their canvases.

        Rows are padded with -1. A box is clipped to the canvas, and left out if little of it is there. Crowds and
        difficult objects are neither objects nor background, so they have arrays of their own.
        """
        owners, canvas = _owners(records), (placement.height, placement.width) * 2
        upright = mirrored(corners_in(records), placement.flipped[owners])
        moved = (upright * np.tile(placement.sizes, 2)[owners] + np.tile(placement.corners, 2)[owners]) / canvas
        clipped = moved.clip(0, 1)
        counts, classes = _values(records, "crowd") == 0, _values(records, "label")
        kept, ignored = counts & (areas(clipped) >= _LEAST_IN_VIEW * areas(moved)), ~counts & (areas(clipped) > 0)
        return {
            prefix + name: _by_record(values[some], owners[some], len(records))
            for prefix, some in (("", kept), (IGNORED_PREFIX, ignored))
            for name, values in (("boxes", clipped.astype(np.float32)), ("labels", classes.astype(np.int64)))
        }

    def labelled_areas(self, records: pa.Table) -> np.ndarray:
        """The box around each record's boxes. One that has none keeps its middle."""
        owners, corners = _owners(records), corners_in(records)
        around = np.full((len(records), 4), 0.5)
        around[owners] = corners
        np.minimum.at(around[:, :2], owners, corners[:, :2])
        np.maximum.at(around[:, 2:], owners, corners[:, 2:])
        return around

    def drawn(self, picture: "Image", record: dict[str, Any]) -> "Image":
        """The picture with its boxes.

        A record's `marks`, if it has them, are a word for each box. One with a word stands out, and shows it.
        """
        from PIL import ImageDraw

        draw = ImageDraw.Draw(picture)
        corners = np.reshape(record["boxes"], (-1, 4)) * np.tile([picture.height - 1, picture.width - 1], 2)
        for (top, left, bottom, right), label in zip(corners.tolist(), record["label"], strict=True):
            draw.rectangle((left, top, right, bottom), outline=colour_of(label), width=2)
        for (top, left, bottom, right), mark in zip(corners.tolist(), record.get("marks", ()), strict=False):
            if mark:
                draw.rectangle((left - 2, top - 2, right + 2, bottom + 2), outline="white", width=2)
                place = (min(left, picture.width - draw.textlength(mark)), max(top - 13, 0))
                x0, y0, x1, y1 = draw.textbbox(place, mark)
                draw.rectangle((x0 - 2, y0 - 2, x1 + 2, y1 + 2), fill="white")
                draw.text(place, mark, fill="black")
        return picture

    def statistics(self, records: Iterable[pa.Table]) -> list[Section]:
        counts, seen = np.zeros((len(self.classes), len(_AREAS) + 1), np.int64), 0
        for table in records:
            top, left, bottom, right = corners_in(table).T
            pixels = table["height"].to_numpy() * table["width"].to_numpy()
            covered = np.rint((bottom - top) * (right - left) * pixels[_owners(table)])
            np.add.at(counts, (_values(table, "label"), np.searchsorted(_AREAS, covered, side="right")), 1)
            seen += len(table)
            if seen >= _MEASURED_RECORDS:
                break
        rows = [[name, *sizes] for name, sizes in zip(self.classes, counts.tolist(), strict=True)]
        about = f"In {seen:,} records. A small box has under 32 × 32 stored pixels, and a large one 96 × 96 or more."
        return [Section("Boxes by size", [Text(about), Table(["class", "small", "medium", "large"], rows)])]

    def tfds_annotation(self, name: str) -> dict[str, Any] | None:
        tensor = {"shape": {"dimensions": ["-1", "4"]}, "dtype": "float32", "encoding": "none"}
        described = {"pythonClassName": "tensorflow_datasets.core.features.tensor_feature.Tensor", "tensor": tensor}
        return described if name == "boxes" else None


def corners_in(records: pa.Table) -> np.ndarray:
    """All the records' boxes, as rows of ymin, xmin, ymax and xmax."""
    return _values(records, "boxes").reshape(-1, 4)


def _by_record(values: np.ndarray, owners: np.ndarray, records: int) -> np.ndarray:
    """The values of some boxes, in a row for each record that is padded with -1."""
    slots = np.arange(len(owners)) - np.searchsorted(owners, owners)
    rows = np.full((records, int(slots.max(initial=0)) + 1, *values.shape[1:]), -1, values.dtype)
    rows[owners, slots] = values
    return rows


def _values(records: pa.Table, name: str) -> np.ndarray:
    return np.asarray(whole(records[name]).flatten().to_numpy())


def _owners(records: pa.Table) -> np.ndarray:
    """Each box's record."""
    return np.repeat(np.arange(len(records)), list_lengths(whole(records["label"])))
