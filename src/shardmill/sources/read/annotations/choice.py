"""Say whether a source is images with boxes or masks, and in which format.

Class folders stay classes, and a dataset that was joined to a table stays so, unless a setting asks otherwise.
"""

import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from shardmill.errors import ConfigError, DataError
from shardmill.sources.base import Survey, Surveyor
from shardmill.sources.joined.keys import stem_of
from shardmill.sources.listing import Listing
from shardmill.sources.paths import class_name, folder_of
from shardmill.sources.read.annotations import box_table, coco, masks, voc, yolo
from shardmill.sources.read.annotations.findings import TABLE, Findings, survey_of
from shardmill.sources.read.annotations.images import Images
from shardmill.sources.tree import read_tree, with_any_splits

_ANNOTATION = re.compile(rf"(?i:\.(xml|txt)$|{TABLE.pattern})")
_MAY_ANNOTATE = re.compile(
    rf"{_ANNOTATION.pattern}|[-_]mask\.\w+$|(mask|label|annotation|trimap|segmentation|gt|truth)[^/]*/"
)
_MOST_STRAYS = 3


class _Format(NamedTuple):
    """An annotated format: its task, its search, and what that looks for, in words."""

    task: str
    find: Callable[[Images], Findings | None]
    needs: str


ANNOTATED = {
    "coco": _Format("detection", coco.find, "COCO's JSON"),
    "voc": _Format("detection", voc.find, "an XML file for each image"),
    "yolo": _Format("detection", yolo.find, "a text file of five numbers to a line for each image"),
    "boxes": _Format("detection", box_table.find, "a table with filename, xmin, ymin, xmax and ymax"),
    "masks": _Format("segmentation", masks.find, "a folder of PNG masks that have the images' stems"),
}
"""The formats, in the order in which they are tried."""


def detect(listing: Listing, surveyor: Surveyor) -> tuple[str, Survey] | None:
    """The format's name and the survey, if the source's images have boxes or masks."""
    source, was = surveyor.config.source, surveyor.earlier.format if surveyor.earlier else None
    names = [name for name, format in ANNOTATED.items() if source.task in ("auto", format.task)]
    names.sort(key=lambda name: name != was)
    if names and source.task != "auto":
        return _required(names, listing, surveyor)
    if not names or not (source.labels or listing.files.matching(_MAY_ANNOTATE).any()):
        return None
    if was not in (None, "images", *ANNOTATED):
        return None
    images = Images(listing, surveyor, asked=was in ANNOTATED)
    if not (images.asked or source.labels) and _in_class_folders(images):
        return None
    return _first_found(["boxes"] if source.label else names, images)


def survey(name: str, listing: Listing, surveyor: Surveyor) -> Survey:
    """Survey a source in the format that `source.format` names."""
    task = surveyor.config.source.task
    if task not in ("auto", ANNOTATED[name].task):
        raise ConfigError(f"source.task is {task}, but the format {name} is for {ANNOTATED[name].task}. Unset one.")
    return _required([name], listing, surveyor)[1]


def _required(names: list[str], listing: Listing, surveyor: Surveyor) -> tuple[str, Survey]:
    if found := _first_found(names, Images(listing, surveyor, asked=True)):
        return found
    raise DataError(
        f"{listing.location} has no images with annotations for {ANNOTATED[names[0]].task}. Looked for "
        f"{'; '.join(ANNOTATED[name].needs for name in names)}. source.labels may name their file or folder."
    )


def _first_found(names: list[str], images: Images) -> tuple[str, Survey] | None:
    for name in names:
        if found := ANNOTATED[name].find(images):
            return name, survey_of(found, found.among or images)
    return None


def _in_class_folders(images: Images) -> bool:
    tree = read_tree(_image_folders(images), with_any_splits(images.config), has_labels=True)
    own = {label for folder, (label, _) in tree.places.items() if label == class_name(folder.rpartition("/")[2])}
    return len(own) > 1


def _image_folders(images: Images) -> set[str]:
    """The folders of images, less those with just a few pictures beside annotations that are not their own."""
    counts = Counter(folder_of(file.path) for file in images.files)
    annotations = {stem_of(file.path) for file in images.matching(_ANNOTATION)}
    paired = {folder_of(file.path) for file in images.files if stem_of(file.path) in annotations}
    few = min(_MOST_STRAYS, max(counts.values(), default=0) // 4)
    return set(counts) - {folder for folder in set(map(folder_of, annotations)) - paired if counts[folder] <= few}
