"""Paint an image's mask from its *regions*: the outlines or run lengths of its objects."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from PIL import Image

from shardmill.errors import DataError
from shardmill.sources.media.pictures import BadItem, PictureHeader
from shardmill.sources.read.annotations.box_reader import NO_BOXES
from shardmill.sources.read.annotations.mask_reader import MaskReader
from shardmill.sources.read.annotations.reader import Annotation, turn_needed
from shardmill.sources.read.annotations.runs import MOST_RUNS, TOO_MANY, runs_in_counts, runs_in_outline, runs_in_pairs
from shardmill.targets.masks import IGNORED

BACKGROUND = "background"
COCO_MASKS, DOWN_COLUMNS, ALONG_ROWS = REGION_FORMATS = ("coco_masks", "rle_columns", "rle_rows")


class Region(NamedTuple):
    """An object's place in its file, its class or None to be ignored, and its pixels as its format spells them."""

    place: str
    name: str | None
    pixels: str


@dataclass
class ImageRegions:
    """What `file` says of one image. `size` is width and height."""

    file: str
    size: tuple[int, int] | None = None
    regions: list[Region] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    @property
    def is_filled(self) -> bool:
        """Whether it says anything of its image."""
        return bool(self.regions or self.faults)

    def as_detail(self) -> str:
        """These regions, as their image's `JoinedDetail.annotation`."""
        return json.dumps([self.file, self.size, self.regions, self.faults], separators=(",", ":"))

    @classmethod
    def from_detail(cls, detail: str) -> "ImageRegions":
        """The inverse of `as_detail`."""
        if detail == NO_BOXES:
            return cls("")
        file, size, regions, faults = json.loads(detail)
        return cls(file, tuple(size) if size else None, [Region(*region) for region in regions], faults)


def region_classes(names: Iterable[str], earlier: Sequence[str]) -> tuple[str, ...]:
    """The background, and then the classes. Those of the last version keep their ids."""
    classes = tuple(dict.fromkeys([*(earlier or [BACKGROUND]), *names]))
    if len(classes) > IGNORED:
        raise DataError(
            f"The annotations have {len(classes):,} classes with the background, and a mask holds {IGNORED}."
        )
    return classes


@dataclass(frozen=True)
class RegionReader(MaskReader):
    """Reads images whose parts carry `ImageRegions` in one `format`. `names` give the class for what each is called."""

    format: str = COCO_MASKS
    names: tuple[tuple[str, str], ...] = ()

    def annotation(self, detail: str, header: PictureHeader) -> Annotation:
        found = ImageRegions.from_detail(detail)
        turn = turn_needed(header, found.size, self.upright if found.regions else True, found.file)
        width, height = header.size if turn == 1 else header.size_in_file
        ids, layers, count = {cell: self.classes.index(name) for cell, name in self.names}, [], 0
        for place, name, pixels in found.regions:
            try:
                runs = self._runs(pixels, width, height)
                if (count := count + len(runs)) > MOST_RUNS:
                    raise ValueError(TOO_MANY)
            except ValueError as error:
                raise BadItem(f"its mask cannot be drawn ({error}): {place} of {found.file}") from None
            if name is not None and name not in ids:
                found.faults.append(f"pixels of an unknown class: {place} ({name}) of {found.file}")
            layers.append((ids.get(name or "", IGNORED), runs))
        # What is ignored lies at the bottom, and a smaller object on a larger, as a cup stands on a table.
        layers.sort(key=lambda layer: (layer[0] != IGNORED, -int(np.diff(layer[1]).sum())))
        flat = np.zeros(width * height, np.uint8)
        for value, runs in layers:
            for start, stop in runs.tolist():
                flat[start:stop] = value
        mask = flat.reshape((height, width), order="C" if self.format == ALONG_ROWS else "F")
        return self.stored(Image.fromarray(np.ascontiguousarray(mask)), turn, header, found.faults)

    def _runs(self, pixels: str, width: int, height: int) -> np.ndarray:
        """Raises ValueError."""
        if self.format != COCO_MASKS:
            return runs_in_pairs(pixels, width * height)
        from shardmill.sources.read.annotations.runs import RunLengths, segmentation_in

        found = segmentation_in(pixels)
        if isinstance(found, RunLengths):
            if found.size != (height, width):
                raise ValueError(f"its run lengths are for {found.size[1]} x {found.size[0]} pixels")
            return runs_in_counts(found.counts, width * height)
        runs, count = [np.empty((0, 2), np.int64)], 0
        for outline in found:
            runs.append(runs_in_outline(outline, width, height))
            if (count := count + len(runs[-1])) > MOST_RUNS:
                raise ValueError(TOO_MANY)
        return np.vstack(runs)
