"""What paths say about their files: splits and groups."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.errors import ColumnError, ConfigError
from shardmill.schema.settings import Config
from shardmill.schema.splits import NO_SPLIT, TEST, TRAIN, UNLABELLED, VALIDATION
from shardmill.sources.files.listing import Listing
from shardmill.sources.parts import Part, printable

SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "eval", "dev"], VALIDATION),
    **dict.fromkeys(["test", "testing", "t10k"], TEST),
}
SPLIT_WORD = re.compile("|".join(sorted(SPLIT_WORDS, key=len, reverse=True)), re.IGNORECASE)
UNLABELLED_WORDS = ("unlabelled", "unlabeled", "unsup")
_HELD_OUT = re.compile(r"(?<![a-z])h[oe]ld ?out")
TO_PREDICT = {"pred", "predict", "prediction", "predictions"}


def words_in(name: str) -> list[str]:
    """A name's words in lower case, without its digits: `trainLabels_2.csv` has train, labels and csv."""
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower().replace("t10k", "test"))


def name_without_split(path: str) -> tuple[str, ...]:
    """The words that a file shares with its like in the other splits."""
    return tuple(word for word in words_in(path) if word not in SPLIT_WORDS)


def split_in(name: str) -> int:
    """The split that a name holds as a word: `Split-eval`, `X_test.npy`, `train-00001-of-00004.tfrecord`."""
    found = {SPLIT_WORDS[word] for word in words_in(name) if word in SPLIT_WORDS}
    return found.pop() if len(found) == 1 else NO_SPLIT


def split_of_name(name: str) -> int:
    """As `split_in`, for a name that a recipe calls a split. It may also say that its files have no labels."""
    words = set(words_in(name))
    if words.intersection(UNLABELLED_WORDS):
        return UNLABELLED
    split = split_in(name)
    return UNLABELLED if split == NO_SPLIT and words & TO_PREDICT else split


def splits_by_name(paths: Sequence[str], wanted: bool | None, single: bool) -> dict[str, int]:
    """The splits of files of many rows: that in each one's name, else in the nearest folder that has one."""
    if wanted is False or (single and not wanted):
        return dict.fromkeys(paths, NO_SPLIT)
    by_folder, by_name = [nearest_split(folder_of(path)) for path in paths], [*map(nearest_split, paths)]
    # In train/test_results.csv and test/test_results.csv, it is the folders that tell the files apart.
    return dict(zip(paths, by_folder if len(set(by_folder)) > len(set(by_name)) else by_name, strict=True))


def with_splits(files: Iterable[Part], listing: Listing, config: Config) -> list[Part]:
    """The files with their `splits_by_name`, unless the recipe has given any a split."""
    files = list(files)
    if any(file.split != NO_SPLIT for file in files):
        return files
    splits = splits_by_name([file.path for file in files], config.source.splits, listing.single)
    return [file._replace(split=splits[file.path]) for file in files]


def nearest_split(path: str) -> int:
    """The split in a path's last name that holds one."""
    return next((split for split in map(split_in, reversed(path.split("/"))) if split != NO_SPLIT), NO_SPLIT)


def beside_splits(splits: Mapping[str, int]) -> dict[str, str]:
    """The files that have no split, each with the folder or name that looks like one. `splits` is by path too.

    Such is any folder beside train/ and test/, and holdout/ or holdout.csv in a source that has any other file.
    """

    def steps(path: str) -> Iterator[tuple[str, str]]:
        names = path.split("/")
        return (("/".join(names[:at]), name) for at, name in enumerate(names))

    named: dict[str, set[int]] = {}
    with_split = {step for path, split in splits.items() if split != NO_SPLIT for step in steps(path)}
    for parent, name in {step for path in splits for step in steps(folder_of(path))} & with_split:
        named.setdefault(parent, set()).add(split_in(name))
    parents = {parent for parent, some in named.items() if TRAIN in some and some & {VALIDATION, TEST}}

    def doubted(path: str) -> str | None:
        for parent, name in (step for step in steps(path) if step not in with_split):
            place = f"{parent}/{name}" if parent else name
            if (parent in parents and place != path) or _HELD_OUT.search(" ".join(words_in(name))):
                return place
        return None

    found = {path: place for path, split in splits.items() if split == NO_SPLIT and (place := doubted(path))}
    return found if len(found) < len(splits) else {}


def class_name(text: str) -> str:
    """A class's name in one spelling. macOS and Linux spell accented names in different code points."""
    return unicodedata.normalize("NFC", printable(text).strip())


def composed(texts: pa.Array) -> pa.Array:
    """Paths or keys in one spelling. macOS and Linux spell accented names in different code points."""
    return texts if pc.all(pc.string_is_ascii(texts), min_count=0).as_py() else pc.utf8_normalize(texts, "NFC")


def stem_of(path: str) -> str:
    """A file's name without its last extension."""
    return re.sub(r"\.[^.]+$", "", path.rpartition("/")[2])


def folder_of(path: str) -> str:
    """The folder that a path lies in, which at the source's top is empty."""
    return path.rpartition("/")[0]


def groups_in(paths: Iterable[str], config: Config) -> list[str | None]:
    """What `split.group`, or else its first group, matches in each path. There are none if it is unset."""
    if not config.split.group:
        return []
    try:
        pattern = re.compile(config.split.group)
    except re.error as error:
        raise ConfigError(f"split.group must be a column, or a regular expression for the paths: {error}.") from None
    groups = [found and found[min(1, len(found.groups()))] for found in map(pattern.search, paths)]
    if not any(groups):
        raise ColumnError("split.group", f"{pattern.pattern} is no column, and matches no file's path.")
    return groups
