"""What the values in a source's masks stand for. Where they can be read in two ways, the ingest stops."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shardmill.errors import DataError
from shardmill.schema.recipe import toml_value
from shardmill.schema.settings import LimitSettings
from shardmill.sources.files.paths import folder_of
from shardmill.sources.media.pictures import BadItem
from shardmill.sources.parts import Part, Parts, stretches
from shardmill.sources.read.annotations.class_files import ClassFile
from shardmill.sources.read.annotations.mask_reader import COLOURED, GREY, LEAST_SHADE, MaskReader, grey_ids, open_mask
from shardmill.sources.read.annotations.soft_edges import has_soft_edges
from shardmill.sources.surveyor import Surveyor
from shardmill.storage.folder import Folder
from shardmill.targets.masks import IGNORED

_SAMPLE = 16
_AS_NUMBER = np.array([1 << 16, 1 << 8, 1])
_WHITE = 0xFFFFFF
MOST_COLOURS = 64


class MaskValues(NamedTuple):
    """A mask's pixels of each value, whether it has one bit for each, and whether its greys are only soft edges."""

    counts: dict[int, int]
    one_bit: bool = False
    is_soft: bool = False


def sample_of(files: Parts) -> Parts:
    """A few masks, evenly spread."""
    return files.take(np.arange(0, len(files), max(1, len(files) // _SAMPLE)))


def values_of(
    files: Parts, folder: Folder, surveyor: Surveyor, have_colours: bool = False
) -> Iterator[tuple[str, MaskValues]]:
    """Each mask's name and values."""
    look = _CountValues(folder, surveyor.config.limits, have_colours)
    for some in (list(files.take(stretch)) for stretch in stretches(len(files))):
        yield from zip(
            (file.name for file in some), surveyor.require("Read masks", look, MaskValues, some), strict=True
        )


def palettes_of(files: Parts, folder: Folder, surveyor: Surveyor) -> Iterator[tuple[str, dict[int, int]]]:
    """Each mask's name, and the 0xRRGGBB of the places that it uses in its palette, as `_UsedColours` gives them."""
    look = _UsedColours(folder, surveyor.config.limits)
    for some in (list(files.take(stretch)) for stretch in stretches(len(files))):
        found = surveyor.require("Read masks", look, dict[int, int], some)
        yield from zip((file.name for file in some), found, strict=True)


def palette_conflict(palettes: Iterable[tuple[str, dict[int, int]]]) -> str | None:
    """What shows that places in these palettes are no classes: one place has two colours, or one colour two places.

    Programs that shrink PNGs give each file's palette its own order.
    """
    at_place, of_colour = dict[int, tuple[int, str]](), dict[int, tuple[int, str]]()
    moved, told_apart = dict[int, str](), set[int]()
    for name, palette in palettes:
        for place, colour in (pair for pair in palette.items() if pair[0] >= 0):
            if (first := at_place.setdefault(place, (colour, name)))[0] != colour:
                return f"Place {place} of the palette is #{first[0]:06x} in {first[1]} and #{colour:06x} in {name}"
            if (first := of_colour.setdefault(colour, (place, name)))[0] != place:
                moved[colour] = f"#{colour:06x} is place {first[0]} of the palette in {first[1]} and {place} in {name}"
        told_apart |= {colour for colour, count in Counter(palette.values()).items() if count > 1}
    # Where one file has a colour at two places, only those tell its classes apart.
    return next((cause for colour, cause in moved.items() if colour not in told_apart), None)


def mask_reader(files: Parts, classes: ClassFile, folder: Folder, surveyor: Surveyor) -> MaskReader:
    """The reader for these masks, with the names of their classes."""
    config = surveyor.config
    classes = _with_colours(classes, config.source.colours)
    names = classes.names
    if len(names) > IGNORED:  # A line for 255 makes no classes of the values below it.
        names = names[: max((at + 1 for at, name in enumerate(names[:IGNORED]) if name != str(at)), default=0)]
    sample = sample_of(files)
    if not classes.colours:
        _refuse_unlike_colours(sample, files, folder, surveyor)
    values = _values(sample, files, classes, folder, surveyor)
    binary = _black_and_white(values) and len(names) <= 2
    if _black_and_white(values) and 2 < len(classes.names) <= IGNORED:
        raise DataError(
            f"The masks hold 0 and 255 alone, and {classes.file} names {len(names)} classes, so nothing says "
            "which of them 255 is. Name two classes there, or save the masks with class ids."
        )
    if binary and len(classes.names) > IGNORED:
        binary = len(names) == 1  # Beside two other classes, 255 is what is ignored.
        names += classes.names[IGNORED : IGNORED + binary]
    elif binary and len(names) < 2:
        names = ("background", *(names or ["foreground"]))
    if not binary and len(classes.names) <= IGNORED and not classes.colours:
        _refuse_white_class(values)
    colours = classes.colours[:IGNORED]
    return MaskReader(folder, config.limits, config.image, True, config.source.upright, names, colours, binary)


def _with_colours(classes: ClassFile, colours: list[str] | None) -> ClassFile:
    """The classes, with the colours that `source.colours` gives them. A class with no name is called by its colour."""
    if not colours:
        return classes
    if classes.names and len(classes.names) != len(colours):
        raise DataError(f"source.colours has {len(colours)} colours, and {classes.file} {len(classes.names)} classes.")
    return classes._replace(names=classes.names or tuple(colours), colours=tuple(int(one[1:], 16) for one in colours))


def _setting_for(colours: Iterable[int]) -> str:
    return f"source.colours={toml_value([f'#{colour:06x}' for colour in colours]).replace(' ', '')}"


def _values(sample: Parts, files: Parts, classes: ClassFile, folder: Folder, surveyor: Surveyor) -> dict[str, set[int]]:
    """The sets of values in the masks, each by one mask's name. All are opened if a sample cannot tell what 255 is."""
    if _WHITE in classes.colours and not any(colour % GREY for colour in classes.colours):
        return {}
    for opened in (sample, files):
        pixels, found = np.zeros(256, np.int64), dict[frozenset[int], str]()
        of_one_bit: dict[frozenset[int], str] = {}
        soft, with_greys = list[str](), 0
        for name, (counts, one_bit, is_soft) in values_of(opened, folder, surveyor, bool(classes.colours)):
            pixels[list(counts)] += np.array(list(counts.values()), np.int64)
            (of_one_bit if one_bit else found).setdefault(frozenset(counts), name)
            soft += [name] * is_soft
            with_greys += bool(counts.keys() - {0, 255})
        if len(soft) > with_greys / 2 and (len(classes.names) <= 2 or len(classes.names) > IGNORED):
            return {soft[0]: {0, 255}}
        in_colour = bool(classes.colours) and not pixels.any()
        may_be_ids = len(classes.names) > 2 and not pixels[1:255].any()
        if in_colour or (np.count_nonzero(pixels) > 1 and not may_be_ids):
            break
    between, outer = np.count_nonzero(pixels[1:255]), (pixels[0] + pixels[255]) / max(1, pixels.sum())
    named = len(classes.names) > between
    if not named and between > 16 and pixels[128:255].any() and (between > 200 or (pixels[255] and outer > 0.5)):
        raise DataError(
            f"The masks in {folder_of(next(iter(files)).name) or 'the source'} have {np.count_nonzero(pixels)} shades, "
            "as those with blurred edges do, so their values are no class ids. Save them with one value for each class."
        )
    # White in a mask of one bit is whatever class the others have.
    return {name: set(values) for values, name in (found if set().union(*found) - {0} else of_one_bit | found).items()}


def _black_and_white(values: dict[str, set[int]]) -> bool:
    """Whether the masks are of 0 and 255 alone. The reader rejects any that then differs."""
    return set().union(*values.values()) - {0} == {255}


def _refuse_white_class(values: dict[str, set[int]]) -> None:
    """Refuse masks in which 255, the value to ignore, looks like a class.

    It does among shades such as 128, or in some masks where others have 1.
    """
    white = [name for name, own in values.items() if 255 in own]
    between = set().union(*values.values()) - {0, 255}
    in_place_of_1 = between == {1} and not any(1 in values[name] for name in white)
    if not white or not between or not (in_place_of_1 or min(between) >= LEAST_SHADE):
        return
    if_class = (
        "save all the masks with the same value for it"
        if in_place_of_1
        else f"set {_setting_for(value * GREY for value in sorted(set().union(*values.values())))}"
    )
    raise DataError(
        f"The value 255 marks pixels to ignore, but in masks such as {white[0]} it looks like a class. If it is one, "
        f'{if_class}. If it is not, name the classes in a numbered classes.txt that ends with the line "255 void".'
    )


def _refuse_unlike_colours(sample: Parts, files: Parts, folder: Folder, surveyor: Surveyor) -> None:
    """Refuse masks whose colours name no class.

    Without a table of colours, a class is a value or a place in the palette, and some masks have neither.
    """
    palettes = list(palettes_of(sample, folder, surveyor))
    if sum(bool(palette) for _, palette in palettes) <= len(palettes) / 2:
        return
    if in_colour := [name for name, palette in palettes if min(palette, default=0) < 0]:
        cause: str | None = f"Masks such as {in_colour[-1]} are in colour"
    else:  # Any one file may have another order.
        cause = palette_conflict(palettes := list(palettes_of(files, folder, surveyor)))
    if cause:
        places: dict[int, int] = {}
        for _, palette in palettes:
            places = {colour: max(0, place) for place, colour in palette.items()} | places
        colours = sorted(places, key=lambda colour: (places[colour], colour))
        setting = f", or set {_setting_for(colours)}" if len(colours) <= MOST_COLOURS else ""
        raise DataError(
            f"{cause}, and nothing says which class each colour is. Give a table of colours, such as class_dict.csv "
            f"with the columns name, r, g and b{setting}."
        )


@dataclass(frozen=True)
class _UsedColours:
    """Gives the 0xRRGGBB of each id in a mask that has a palette. Those of a mask in colour get ids below 0."""

    folder: Folder
    limits: LimitSettings

    def __call__(self, file: Part) -> dict[int, int]:
        try:
            mask = open_mask(self.folder.read(file.path), self.limits)
        except BadItem:
            return {}
        if mask.mode not in COLOURED:
            return {}
        if mask.mode != "P":
            colours = np.asarray(mask.convert("RGBA")).reshape(-1, 4)[:, :3] @ _AS_NUMBER
            used = np.unique(colours)[: MOST_COLOURS + 1].tolist() if (colours % GREY).any() else []
            return {-1 - at: colour for at, colour in enumerate(used)}
        palette = (np.reshape([*(mask.getpalette() or []), *[0] * 768][:768], (-1, 3)) @ _AS_NUMBER).tolist()
        ids = grey_ids(mask)
        used = [at for at, count in enumerate(ids.histogram()) if count]
        if mask.format == "GIF" and not any(colour % GREY for colour in palette):
            return {value: value * GREY for value in used}
        return {at: palette[at] for at in used}


@dataclass(frozen=True)
class _CountValues:
    """Gives a mask's `MaskValues`. A mask that has none is left for the reader to reject.

    Where the classes `have_colours`, only a grey mask has values.
    """

    folder: Folder
    limits: LimitSettings
    have_colours: bool

    def __call__(self, file: Part) -> MaskValues:
        try:
            mask = open_mask(self.folder.read(file.path), self.limits)
            if self.have_colours and mask.mode in COLOURED:
                return MaskValues({})
            ids = grey_ids(mask)
        except BadItem:
            return MaskValues({})
        counts = {value: count for value, count in enumerate(ids.histogram()) if count}
        return MaskValues(counts, mask.mode == "1", has_soft_edges(ids))
