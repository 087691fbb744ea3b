"""Make a mask file into a one-channel PNG of class ids, of its image's stored size."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from shardmill.schema.settings import LimitSettings
from shardmill.sources.media.pictures import BadItem, PictureHeader, is_plain_png, read_header, turned
from shardmill.sources.media.whole_files import ImageReader
from shardmill.sources.read.annotations.reader import AnnotatedReader, Annotation, turn_needed
from shardmill.sources.read.annotations.soft_edges import hardened, has_soft_edges
from shardmill.targets.masks import IGNORED

_FORMATS = ("PNG", "GIF", "BMP", "TIFF", "PPM", "JPEG")
_WHITE_16 = 0xFFFF
LEAST_SHADE = 32  # Ids count up from 0 or 1. Greys that were chosen to be seen start far higher.
GREY = 0x010101
COLOURED = ("P", "RGB", "RGBA")
"""The modes of masks that a table of colours is for."""
_IN_COLOUR = "a mask in colour needs a table of colours, such as class_dict.csv with the columns name, r, g and b"


def open_mask(data: bytes, limits: LimitSettings) -> Image.Image:
    """A mask file, decoded. Raises BadItem."""
    Image.MAX_IMAGE_PIXELS = None  # limits.megapixels takes its place.
    try:
        mask = Image.open(io.BytesIO(data), formats=_FORMATS)
        if mask.width * mask.height > limits.megapixels * 1e6:
            raise BadItem("its mask is above limits.megapixels")
        mask.load()
    except BadItem:
        raise
    except Exception:  # Pillow's decoders raise many kinds.
        raise BadItem("its mask is damaged, or is no PNG, GIF, BMP, TIFF or JPEG") from None
    if mask.format not in ("JPEG", "MPO"):
        return mask
    greys = mask.convert("L")
    if greys.getbbox() and not has_soft_edges(greys, lossy=True):
        raise BadItem("its mask is a JPEG, which keeps no values but black and white, and must be saved as PNG")
    return hardened(greys)


def grey_ids(mask: Image.Image) -> Image.Image:
    """A mask's own values: its greys, or its places in its palette. Raises BadItem."""
    if mask.mode == "L":
        return mask
    # A GIF always has a palette, and its writer packs the greys that are used into the first places.
    if mask.mode == "1" or (mask.format == "GIF" and _are_grey(np.reshape(mask.getpalette() or [], (-1, 3)))):
        return mask.convert("L")
    values = np.asarray(mask)
    if values.ndim == 3:
        if mask.mode.startswith("RGB") and not _are_grey(values):
            raise BadItem(_IN_COLOUR)
        if mask.mode.endswith("A") and np.ptp(values[..., -1]) and not np.ptp(values[..., 0]):
            raise BadItem("its mask is drawn in transparency alone, and must be saved in greys")
        values = values[..., 0]
    if values.dtype.kind in "iu" and 255 < values.max() <= _WHITE_16 and values.min() >= 0:
        values = _eight_bits(values)
    with np.errstate(invalid="ignore"):
        ids = values.astype(np.uint8)
    if (ids != values).any():
        raise BadItem("its mask has values that are no whole numbers from 0 to 255")
    return Image.fromarray(ids)


def _eight_bits(values: np.ndarray) -> np.ndarray:
    """16 bits in which 65535 stands for 255, beside ids or beside shades. Others, as objects' numbers, stay."""
    used = np.flatnonzero(np.bincount(values.ravel()))
    if used[used < _WHITE_16].max(initial=0) < 255:
        return np.minimum(values, 255)
    high = (values >> 8).astype(np.uint8)
    are_shades = used[used > 0][0] >> 8 >= LEAST_SHADE and np.diff(used).min(initial=_WHITE_16) >> 8 >= LEAST_SHADE // 2
    return high if are_shades or (used[-1] == _WHITE_16 and has_soft_edges(Image.fromarray(high))) else values


def _are_grey(colours: np.ndarray) -> bool:
    return bool((colours[..., :3] == colours[..., :1]).all())


def _ids_of_colours(mask: Image.Image, colours: tuple[int, ...]) -> tuple[Image.Image, int | None]:
    """Each pixel's place in `colours`, and the first colour that has none."""
    red, green, blue = np.moveaxis(np.asarray(mask.convert("RGB")).astype(np.int32), 2, 0)
    pixels, table = red << 16 | green << 8 | blue, np.array(colours)
    order = np.argsort(table)
    ids = order[np.searchsorted(table[order], pixels).clip(max=len(table) - 1)]
    unknown = table[ids] != pixels
    stranger = int(pixels[unknown][0]) if unknown.any() else None
    return Image.fromarray(np.where(unknown, IGNORED, ids).astype(np.uint8)), stranger


def _as_png(mask: Image.Image) -> bytes:
    Image.frombytes("L", mask.size, mask.tobytes()).save(out := io.BytesIO(), "PNG", compress_level=3)
    return out.getvalue()


@dataclass(frozen=True)
class PlainMaskReader(ImageReader):
    """Reads a mask that is no label, and keeps its own values."""

    def convert(self, content: bytes) -> Sequence[Any]:
        mask = grey_ids(open_mask(content, self.limits))
        mask = mask.resize(read_header(content, self.settings).stored_size, Image.Resampling.NEAREST)
        return _as_png(mask), mask.height, mask.width, 1


@dataclass(frozen=True)
class MaskReader(AnnotatedReader):
    """Reads images whose parts refer to a mask.

    `classes` name the ids, if the source does, and `colours` has their 0xRRGGBB. In `binary` masks, 255 is class 1.
    """

    classes: tuple[str, ...] = ()
    colours: tuple[int, ...] = ()
    binary: bool = False
    layout = ImageReader.layout.model_copy(update={"task": "segmentation"})
    has_amounts = True

    def annotation(self, detail: str, header: PictureHeader) -> Annotation:
        name, data = self.partner(detail, "mask")
        try:
            original = open_mask(data, self.limits)
            mask, faults = self._ids(original, name)
        except BadItem as reason:
            raise BadItem(f"{reason}: {name}") from None

        turn = turn_needed(header, mask.size, self.upright, name)
        return self.stored(mask, turn, header, faults, data if mask is original and is_plain_png(mask, data) else None)

    def stored(
        self, ids: Image.Image, turn: int, header: PictureHeader, faults: list[str], data: bytes | None = None
    ) -> Annotation:
        """Class ids, moved as their image is. `data` is a plain PNG of them, if there is one."""
        mask = turned(ids, turn)
        if mask.size != header.stored_size:
            mask = mask.resize(header.stored_size, Image.Resampling.NEAREST)
        if mask is not ids or data is None:
            data = _as_png(mask)
        pixels = {value: count for value, count in enumerate(mask.histogram()[:IGNORED]) if count}
        names = [self.classes[value] if self.classes else str(value) for value in pixels]
        return Annotation(names, {"mask": data}, list(pixels.values()), faults)

    def _ids(self, mask: Image.Image, name: str) -> tuple[Image.Image, list[str]]:
        """The mask as class ids, and what is ignored in it because no class stands for it."""
        if self.colours and (mask.mode in COLOURED or self._has_named_greys(mask)):
            mask, stranger = _ids_of_colours(mask if mask.mode in COLOURED else grey_ids(mask), self.colours)
            return mask, [] if stranger is None else [f"pixels of an unknown colour: #{stranger:06x} in {name}"]
        binary = self.binary or mask.mode == "1"
        mask = grey_ids(mask)
        counts = mask.histogram()
        if binary:
            if any(counts[1:255]) and not has_soft_edges(mask):
                raise BadItem("its mask has values besides 0 and 255, unlike the others")
            mask = hardened(mask).point([0] * 255 + [1])
            counts = mask.histogram()
        known = len(self.classes) or IGNORED
        if unknown := [value for value in range(known, IGNORED) if counts[value]]:
            kept = [*range(known), *[IGNORED] * (256 - known)]
            return mask.point(kept), [f"pixels of an unknown class: the value {unknown[0]} in {name}"]
        return mask, []

    def _has_named_greys(self, mask: Image.Image) -> bool:
        """Whether the table of colours is one of greys, and has each of the mask's. Those are then no ids."""
        if mask.mode in COLOURED or any(colour % GREY for colour in self.colours):
            return False
        return all(value * GREY in self.colours for value, count in enumerate(grey_ids(mask).histogram()) if count)
