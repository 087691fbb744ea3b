"""Sources in which each file is one item, and its folder is its class: images, texts and files of any kind."""

import numpy as np

from shardmill.errors import ConfigError
from shardmill.schema.splits import UNLABELLED
from shardmill.sources.base import Survey, Surveyor
from shardmill.sources.listing import Listing
from shardmill.sources.parts import Parts
from shardmill.sources.paths import folder_of, group_of, group_pattern, with_named_splits
from shardmill.sources.read.whole_files import FileKind, FileReader, file_reader
from shardmill.sources.tree import masks_among, read_tree


def survey(kind: FileKind, listing: Listing, surveyor: Surveyor) -> Survey:
    """Survey files in class folders, or in none."""
    config = surveyor.config
    reader = file_reader(kind, listing.folder, config)
    folders = _item_folders(listing.files, reader)
    masks = masks_among(folders, listing.files) if kind == "images" and surveyor.needs_labels else set()
    tree = read_tree(folders - masks, config)
    group = group_pattern(config)
    if group and not any(group_of(file, group) for file in listing.files):
        raise ConfigError(f"split.group: the regular expression {group.pattern} matches no file's path.")
    parts = listing.files.updated(tree.placed(listing.files, group), "label", "split", "group")
    corrections = list(tree.corrections)

    unlabelled = parts.column("split").to_numpy() == UNLABELLED
    if unlabelled.any() and not corrections:
        corrections.append("a split with no class folders is unlabelled")
    aside = np.zeros(len(parts), bool)
    if masks:
        aside = np.array([folder_of(part.path) in masks for part in parts])
        corrections.append("masks are no class")
    elif kind == "texts" and tree.labelled and surveyor.needs_labels:
        # Any note or word list is a text too, so one in no class folder is no item that lost its label.
        aside = parts.column("label").is_null().to_numpy() & ~unlabelled

    labels = "Each folder is a class." if tree.labelled else "There are no class folders, so there are no labels."
    return Survey(
        reader,
        with_named_splits(parts.where(~aside), config),
        reader.layout.model_copy(update={"task": "classification" if tree.labelled else None}),
        skipped=tuple(parts.where(aside).names().to_pylist()),
        notes=(f"{tree.note} {labels}".strip(),),
        corrections=tuple(corrections),
    )


def _item_folders(files: Parts, reader: FileReader) -> set[str]:
    """A folder of annotations must not decide the tree, but a class may hold only files with no extension."""
    every, expected, bare = set(), set(), set()
    for file in files:
        folder, _, name = file.path.rpartition("/")
        every.add(folder)
        if folder not in expected and reader.expects(file):
            expected.add(folder)
        if "." not in name:
            bare.add(folder)
    return expected | (bare - {""}) if expected else every
