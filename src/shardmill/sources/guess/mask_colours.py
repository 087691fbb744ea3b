"""Masks whose classes are what they look like, and not their values. The recipe keeps their colours."""

import numpy as np

from shardmill.sources.guess.census import Census
from shardmill.sources.parts import Parts
from shardmill.sources.read.annotations.class_files import ClassFile
from shardmill.sources.read.annotations.mask_reader import GREY, LEAST_SHADE
from shardmill.sources.read.annotations.masks import MOST_COLOURS, palette_conflict, palettes_of, sample_of, values_of

_LEAST_STEP = 16


def colours_of_classes(census: Census, masks: Parts, classes: ClassFile) -> list[int]:
    """Each class's 0xRRGGBB, where the masks have shades of grey or palettes in different orders."""
    folder, surveyor = census.listing.folder, census.surveyor
    if classes.colours or classes.is_numbered or census.config.source.colours:
        return []
    palettes = [palette for _, palette in palettes_of(sample_of(masks), folder, surveyor)]
    if any(place < 0 for palette in palettes for place in palette):
        return []
    if any(palettes):
        every = list(palettes_of(masks, folder, surveyor))
        if palette_conflict(every):  # Names without colours would be in no known order.
            return [] if classes.names else _shared_colours([palette for _, palette in every])
        if any(colour != place * GREY for _, palette in every for place, colour in palette.items()):
            return []
    for some in (sample_of(masks), masks):
        shades = sorted({value for _, found in values_of(some, folder, surveyor) for value in found.counts})
        if not _are_shades(shades):
            return []
    # Beside uneven shades, 255 may as well be what is ignored.
    is_plain = len(classes.names) == len(shades) or (
        not classes.names and (shades[-1] < 255 or np.ptp(np.diff(shades)) <= 2)
    )
    return [shade * GREY for shade in shades] if is_plain else []


def _are_shades(values: list[int]) -> bool:
    """Whether values are greys chosen to be seen. Those lie far apart, as 0, 128 and 255 do, while ids count up."""
    between = [value for value in values if 0 < value < 255]
    if not between or len(values) < 2:
        return False
    return bool(np.diff(values).min() >= _LEAST_STEP and (between[0] >= LEAST_SHADE or len(between) > 2))


def _shared_colours(palettes: list[dict[int, int]]) -> list[int]:
    """The colours that the files share.

    There are none where each file seems to have its own: its places in its palette may then be ids.
    """
    colours = {colour for palette in palettes for colour in palette.values()}
    has_moved = len({pair for palette in palettes for pair in palette.items()}) > len(colours)
    return sorted(colours) if len(colours) <= MOST_COLOURS and (has_moved or len(colours) <= len(palettes) / 2) else []
