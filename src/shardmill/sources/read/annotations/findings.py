"""What a format found, made into a survey in which every file is accounted for."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from shardmill.errors import ConfigError, DataError
from shardmill.schema.notice import Notice
from shardmill.schema.splits import NO_SPLIT, TEST, TRAIN, UNLABELLED, VALIDATION
from shardmill.sources.base import Problem, Survey
from shardmill.sources.joined.keys import FileIndex
from shardmill.sources.joined.questions import Questions, find_questions
from shardmill.sources.joined.tables import SUBMISSION
from shardmill.sources.parts import Part, Parts, printable, some_of
from shardmill.sources.paths import folder_of, group_of, group_pattern, split_in
from shardmill.sources.read.annotations.images import Images
from shardmill.sources.read.annotations.reader import AnnotatedReader

TABLE = re.compile(r"\.([ct]sv|jsonl?|ndjson|parquet|pq|xls[xmb]?|ods)(\.(gz|bz2|xz|zst))?$", re.IGNORECASE)
"""The files that may hold the boxes of many images."""
_SPLIT_LIST = re.compile(r"(^|/)(autosplit_)?(train|trainval|val|valid|validation|test)(\d{4})?\.txt$", re.IGNORECASE)
_SHARED_FILE = re.compile(
    TABLE.pattern + r"|\.(ya?ml|names)$|(^|/)(classes|(autosplit_|train|val)\w*|test)\.txt$", re.IGNORECASE
)


class Annotated(NamedTuple):
    """An image's annotation, as its `Part.detail`, and the split that the annotation's file gives it."""

    detail: str
    split: int = NO_SPLIT


@dataclass
class Findings:
    """A format's annotations, by their images' paths. An image that is in two files has two.

    `if_absent` is the detail of an image that has none, where that means no object. Else such an image is a reject,
    or is skipped if the annotations `list_images`. `lists` is the folder in ImageSets whose split lists count.
    """

    title: str
    reader: AnnotatedReader
    used: list[Part]
    classes: tuple[str, ...] = ()
    annotations: dict[str, list[Annotated]] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    if_absent: str | None = None
    list_images: bool = False
    lists: str = "main"
    notes: tuple[str, ...] = ()
    warnings: tuple[Notice, ...] = ()
    folder_splits: dict[str, int] = field(default_factory=dict)
    """The split of a folder of images, where that is not what its name says."""
    among: Images | None = None
    """The source's images, if the format knows better than the names of their folders which those are."""
    unlabelled: set[str] = field(default_factory=set)
    """The paths of the images that the format's own files name as test images, with their annotations withheld."""

    def add(self, path: str, detail: str, split: int = NO_SPLIT) -> None:
        """Give an image an annotation."""
        self.annotations.setdefault(path, []).append(Annotated(detail, split))

    def reject_strays(self, files: Iterable[Part], images: Images) -> None:
        """Account for the annotation files that have no image."""
        for file in files:
            self.used.append(file)
            if not images.is_withheld(file.path):
                self.problems.append(Problem(file.name, "its image is missing"))

    def reject_key(self, key: str, file: Part, images: Images) -> None:
        """Account for an image that a file names, and that is not there."""
        if not images.is_withheld(key):
            self.problems.append(Problem(file.name, f"its image is missing: {key!r}"))


def survey_of(found: Findings, images: Images) -> Survey:
    """A part for each image and split. A folder or a split in which no image has an annotation is unlabelled.

    So is an image that only a test table or a sample submission names.
    """
    config, group = images.config, group_pattern(images.config)
    if group and not any(group_of(file, group) for file in images.files):
        raise ConfigError(f"split.group: the regular expression {group.pattern} matches no file's path.")
    if arriving := next(filter(_SHARED_FILE.search, images.waiting), None):
        raise DataError(f"{arriving} is still arriving, and may speak of any image.")
    suffixes = tuple({"." + file.path.rpartition(".")[2] for file in found.used})
    late = {
        image.path for path in images.listing.withheld if path.endswith(suffixes) and (image := images.beside(path))
    }
    lists, listed = _split_lists(images, found.lists)
    lists_train = any(TRAIN in splits for splits in listed.values())  # Else the lists only hold some images out.

    def places(image: Part) -> list[tuple[str, int]]:
        folder = folder_of(image.path)
        splits = listed.get(image.path) or [found.folder_splits.get(folder, images.split_of(folder))]
        return [(folder, split) for split in splits]

    labelled = {place for image in images.files if image.path in found.annotations for place in places(image)}
    labelled_folders = {folder for folder, _ in labelled}
    bare_folders = {folder_of(image.path) for image in images.files if image.path not in found.annotations}
    questions = _questions(found, images) if bare_folders & labelled_folders else []
    asked = found.unlabelled.union(*(one.paths for one in questions)) - found.annotations.keys()
    parts, problems, unlisted, empty, held_back = [], list(found.problems), [], [], 0
    for image in images.files:
        own = found.annotations.get(image.path)
        image = image._replace(group=group_of(image, group))
        if not own and image.path in late:
            held_back += 1
        elif image.path in asked:
            parts.append(image._replace(split=UNLABELLED))
        elif lists_train and image.path not in listed and folder_of(image.path) in labelled_folders:
            unlisted.append(image.name)
        elif not own and labelled.isdisjoint(places(image)):
            parts.append(image._replace(split=UNLABELLED))
        elif own or found.if_absent:
            empty += [] if own else [image.name]
            for detail, given in own or [Annotated(found.if_absent or "")]:
                splits = [split for _, split in places(image)] if given == NO_SPLIT else [given]
                splits = [NO_SPLIT] if config.source.splits is False else splits
                parts += [image._replace(detail=detail, split=split) for split in splits]
        elif found.list_images:
            unlisted.append(image.name)
        else:
            problems.append(Problem(image.name, "has no annotation file"))

    # A table that also names annotated images has more to say than was read, so it stays among the skipped files.
    read = [one.table for one in questions if one.whole and not SUBMISSION.search(one.table.path)]
    aside = set(images.listing.names_except([*images.files, *found.used, *lists, *read]))
    notes = [f"The splits are those of {some_of([file.name for file in lists], 4)}."] if lists else []
    if asked:
        notes.append(
            f"Images that a held-out table or a sample submission names, with no annotation, are unlabelled: "
            f"{len(asked):,}, such as {printable(min(asked))}."
        )
    if empty:
        notes.append(
            f"Images with no annotation are taken to show no object: {len(empty):,}, such as {empty[0]}. If they are "
            "only not labelled yet, move them to a folder of their own."
        )
    return Survey(
        found.reader,
        Parts.of(parts),
        found.reader.layout,
        classes=found.classes,
        problems=tuple(problems),
        skipped=tuple(sorted(aside.union(unlisted))),
        waiting=held_back if images.waiting else 0,
        dropped=0 if images.waiting else held_back,
        notes=(*found.notes, *notes),
        warnings=(*found.warnings, *_warn_of(unlisted)),
        corrections=(f"{found.title} are read",),
    )


def _questions(found: Findings, images: Images) -> list[Questions]:
    """What the sample submissions ask about, and the held-out splits' tables that the format did not read."""
    used = {file.path for file in found.used}
    tables = [
        file
        for file in images.matching(TABLE)
        if file.path not in used and (SUBMISSION.search(file.path) or images.split_of(file.path) in (VALIDATION, TEST))
    ]
    return find_questions(tables, FileIndex(images.listing, images.config, images.files), found.annotations)


def _split_lists(images: Images, folder: str) -> tuple[list[Part], dict[str, list[int]]]:
    """The files such as train.txt that list images, and the splits of each image that is in one."""
    if images.config.source.splits is False:
        return [], {}
    files = images.matching(_SPLIT_LIST)
    files = [file for file in files if f"imagesets/{folder}/" in file.path.lower()] or files
    lists, splits, rest = [], dict[str, list[int]](), list[str]()
    for file in files:
        keys = [line.strip() for line in images.text(file).splitlines() if line.strip()]
        # A line may go on after its image, with a class or a mask.
        whole = images.find_all(keys, file)
        cut = images.find_all([key.split()[0] for key, image in zip(keys, whole, strict=True) if not image], file)
        paths = [image.path for image in (*whole, *cut) if image]
        if not paths:
            continue
        lists.append(file)
        split = split_in(file.path.rpartition("/")[2])
        if split == NO_SPLIT:  # trainval.txt counts only for what train.txt and val.txt leave.
            rest += paths
            continue
        for path in paths:
            splits[path] = sorted({*splits.get(path, ()), split})
    return lists, {path: [TRAIN] for path in rest} | splits


def _warn_of(unlisted: Sequence[str]) -> tuple[Notice, ...]:
    message = (
        f"Images that the split lists or the annotations do not name are skipped: {some_of(unlisted)}. Add them there, "
        "or drop them with source.exclude. source.splits=false ignores split lists."
    )
    return (Notice(code="unlisted_files", message=message),) if unlisted else ()
