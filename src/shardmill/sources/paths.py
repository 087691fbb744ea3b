"""What paths say about their files: splits and groups."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import takewhile

import numpy as np

from shardmill.errors import ConfigError
from shardmill.schema.settings import Config
from shardmill.schema.splits import NO_SPLIT, TEST, TRAIN, VALIDATION
from shardmill.sources.listing import Listing
from shardmill.sources.parts import Part, Parts, printable

SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "eval", "dev"], VALIDATION),
    **dict.fromkeys(["test", "testing", "t10k"], TEST),
}


def words_in(name: str) -> list[str]:
    """A name's words in lower case, without its digits: `trainLabels_2.csv` has train, labels and csv."""
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower().replace("t10k", "test"))


def split_in(name: str) -> int:
    """The split that a name holds as a word: `Split-eval`, `X_test.npy`, `train-00001-of-00004.tfrecord`."""
    found = {SPLIT_WORDS[word] for word in words_in(name) if word in SPLIT_WORDS}
    return found.pop() if len(found) == 1 else NO_SPLIT


def with_splits(files: Iterable[Part], listing: Listing, config: Config) -> list[Part]:
    """For files of many items: the split in each file's name, else in the nearest folder that has one."""
    if config.source.splits is False or (listing.single and not config.source.splits):
        return list(files)
    files = list(files)
    by_folder = [nearest_split(folder_of(file.path)) for file in files]
    by_name = [nearest_split(file.path) for file in files]
    # In train/test_results.csv and test/test_results.csv, it is the folders that tell the files apart.
    splits = by_folder if len(set(by_folder)) > len(set(by_name)) else by_name
    return [file._replace(split=split) for file, split in zip(files, splits, strict=True)]


def nearest_split(path: str) -> int:
    """The split in a path's last name that holds one."""
    return next((split for split in map(split_in, reversed(path.split("/"))) if split != NO_SPLIT), NO_SPLIT)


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
    """A class's name in one spelling. macOS and Linux spell accented names in different code points."""
    return unicodedata.normalize("NFC", printable(text).strip())


def folder_of(path: str) -> str:
    """The folder that a path lies in, which at the source's top is empty."""
    return path.rpartition("/")[0]


def group_pattern(config: Config) -> re.Pattern[str] | None:
    """`split.group` as a regular expression, if it is set."""
    try:
        return re.compile(config.split.group) if config.split.group else None
    except re.error as error:
        raise ConfigError(f"split.group must be a regular expression for a source of files: {error}.") from None


def group_of(file: Part, pattern: re.Pattern[str] | None) -> str | None:
    """What the pattern's first group, or else all of it, matches in a file's path."""
    found = pattern.search(file.name) if pattern else None
    return found[min(1, len(found.groups()))] if found else None
