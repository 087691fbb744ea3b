"""Masks: for each image, a picture with the same stem whose values are class ids."""

import re
from dataclasses import dataclass

import numpy as np

from shardmill.errors import DataError
from shardmill.schema.notice import Notice
from shardmill.schema.settings import LimitSettings
from shardmill.sources.joined.keys import stem_of
from shardmill.sources.parts import Part
from shardmill.sources.paths import folder_of, words_in
from shardmill.sources.read.annotations.class_files import NAMES_FILE, ClassFile, read_classes
from shardmill.sources.read.annotations.findings import Findings
from shardmill.sources.read.annotations.images import MASK_SUFFIX, Images
from shardmill.sources.read.annotations.mask_reader import COLOURED, GREY, MaskFile, MaskReader, grey_ids, open_mask
from shardmill.sources.read.pictures import BadItem
from shardmill.storage.folder import Folder
from shardmill.targets.masks import IGNORED

_LOSSLESS = re.compile(r"\.(png|gif|bmp|tiff?|p[bgp]m)$", re.IGNORECASE)
_CLASS_FILE = re.compile(
    NAMES_FILE.pattern + r"|(^|/)(class_dict|_?classes|labelmap|(label_)?colou?rs)\.(csv|txt)$", re.IGNORECASE
)
_TABLE = re.compile(r"\.([ct]sv|jsonl?|parquet|xlsx)$|^[^.]*\.txt$", re.IGNORECASE)  # Not README.dataset.txt.
_MASK_WORDS = {"mask", "masks", "label", "labels", "annotations", "gt", "trimaps", "segmentation"}
_SAMPLE = 16
_WHITE = 0xFFFFFF
_LEAST_SHADE = 32  # Ids count up from 0 or 1. Greys that were chosen to be seen start far higher.


def find(images: Images) -> Findings | None:
    """The source's masks, if it has them."""
    images = _with_other_masks(images)
    files = images.named(file for file in images.pictures if file.path in images.masks)
    files = [file for file in files if _LOSSLESS.search(file.path)]
    files = [file for file in files if "segmentationclass/" in file.path.lower()] or files  # VOC's others are objects.
    own, strays = images.paired(files)
    if not images.covered_by(own):
        return None
    config, classes = images.config, read_classes(images, _CLASS_FILE)
    names = classes.names
    if len(names) > IGNORED:  # A line for 255 makes no classes of the values below it.
        names = names[: max((at + 1 for at, name in enumerate(names[:IGNORED]) if name != str(at)), default=0)]
    values = _values(list(own.values()), classes, images)
    binary = _black_and_white(values) and len(names) <= 2
    if _black_and_white(values) and 2 < len(classes.names) <= IGNORED:
        raise DataError(
            f"The masks hold 0 and 255 alone, and {classes.files[0].name} names {len(names)} classes, so nothing says "
            "which of them 255 is. Name two classes there, or save the masks with class ids."
        )
    if binary and len(classes.names) > IGNORED:
        binary = len(names) == 1  # Beside two other classes, 255 is what is ignored.
        names += classes.names[IGNORED : IGNORED + binary]
    elif binary and len(names) < 2:
        names = ("background", *(names or ["foreground"]))
    folder, colours = images.listing.folder, classes.colours[:IGNORED]
    reader = MaskReader(folder, config.limits, config.image, True, config.source.upright, names, colours, binary)
    found = Findings("masks", reader, [*own.values(), *classes.files], names, lists="segmentation", among=images)
    if not binary and len(classes.names) <= IGNORED:
        found.warnings = _warn_of_white(values)
    if not colours:
        found.warnings += _warn_of_palettes(list(own.values()), images)
    for path, file in own.items():
        found.add(path, file.with_detail(MaskFile(file.path, file.size, file.stamp)).detail)
    found.reject_strays(strays, images)
    return found


def _with_other_masks(images: Images) -> Images:
    """Masks may lie among their images, with a suffix. Where a setting asks for them, they may lie in more folders."""
    if images.config.source.labels:
        masks = {file.path for file in images.named(images.pictures)}
    elif images.masks or (not images.asked and _may_have_labels(images)):
        return images
    else:
        masks = {file.path for file in images.pictures if MASK_SUFFIX.search(file.path)}
        stems = {stem_of(file.path) for file in images.pictures}
        if stems.isdisjoint(stem_of(MASK_SUFFIX.sub("", path)) for path in masks):
            folders = {folder_of(file.path) for file in images.pictures if images.asked}
            folders = {folder for folder in folders if _MASK_WORDS.intersection(words_in(folder))}
            masks = {file.path for file in images.pictures if folder_of(file.path) in folders}
    return Images(images.listing, images.surveyor, images.asked, masks) if masks else images


def _may_have_labels(images: Images) -> bool:
    """Whether a table or a list may give each picture a class, as to ann.png and ann_mask.png."""
    return any(not _CLASS_FILE.search(file.path) for file in images.matching(_TABLE))


def _values(files: list[Part], classes: ClassFile, images: Images) -> dict[str, set[int]]:
    """The values in some of the masks, by their names. All are opened if a sample cannot tell what 255 is."""
    if _WHITE in classes.colours and not any(colour % GREY for colour in classes.colours):
        return {}
    count = _CountValues(images.listing.folder, images.config.limits, bool(classes.colours))
    for some in (files[:: max(1, len(files) // _SAMPLE)], files):
        counted = images.parsed(count, dict[int, int], some)
        pixels = np.zeros(256, np.int64)
        for counts in counted:
            pixels[list(counts)] += np.array(list(counts.values()), np.int64)
        in_colour = bool(classes.colours) and not pixels.any()
        may_be_ids = len(classes.names) > 2 and not pixels[1:255].any()
        if in_colour or (np.count_nonzero(pixels) > 1 and not may_be_ids):
            break
    if np.count_nonzero(pixels[128:]) > 16 and pixels[0] + pixels[255] > 0.8 * pixels.sum():
        raise DataError(
            f"The masks in {folder_of(files[0].name)} are black and white with blurred edges, so their values are no "
            "class ids. Save them with 0 and 255 alone."
        )
    return {file.name: set(counts) for file, counts in zip(some, counted, strict=True)}


def _black_and_white(values: dict[str, set[int]]) -> bool:
    """Whether the masks are of 0 and 255 alone. The reader rejects any that then differs."""
    return set().union(*values.values()) - {0} == {255}


def _warn_of_white(values: dict[str, set[int]]) -> tuple[Notice, ...]:
    """A warning if 255 looks like a class: among shades such as 128, or in some masks where others have 1."""
    white = [name for name, own in values.items() if 255 in own]
    between = set().union(*values.values()) - {0, 255}
    in_place_of_1 = between == {1} and not any(1 in values[name] for name in white)
    if not white or not between or not (in_place_of_1 or min(between) >= _LEAST_SHADE):
        return ()
    message = (
        f"The value 255 is ignored, but in masks such as {white[0]} it looks like a class. If it is one, save the "
        'masks with class ids, or give a table of their greys. If not, add a line "255 void" to a numbered classes.txt.'
    )
    return (Notice(code="ignored_pixels", message=message),)


def _warn_of_palettes(files: list[Part], images: Images) -> tuple[Notice, ...]:
    """A warning if a place in the palette has two colours: programs that shrink PNGs reorder each file's palette."""
    some, first = files[:: max(1, len(files) // _SAMPLE)], dict[int, tuple[int, str]]()
    palettes = images.parsed(_UsedColours(images.listing.folder, images.config.limits), dict[int, int], some)
    for file, palette in zip(some, palettes, strict=True):
        for value, colour in palette.items():
            earlier, name = first.setdefault(value, (colour, file.name))
            if earlier != colour:
                message = (
                    f"A pixel's class is its place in the mask's palette, but place {value} is #{earlier:06x} in "
                    f"{name} and #{colour:06x} in {file.name}. If the colours are the classes, give a table of them, "
                    "such as class_dict.csv with the columns name, r, g and b."
                )
                return (Notice(code="mask_palettes", message=message),)
    return ()


@dataclass(frozen=True)
class _UsedColours:
    """Gives the 0xRRGGBB of each id in a mask that has a palette."""

    folder: Folder
    limits: LimitSettings

    def __call__(self, file: Part) -> dict[int, int]:
        try:
            mask = open_mask(self.folder.read(file.path), self.limits)
        except BadItem:
            return {}
        if mask.mode != "P":
            return {}
        ids, places = np.unique(np.asarray(grey_ids(mask)), return_index=True)
        colours = np.asarray(mask.convert("RGBA")).reshape(-1, 4)[places, :3] @ np.array([1 << 16, 1 << 8, 1])
        return dict(zip(ids.tolist(), colours.tolist(), strict=True))


@dataclass(frozen=True)
class _CountValues:
    """Counts a mask's pixels of each value. A mask that has no such values is left for the reader to reject.

    Where the classes `have_colours`, only a grey mask has values.
    """

    folder: Folder
    limits: LimitSettings
    have_colours: bool

    def __call__(self, file: Part) -> dict[int, int]:
        try:
            mask = open_mask(self.folder.read(file.path), self.limits)
            counts = [] if self.have_colours and mask.mode in COLOURED else grey_ids(mask).histogram()
        except BadItem:
            return {}
        return {value: count for value, count in enumerate(counts) if count}
