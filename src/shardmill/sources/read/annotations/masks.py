"""What the values in a source's masks stand for. Where they can be read in two ways, the ingest stops."""

from dataclasses import dataclass

import numpy as np

from shardmill.errors import DataError
from shardmill.schema.recipe import toml_value
from shardmill.schema.settings import LimitSettings
from shardmill.sources.parts import Part, Parts, stretches
from shardmill.sources.paths import folder_of
from shardmill.sources.read.annotations.class_files import ClassFile
from shardmill.sources.read.annotations.mask_reader import COLOURED, GREY, MaskReader, grey_ids, open_mask
from shardmill.sources.read.pictures import BadItem
from shardmill.sources.surveyor import Surveyor
from shardmill.storage.folder import Folder
from shardmill.targets.masks import IGNORED

_SAMPLE = 16
_WHITE = 0xFFFFFF
_LEAST_SHADE = 32  # Ids count up from 0 or 1. Greys that were chosen to be seen start far higher.
_MOST_COLOURS = 64


def mask_reader(files: Parts, classes: ClassFile, folder: Folder, surveyor: Surveyor) -> MaskReader:
    """The reader for these masks, with the names of their classes."""
    config = surveyor.config
    classes = _with_colours(classes, config.source.colours)
    names = classes.names
    if len(names) > IGNORED:  # A line for 255 makes no classes of the values below it.
        names = names[: max((at + 1 for at, name in enumerate(names[:IGNORED]) if name != str(at)), default=0)]
    sample = files.take(np.arange(0, len(files), max(1, len(files) // _SAMPLE)))
    if not classes.colours:
        _refuse_unlike_colours(sample, folder, surveyor)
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
    """`source.colours` gives each class its colour. A class with no name is called by that."""
    if not colours:
        return classes
    if classes.names and len(classes.names) != len(colours):
        raise DataError(f"source.colours has {len(colours)} colours, and {classes.file} {len(classes.names)} classes.")
    return classes._replace(names=classes.names or tuple(colours), colours=tuple(int(one[1:], 16) for one in colours))


def _setting_for(colours: set[int]) -> str:
    return f"source.colours={toml_value([f'#{colour:06x}' for colour in sorted(colours)]).replace(' ', '')}"


def _values(sample: Parts, files: Parts, classes: ClassFile, folder: Folder, surveyor: Surveyor) -> dict[str, set[int]]:
    """The sets of values in the masks, each by one mask's name. All are opened if a sample cannot tell what 255 is."""
    if _WHITE in classes.colours and not any(colour % GREY for colour in classes.colours):
        return {}
    count = _CountValues(folder, surveyor.config.limits, bool(classes.colours))
    for opened in (sample, files):
        pixels, found = np.zeros(256, np.int64), dict[frozenset[int], str]()
        of_one_bit: dict[frozenset[int], str] = {}
        for some in (list(opened.take(stretch)) for stretch in stretches(len(opened))):
            counted = surveyor.require("Read masks", count, tuple[dict[int, int], bool], some)
            for file, (counts, one_bit) in zip(some, counted, strict=True):
                pixels[list(counts)] += np.array(list(counts.values()), np.int64)
                (of_one_bit if one_bit else found).setdefault(frozenset(counts), file.name)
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
    """255 is ignored, unless it looks like a class: among shades such as 128, or in some masks where others have 1."""
    white = [name for name, own in values.items() if 255 in own]
    between = set().union(*values.values()) - {0, 255}
    in_place_of_1 = between == {1} and not any(1 in values[name] for name in white)
    if not white or not between or not (in_place_of_1 or min(between) >= _LEAST_SHADE):
        return
    if_class = (
        "save all the masks with the same value for it"
        if in_place_of_1
        else f"set {_setting_for({value * GREY for value in set().union(*values.values())})}"
    )
    raise DataError(
        f"The value 255 marks pixels to ignore, but in masks such as {white[0]} it looks like a class. If it is one, "
        f'{if_class}. If it is not, name the classes in a numbered classes.txt that ends with the line "255 void".'
    )


def _refuse_unlike_colours(sample: Parts, folder: Folder, surveyor: Surveyor) -> None:
    """Without a table of colours, a class is a value or a place in the palette. Some masks have neither.

    Programs that shrink PNGs give each file's palette its own order, so that one place has several colours.
    """
    files, first, cause = list(sample), dict[int, tuple[int, str]](), None
    palettes = surveyor.require("Read masks", _UsedColours(folder, surveyor.config.limits), dict[int, int], files)
    for file, palette in zip(files, palettes, strict=True):
        for value, colour in palette.items():
            earlier, name = first.setdefault(value, (colour, file.name))
            if value < 0:
                cause = f"Masks such as {file.name} are in colour"
            elif earlier != colour:
                cause = f"Place {value} of the palette is #{earlier:06x} in {name} and #{colour:06x} in {file.name}"
    if cause and sum(map(bool, palettes)) > len(files) / 2:
        colours = {colour for palette in palettes for colour in palette.values()}
        setting = f", or set {_setting_for(colours)}" if len(colours) <= _MOST_COLOURS else ""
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
        colours = np.asarray(mask.convert("RGBA")).reshape(-1, 4)[:, :3] @ np.array([1 << 16, 1 << 8, 1])
        if mask.mode != "P":
            used = np.unique(colours)[: _MOST_COLOURS + 1].tolist() if (colours % GREY).any() else []
            return {-1 - at: colour for at, colour in enumerate(used)}
        ids, places = np.unique(np.asarray(grey_ids(mask)), return_index=True)
        return dict(zip(ids.tolist(), colours[places].tolist(), strict=True))


@dataclass(frozen=True)
class _CountValues:
    """Counts a mask's pixels of each value, and says whether it has one bit for each.

    A mask that has no such values is left for the reader to reject.

    Where the classes `have_colours`, only a grey mask has values.
    """

    folder: Folder
    limits: LimitSettings
    have_colours: bool

    def __call__(self, file: Part) -> tuple[dict[int, int], bool]:
        try:
            mask = open_mask(self.folder.read(file.path), self.limits)
            counts = [] if self.have_colours and mask.mode in COLOURED else grey_ids(mask).histogram()
        except BadItem:
            return {}, False
        return {value: count for value, count in enumerate(counts) if count}, mask.mode == "1"
