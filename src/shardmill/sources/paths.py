"""What paths say about their files: splits, classes and groups."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from shardmill.errors import ConfigError
from shardmill.schema.settings import Config
from shardmill.schema.splits import NO_SPLIT
from shardmill.sources.listing import Listing
from shardmill.sources.parts import Part, Parts, printable

_SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], 0),
    **dict.fromkeys(["val", "valid", "validation", "eval", "dev"], 1),
    **dict.fromkeys(["test", "testing", "t10k"], 2),
}
_CONTAINERS = {"images", "image", "img", "imgs", "photos", "data", "files", "texts", "jpegimages"}


def split_in(name: str) -> int:
    """The split that a name holds as a word: `Split-eval`, `X_test.npy`, `train-00001-of-00004.tfrecord`."""
    words = re.split(r"[^a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower().replace("t10k", "test"))
    found = {_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS}
    return found.pop() if len(found) == 1 else NO_SPLIT


def with_splits(files: Iterable[Part], listing: Listing, config: Config) -> list[Part]:
    """For files of many items: the split in each file's name, else in the nearest folder that has one."""
    if config.source.splits is False or (listing.single and not config.source.splits):
        return list(files)
    files = list(files)
    paths = [file.path.split("/")[::-1] for file in files]
    by_folder = [_first_split(path[1:]) for path in paths]
    by_name = [_first_split(path) for path in paths]
    # In train/test_results.csv and test/test_results.csv, it is the folders that tell the files apart.
    splits = by_folder if len(set(by_folder)) > len(set(by_name)) else by_name
    return [file._replace(split=split) for file, split in zip(files, splits, strict=True)]


def _first_split(names: list[str]) -> int:
    return next((split for split in map(split_in, names) if split != NO_SPLIT), NO_SPLIT)


def with_named_splits(files: Parts, config: Config) -> Parts:
    """For files of one item: the splits in their names, if no folder has one and every name does."""
    if config.source.splits is False or (files.column("split").to_numpy() != NO_SPLIT).any():
        return files
    named = (split_in(file.path.rpartition("/")[2]) for file in files)
    splits = np.fromiter(takewhile(lambda split: split != NO_SPLIT, named), np.int8)
    if len(splits) < len(files) or len(np.unique(splits)) < 2:
        return files
    return files.updated((file._replace(split=int(split)) for file, split in zip(files, splits, strict=True)), "split")


def class_name(text: str) -> str:
    """macOS and Linux spell accented names in different code points."""
    return unicodedata.normalize("NFC", printable(text).strip())


@dataclass(frozen=True)
class Tree:
    """The class and the split of each folder of a source whose files are items."""

    places: dict[str, tuple[str | None, int]]
    group: re.Pattern[str] | None
    note: str

    @property
    def labelled(self) -> bool:
        return any(label is not None for label, _ in self.places.values())

    def placed(self, files: Iterable[Part]) -> Iterator[Part]:
        for file in files:
            label, split = self.places.get(folder_of(file.path), (None, NO_SPLIT))
            yield Part(file.path, file.size, file.stamp, label, split, group_of(file, self.group))


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def group_pattern(config: Config) -> re.Pattern[str] | None:
    try:
        return re.compile(config.split.group) if config.split.group else None
    except re.error as error:
        raise ConfigError(f"split.group must be a regular expression for a source of files: {error}.") from None


def group_of(file: Part, pattern: re.Pattern[str] | None) -> str | None:
    found = pattern.search(file.name) if pattern else None
    return found[min(1, len(found.groups()))] if found else None


def read_tree(folders: set[str], config: Config) -> Tree:
    """Levels that all files share are passed over. Then may come a level of splits, then one of classes."""
    names = {folder: folder.split("/") if folder else [] for folder in folders}
    splits = dict.fromkeys(folders, NO_SPLIT)
    wrappers = _skip_shared(names, stop_at_split=config.source.splits is not False)
    note = ""
    if _is_split_level(names, config):
        splits = {folder: split_in(path[0]) if path else NO_SPLIT for folder, path in names.items()}
        note = "The top folders are splits (source.splits=false makes them classes)."
        names = {folder: path[1:] for folder, path in names.items()}
        wrappers = _skip_shared(names, stop_at_split=False)
    elif config.source.splits is not False and _splits_below_classes(names):
        splits = {folder: split_in(path[1]) if len(path) > 1 else NO_SPLIT for folder, path in names.items()}
        note = "The folders inside the classes are splits (source.splits=false ignores them)."
    only = wrappers[-1] if wrappers and not any(names.values()) and wrappers[-1].lower() not in _CONTAINERS else None
    labels = {folder: path[0] if path else only for folder, path in names.items()}
    places = {folder: (label and class_name(label), splits[folder]) for folder, label in labels.items()}
    return Tree(places, group_pattern(config), note)


def _skip_shared(names: dict[str, list[str]], stop_at_split: bool) -> list[str]:
    skipped = []
    while len(tops := {path[0] for path in names.values() if path}) == 1:
        top = tops.pop()
        strays = not all(names.values())  # A cover picture beside the one folder of classes.
        if (stop_at_split and top.lower() in _SPLIT_WORDS) or (strays and max(map(len, names.values())) < 2):
            break
        skipped.append(top)
        names.update({folder: path[1:] for folder, path in names.items()})
    return skipped


def _is_split_level(names: dict[str, list[str]], config: Config) -> bool:
    tops = {path[0] for path in names.values() if path}
    splits = {top: split_in(top) for top in tops if split_in(top) != NO_SPLIT}
    if config.source.splits is not None or not splits:
        return bool(config.source.splits and splits)
    if len(splits) == len(tops):
        # Not so the classes steam_train and freight_train.
        return len(set(splits.values())) > 1 or all(top.lower() in _SPLIT_WORDS for top in tops)
    plain = {split for top, split in splits.items() if top.lower() in _SPLIT_WORDS}
    nested = {path[0] for path in names.values() if len(path) > 1}
    if len(plain) > 1 or (len(set(splits.values())) > 1 and nested >= splits.keys()):
        others = ", ".join(printable(top) for top in sorted(tops - splits.keys())[:5])
        raise ConfigError(
            f"The folders {', '.join(sorted(splits))} look like splits, but {others} beside them do not. Drop those "
            "with source.exclude, add them to train with source.splits=true, or read all as classes with "
            "source.splits=false."
        )
    return False


def _splits_below_classes(names: dict[str, list[str]]) -> bool:
    seconds = {path[1].lower() for path in names.values() if len(path) > 1}
    return len(seconds) > 1 and seconds <= _SPLIT_WORDS.keys()
