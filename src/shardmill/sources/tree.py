"""What a source's folders mean, where each file is an item.

    flowers/  train/  images/  daisy/  1.jpg
    wrapper   split   holder   class

A *wrapper* is a level that all files share, and a *holder* a folder whose name only says that it holds files. Both are
passed over. The splits may also lie inside the classes, and any level may be absent.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from shardmill.errors import ConfigError
from shardmill.schema.settings import Config
from shardmill.schema.splits import NO_SPLIT, TEST, TRAIN, UNLABELLED, VALIDATION
from shardmill.sources.parts import Part, printable
from shardmill.sources.paths import SPLIT_WORDS, class_name, folder_of, group_of, split_in, words_in

_CONTAINERS = {"images", "image", "img", "imgs", "photos", "data", "files", "texts", "jpegimages"}
_NUMBERED_HOLDER = re.compile(
    r"(shard|chunk|.*images[-_ ]?(part|batch))[-_ ]?\d+|(part|batch|data|train|test)[-_ ]?0\d{2,}", re.IGNORECASE
)
_UNLABELLED = re.compile(r"(^|/)(unsup|unlabell?ed([-_ ]?(data|images|set))?)(/|$)", re.IGNORECASE)
_TO_PREDICT = {"pred", "predict", "prediction", "predictions"}
_MASKS = re.compile(r"(masks?|labels?|annotations?|trimaps|segmentation\w*|gt|ground[-_ ]?truth)", re.IGNORECASE)

_Levels = dict[str, list[str]]
"""For each folder, the names in its path that are yet to be explained."""


class _MixedLevel(ConfigError):
    """Folders that look like splits lie beside some that do not."""


class Place(NamedTuple):
    """What a folder says of the files in it."""

    label: str | None = None
    split: int = NO_SPLIT


@dataclass(frozen=True)
class Tree:
    """The class and the split of each folder. `corrections` are as in `Survey`."""

    places: dict[str, Place]
    note: str = ""
    corrections: tuple[str, ...] = ()

    @cached_property
    def classes(self) -> set[str]:
        """The names of the class folders."""
        return {place.label for place in self.places.values() if place.label is not None}

    @property
    def labelled(self) -> bool:
        """Whether any folder is a class."""
        return bool(self.classes)

    def place(self, file: Part) -> Place:
        """What the file's folder says of it."""
        return self.places.get(folder_of(file.path), Place())

    def placed(self, files: Iterable[Part], group: re.Pattern[str] | None) -> Iterator[Part]:
        """The files, each with its label, split and group. Where there are classes, a split with none is unlabelled."""
        with_classes = {place.split for place in self.places.values() if place.label is not None}
        bare = {VALIDATION, TEST} - with_classes if with_classes else set()
        places = {
            folder: Place(None, UNLABELLED) if place.split in bare else place for folder, place in self.places.items()
        }
        nowhere = Place()
        for file in files:
            label, split = places.get(folder_of(file.path), nowhere)
            yield Part(file.path, file.size, file.stamp, label, split, group_of(file, group))


def read_tree(folders: set[str], config: Config, has_labels: bool = False) -> Tree:
    """Find what the folders that hold items mean. A source `has_labels` that are kept elsewhere."""
    aside = {folder for folder in folders if _UNLABELLED.search(folder)} | _to_predict(folders)
    if aside and aside != folders and ((rest := _read(folders - aside, config)).labelled or has_labels):
        places = rest.places | dict.fromkeys(aside, Place(None, UNLABELLED))
        first = printable(min(aside))
        note = f"{rest.note} The files in {first} are unlabelled. If it is a class, rename it.".strip()
        return Tree(places, note, (*rest.corrections, f"{first} has no labels"))
    return _read(folders, config)


def tree_beside_labels(folders: set[str], config: Config) -> Tree:
    """The tree of a source whose labels are kept elsewhere. There, any folder may lie beside the splits."""
    try:
        return read_tree(folders, config, has_labels=True)
    except _MixedLevel:
        return read_tree(folders, with_any_splits(config), has_labels=True)


def with_any_splits(config: Config) -> Config:
    """Settings under which `read_tree` refuses no folder for lying beside the splits."""
    source = config.source.model_copy(update={"splits": config.source.splits is not False})
    return config.model_copy(update={"source": source})


def is_named_as_masks(name: str) -> bool:
    """Whether a folder's name is one that masks and other annotations are kept under."""
    return bool(_MASKS.fullmatch(name))


def mask_folders(folders: set[str]) -> set[str]:
    """The folders that are named as masks are, beside one that is named as a holder of images."""
    beside_holder: set[str] = set()
    for names in (folder.split("/") for folder in folders):
        beside_holder.update("/".join(names[:at]) for at, name in enumerate(names) if name.lower() in _CONTAINERS)
    return {
        folder
        for folder, names in ((folder, folder.split("/")) for folder in folders)
        if any(_MASKS.fullmatch(name) and "/".join(names[:at]) in beside_holder for at, name in enumerate(names))
    }


def masks_among(folders: set[str], files: Iterable[Part]) -> set[str]:
    """The `mask_folders`, but for classes that only have such a name, as `mask` has beside `photos` and `no_mask`.

    Where folders of other names lie beside them, masks must be named after the images.
    """
    masks = mask_folders(folders)
    holders = {folder for folder in folders - masks if _CONTAINERS & set(folder.lower().split("/"))}
    others = folders - masks - holders
    doubtful = {mask for mask in masks if any(other and folder_of(other) == folder_of(mask) for other in others)}
    if not doubtful:
        return masks
    stems = [(folder_of(file.path), file.path.rpartition("/")[2].partition(".")[0]) for file in files]
    images = {stem for folder, stem in stems if folder in holders}
    paired = {folder for folder, stem in stems if stem in images or re.sub(r"[-_][^-_]*$", "", stem) in images}
    return masks - (doubtful - paired)


def _to_predict(folders: set[str]) -> set[str]:
    """Folders such as `seg_pred`, at the top and beside the splits."""
    tops = {folder: folder.partition("/")[0] for folder in folders}
    if all(split_in(top) == NO_SPLIT for top in set(tops.values())):
        return set()
    return {folder for folder, top in tops.items() if _TO_PREDICT & set(words_in(top)) and split_in(top) == NO_SPLIT}


def _read(folders: set[str], config: Config) -> Tree:
    levels = {folder: folder.split("/") if folder else [] for folder in folders}
    splits, note = dict.fromkeys(folders, NO_SPLIT), ""
    wrappers = _skip_shared(levels, stop_at_split=config.source.splits is not False)
    holders = _skip_holders(levels, within=None)
    if _is_split_level(levels, config):
        tops = {folder: path[0] for folder, path in levels.items() if path}
        splits |= {folder: split_in(top) for folder, top in tops.items()}
        note = "The top folders are splits (source.splits=false makes them classes)."
        levels = {folder: path[1:] for folder, path in levels.items()}
        wrappers = _skip_shared(levels, stop_at_split=False)
        holders += _skip_holders_in_splits(levels, tops)
        wrappers = [name for name in wrappers if split_in(name) == NO_SPLIT or not _is_holder(name, name)]
    elif config.source.splits is not False and _splits_below_classes(levels):
        splits = {folder: split_in(path[1]) if len(path) > 1 else NO_SPLIT for folder, path in levels.items()}
        note = "The folders inside the classes are splits (source.splits=false ignores them)."

    only_class = None
    if wrappers and not holders and not any(levels.values()):
        if not _is_holder(wrappers[-1], within=None):
            only_class = wrappers[-1]
        elif wrappers[-1].lower() not in _CONTAINERS:
            holders = wrappers[-1:]
    labels = {folder: path[0] if path else only_class for folder, path in levels.items()}
    places = {folder: Place(label and class_name(label), splits[folder]) for folder, label in labels.items()}
    if holders and not any(labels.values()):
        note = f"{note} A folder such as {printable(holders[0])} only holds files. If it is a class, rename it.".strip()
    corrections = (f"the folder {printable(holders[0])} is no class",) if holders else ()
    return Tree(places, note, corrections)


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
        return name == within or all(word in SPLIT_WORDS or word in _CONTAINERS for word in words)
    return re.sub(r"[-_ ]?\d+$", "", name).lower() in _CONTAINERS or bool(_NUMBERED_HOLDER.fullmatch(name))


def _is_split_level(levels: _Levels, config: Config) -> bool:
    tops = {path[0] for path in levels.values() if path}
    splits = {top: split_in(top) for top in tops if split_in(top) != NO_SPLIT}
    if config.source.splits is not None or not splits:
        return bool(config.source.splits and splits)
    if len(splits) == len(tops):
        # Not so the classes steam_train and freight_train.
        return len(set(splits.values())) > 1 or all(top.lower() in SPLIT_WORDS for top in tops)
    plain = {split for top, split in splits.items() if top.lower() in SPLIT_WORDS}
    if plain - {TRAIN} and all(_is_holder(top, within=None) for top in tops - splits.keys()):
        return True  # images beside test.
    nested = {path[0] for path in levels.values() if len(path) > 1}
    if len(plain) > 1 or (len(set(splits.values())) > 1 and nested >= splits.keys()):
        others = ", ".join(printable(top) for top in sorted(tops - splits.keys())[:5])
        raise _MixedLevel(
            f"The folders {', '.join(sorted(splits))} look like splits, but {others} beside them do not. Drop those "
            "with source.exclude. If they hold the same class folders as train, source.splits=true adds them to it. "
            f"If {min(splits)} is itself the name of a class, set source.splits=false."
        )
    return False


def _splits_below_classes(levels: _Levels) -> bool:
    seconds = {path[1].lower() for path in levels.values() if len(path) > 1}
    return len(seconds) > 1 and seconds <= SPLIT_WORDS.keys()
