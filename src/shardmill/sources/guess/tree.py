"""What a source's folders seem to mean, where each file is an item.

    flowers/  train/  images/  daisy/  1.jpg
    wrapper   split   holder   class

A *wrapper* is a level that all files share, and a *holder* a folder whose name only says that it holds files. Both are
passed over. The splits may also lie inside the classes, and any level may be absent.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from shardmill.schema.splits import NO_SPLIT, TRAIN, UNLABELLED
from shardmill.sources.files.paths import SPLIT_WORDS, TO_PREDICT, class_name, split_in, words_in

CONTAINERS = {"images", "image", "img", "imgs", "photos", "data", "files", "texts", "jpegimages"}
_NUMBERED_HOLDER = re.compile(
    r"(shard|chunk|.*images[-_ ]?(part|batch))[-_ ]?\d+|(part|batch|data|train|test)[-_ ]?0\d{2,}", re.IGNORECASE
)
_UNLABELLED = re.compile(r"unsup|unlabell?ed([-_ ]?(data|images|set))?", re.IGNORECASE)
_Levels = dict[str, list[str]]
"""For each folder, the names in its path that are yet to be explained."""


class Place(NamedTuple):
    """What a folder says of the files in it, and which of the names in its path say so."""

    label: str | None = None
    split: int = NO_SPLIT
    label_at: int | None = None
    split_at: int | None = None


@dataclass(frozen=True)
class Tree:
    """The class and the split of each folder. `beside_splits` are top folders that are none, next to some that are."""

    places: dict[str, Place]
    notes: list[str] = field(default_factory=list)
    beside_splits: list[str] = field(default_factory=list)

    @cached_property
    def classes(self) -> set[str]:
        """The names of the class folders."""
        return {place.label for place in self.places.values() if place.label is not None}


def count_wordings(names: Iterable[str]) -> int:
    """How many names differ in more than their numbers: `part1` and `part2` count as one, `cat` and `dog` as two."""
    return len({tuple(words_in(name)) for name in names})


def read_tree(folders: set[str], splits: bool | None, has_labels: bool = False) -> Tree:
    """Find what the folders that hold items mean. A source `has_labels` that are kept elsewhere."""
    aside = _unlabelled(folders)
    if aside and aside.keys() != folders and ((rest := _read(folders - aside.keys(), splits)).classes or has_labels):
        places = rest.places | {folder: Place(None, UNLABELLED, None, at) for folder, at in aside.items()}
        return Tree(places, [*rest.notes, f"The files in {min(aside)} are unlabelled."], rest.beside_splits)
    return _read(folders, splits)


def _unlabelled(folders: set[str]) -> dict[str, int]:
    """Folders such as `unsup`, or `seg_pred` at the top and beside the splits, with the place of that name."""
    beside_splits = any(split_in(top) != NO_SPLIT for top in {folder.partition("/")[0] for folder in folders})
    found = {}
    for folder in folders:
        names = folder.split("/")
        to_predict = beside_splits and TO_PREDICT & set(words_in(names[0])) and split_in(names[0]) == NO_SPLIT
        at = 0 if to_predict else next((at for at, name in enumerate(names) if _UNLABELLED.fullmatch(name)), None)
        if at is not None:
            found[folder] = at
    return found


def _read(folders: set[str], wanted: bool | None) -> Tree:
    levels = {folder: folder.split("/") if folder else [] for folder in folders}
    depths = {folder: len(path) for folder, path in levels.items()}
    places, notes = dict.fromkeys(folders, Place()), []
    _skip_shared(levels, stop_at_split=wanted is not False)
    holders, only_class = _skip_holders(levels, within=None), None
    is_split_level, beside = _is_split_level(levels, wanted)
    if is_split_level:
        tops = {folder: path[0] for folder, path in levels.items() if path}
        places |= {f: Place(None, split_in(top), None, depths[f] - len(levels[f])) for f, top in tops.items()}
        notes.append("The top folders are splits (source.splits=false makes them classes).")
        levels = {folder: path[1:] for folder, path in levels.items()}
        wrappers = _skip_shared(levels, stop_at_split=False)
        holders += _skip_holders_in_splits(levels, tops)
        if wrappers and not holders and not any(levels.values()) and not _is_holder(wrappers[-1], wrappers[-1]):
            only_class = wrappers[-1]
    elif wanted is not False and _splits_below_classes(levels):
        below = {folder: path for folder, path in levels.items() if len(path) > 1}
        places |= {f: Place(None, split_in(path[1]), None, depths[f] - len(path) + 1) for f, path in below.items()}
        notes.append("The folders inside the classes are splits (source.splits=false ignores them).")
    for folder, path in levels.items():
        if path or (only_class and folder.endswith(only_class)):
            at = depths[folder] - (len(path) or 1)
            places[folder] = places[folder]._replace(label=class_name(folder.split("/")[at]), label_at=at)
    if holders and not any(levels.values()):
        notes.append(f"A folder such as {holders[0]} only holds files, and is no class.")
    return Tree(places, notes, beside)


def _skip_shared(levels: _Levels, stop_at_split: bool) -> list[str]:
    """Take the wrappers off `levels`, and return their names."""
    skipped = []
    while len(tops := {path[0] for path in levels.values() if path}) == 1:
        top = tops.pop()
        strays = not all(levels.values())  # A cover picture beside the one folder of classes.
        if (stop_at_split and top.lower() in SPLIT_WORDS) or (strays and max(map(len, levels.values())) < 2):
            break
        skipped.append(top)
        levels.update({folder: path[1:] for folder, path in levels.items()})
    return skipped


def _skip_holders(levels: _Levels, within: str | None) -> list[str]:
    """Take off each level of nothing but holders that differ by a number, and return their names.

    So `photos` beside `drawings`, or beside `texts`, is a class.
    """
    skipped: list[str] = []
    while tops := sorted({path[0] for path in levels.values() if path}):
        if len({tuple(words_in(top)) for top in tops}) > 1 or not all(_is_holder(top, within) for top in tops):
            break
        if within is None and split_in(tops[0]) != NO_SPLIT and len(tops) == 1:
            break
        skipped += tops
        levels.update({folder: path[1:] for folder, path in levels.items()})
    return skipped


def _skip_holders_in_splits(levels: _Levels, tops: dict[str, str]) -> list[str]:
    """`_skip_holders` under each of the top folders, but for names that are classes under another."""
    by_top: dict[str, _Levels] = {}
    for folder, top in sorted(tops.items()):
        by_top.setdefault(top, {})[folder] = levels[folder]
    holders = {top: _skip_holders(inside, within=top) for top, inside in by_top.items()}
    classes = {path[0] for inside in by_top.values() for path in inside.values() if path}
    skipped = []
    for top, inside in by_top.items():
        if classes.isdisjoint(holders[top]):
            levels |= inside
            skipped += holders[top]
    return skipped


def _is_holder(name: str, within: str | None) -> bool:
    """Whether a name only says that files are here. `within` a split's folder, so does one that repeats the split."""
    words = words_in(name)
    if within is not None and split_in(name) == split_in(within) != NO_SPLIT:
        return name == within or all(word in SPLIT_WORDS or word in CONTAINERS for word in words)
    return re.sub(r"[-_ ]?\d+$", "", name).lower() in CONTAINERS or bool(_NUMBERED_HOLDER.fullmatch(name))


def _is_split_level(levels: _Levels, wanted: bool | None) -> tuple[bool, list[str]]:
    """Whether the top folders are splits, and those among them that then need a decision."""
    tops = {path[0] for path in levels.values() if path}
    splits = {top: split_in(top) for top in tops if split_in(top) != NO_SPLIT}
    if wanted is not None or not splits:
        return bool(wanted and splits), []
    if len(splits) == len(tops):
        # Not so the classes steam_train and freight_train.
        return len(set(splits.values())) > 1 or all(top.lower() in SPLIT_WORDS for top in tops), []
    plain = {split for top, split in splits.items() if top.lower() in SPLIT_WORDS}
    if plain - {TRAIN} and all(_is_holder(top, within=None) for top in tops - splits.keys()):
        return True, []  # images beside test.
    nested = {path[0] for path in levels.values() if len(path) > 1}
    mixed = len(plain) > 1 or (len(set(splits.values())) > 1 and nested >= splits.keys())
    return mixed, sorted(tops - splits.keys()) if mixed else []


def _splits_below_classes(levels: _Levels) -> bool:
    seconds = {path[1].lower() for path in levels.values() if len(path) > 1}
    return len(seconds) > 1 and seconds <= SPLIT_WORDS.keys()


def only_holds_files(name: str) -> bool:
    """Whether a folder's name says no more than that files are in it."""
    return _is_holder(name, within=None)
