"""Find the file that a key names. A key is a path from the table's folder, the end of a path, a name, or an id."""

import posixpath
import re
import unicodedata
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

from shardmill.schema.settings import Config
from shardmill.schema.splits import NO_SPLIT, TEST, TRAIN, VALIDATION
from shardmill.sources.listing import Listing, is_excluded
from shardmill.sources.parts import Part
from shardmill.sources.paths import folder_of, nearest_split
from shardmill.sources.read import pictures

_EXTENSION = re.compile(r"\.[^./]+$")
_FILE = "(image|img|file|path|photo|picture)"
_OWN_NAME = rf"^{_FILE}[-_ .]?(id|name|path|no|number|index)?$"
_KEY_NAMES = [
    re.compile(pattern, re.IGNORECASE) for pattern in (rf"id\b|name|{_FILE}", rf"^(id|name)$|{_OWN_NAME}", _OWN_NAME)
]
_NAMELESS = re.compile(r"(column_)?\d+")
_SIDE = re.compile(r"\d+|left|right|source|target|(?<![a-z])[ab](?![a-z])", re.IGNORECASE)
_LABEL = re.compile(r"label|class|category|target", re.IGNORECASE)


def normal(path: str) -> str:
    """A path in one spelling. macOS and Linux spell accented names in different code points."""
    return path if path.isascii() else unicodedata.normalize("NFC", path)


def stem_of(path: str) -> str:
    """A path without its last extension."""
    return _EXTENSION.sub("", path)


class Keys(ABC):
    """One way to read a table's keys."""

    @abstractmethod
    def __call__(self, key: str) -> Sequence[str]:
        """The paths of all the files that the key fits."""

    def path(self, key: str) -> str:
        """The key as a path within the source, whether or not a file is there."""
        return key


@dataclass
class FileIndex:
    """A source's files, to be looked up by key. `items` are those that a name or an id may stand for."""

    listing: Listing
    config: Config
    items: list[Part]
    _by_name: dict[tuple[str, int, frozenset[int]], "NameKeys"] = field(default_factory=dict)

    @cached_property
    def files(self) -> dict[str, Part]:
        """The files that may be read, by path. One that a key names and that is not here is excluded or too new."""
        return {file.path: file for file in (*self.listing.files, *self.items)}

    def readings(self, table: Part) -> Iterator[Keys]:
        """The ways to read a table's keys, the narrowest first: train.csv's `7` is not test/7.jpg."""
        folder = folder_of(table.path)
        yield PathKeys(self, folder)
        if not self.items:
            return
        while folder and not self._under(folder):
            folder = folder_of(folder)
        own = nearest_split(table.path)
        barred = self._barred(own) - {nearest_split(folder_of(table.path))}
        for under, split in dict.fromkeys([(folder, own), (folder, NO_SPLIT), ("", NO_SPLIT)]):
            if (under, split, barred) not in self._by_name:
                paths = [path for path in self._under(under) if self._split_of(folder_of(path)) not in barred]
                self._by_name[under, split, barred] = NameKeys(self._in_split(paths, split), self.listing.withheld)
            yield self._by_name[under, split, barred]

    def _barred(self, split: int) -> frozenset[int]:
        """The splits whose files a table of this one cannot mean. Each split's files may be numbered from 0.

        A held-out table may well name files of train, but not once its own folder has been excluded.
        """
        if split in (VALIDATION, TEST) and split in self._withheld_splits:
            return frozenset({TRAIN, VALIDATION, TEST} - {split})
        return frozenset({TEST} if split == TRAIN else ())

    @cached_property
    def _split_of(self) -> Callable[[str], int]:
        return cache(nearest_split)

    @cached_property
    def _withheld_splits(self) -> set[int]:
        return {self._split_of(folder_of(path)) for path in self.listing.withheld}

    def at(self, path: str) -> str | None:
        """The spelling under which a file exists. It may lie outside the listing, as where that is one list."""
        spellings = [path] if path.isascii() else [path, normal(path), unicodedata.normalize("NFD", path)]
        if listed := next((spelling for spelling in spellings if spelling in self.files), None):
            return listed
        folder = self.listing.folder
        if "\0" in path or max(map(len, path.encode(errors="replace").split(b"/"))) > 255 or len(path) > 1000:
            return None
        if path.startswith(("/", "../")):
            if self.listing.sealed or folder.remote:
                return None
            if path.startswith("/"):
                return self.at(posixpath.relpath(path, folder.url()))
        entry = next(filter(None, map(self.listing.around.get if folder.remote else folder.stat, spellings)), None)
        if entry and not self.is_excluded(entry.path) and not self.listing.unsettled(entry):
            self.files[entry.path] = Part(entry.path, entry.size, entry.stamp)
        return entry.path if entry else None

    def is_excluded(self, path: str) -> bool:
        """Whether `source.exclude` drops the file."""
        return is_excluded(path, self.config.source.exclude)

    @cached_property
    def _paths(self) -> list[str]:
        return sorted(item.path for item in self.items)

    def _under(self, folder: str) -> list[str]:
        if not folder:
            return self._paths
        # "0" is the character after "/".
        return self._paths[bisect_left(self._paths, f"{folder}/") : bisect_left(self._paths, f"{folder}0")]

    def _in_split(self, paths: list[str], split: int) -> list[str]:
        """Those in the split's folders. Validation files often lie among those of train."""
        for wanted in () if split == NO_SPLIT else (split, TRAIN) if split == VALIDATION else (split,):
            if inside := [path for path in paths if self._split_of(folder_of(path)) == wanted]:
                return inside
        return paths


@dataclass(frozen=True)
class PathKeys(Keys):
    """Keys that are paths from the folder `base`, or absolute ones."""

    index: FileIndex
    base: str

    def path(self, key: str) -> str:
        path = posixpath.normpath(posixpath.join(self.base, key.strip().replace("\\", "/")))
        return path.removeprefix(self.index.listing.folder.url() + "/")

    def __call__(self, key: str) -> Sequence[str]:
        found = self.index.at(self.path(key))
        return () if found is None else (found,)


class NameKeys(Keys):
    """Keys that are the ends of `paths`, with or without the extension. The `withheld` files come second."""

    def __init__(self, paths: Sequence[str], withheld: Sequence[str] = ()) -> None:
        self._paths = paths
        self._withheld = NameKeys(withheld) if withheld else None
        self._endings: dict[tuple[int, bool], dict[str, list[str]]] = {}

    def __call__(self, key: str) -> Sequence[str]:
        names = [name for name in normal(key).strip().replace("\\", "/").split("/") if name not in ("", ".", "..")]
        if not names or len(names) > 20:
            return ()
        ending = "/".join(names)
        found = self._by_ending(len(names), True).get(ending) or self._by_ending(len(names), False).get(ending)
        return found or self._moved(names) or (self._withheld(key) if self._withheld else ())

    def _moved(self, names: list[str]) -> list[str]:
        """A table that was written elsewhere has more folders in front of a file's whole path."""
        endings = ("/".join(names[at:]) for at in range(1, len(names)))
        return next(([self._whole[ending]] for ending in endings if ending in self._whole), [])

    @cached_property
    def _whole(self) -> dict[str, str]:
        return {normal(path): path for path in self._paths}

    def _by_ending(self, depth: int, extension: bool) -> dict[str, list[str]]:
        """The paths by their last `depth` names."""
        if (depth, extension) not in self._endings:
            endings = self._endings[depth, extension] = {}
            for path in self._paths:
                ending = normal("/".join(path.split("/")[-depth:]))
                endings.setdefault(ending if extension else stem_of(ending), []).append(path)
        return self._endings[depth, extension]


class _Fit(NamedTuple):
    """How well a column would do as the key. The greater is the better."""

    whole_names: bool
    name_rank: int
    files: int


def key_column(columns: dict[str, list[str]], keys: Keys, rows: int) -> str | None:
    """The column that names files in about half of `rows` sampled rows, or more. Of several, the likeliest.

    With no `rows`, the user has said that the table names files. Any column of counts fits files that are named by
    numbers, so such a key needs more to speak for it, and of two that fit alike, neither is taken.
    """
    fits, numeric = {}, set()
    for name, cells in columns.items():
        found = {cell: paths for cell in set(cells) if cell and (paths := keys(cell))}
        hits = sum(cell in found for cell in cells)
        if hits < max(1, (rows - 3) / 2):
            continue
        whole_names = any(paths[0].endswith(cell.strip()[-4:]) and "." in cell for cell, paths in found.items())
        rank, distinct = _name_rank(name), len(found) > hits / 2
        if all(cell.strip().isdecimal() for cell in found):
            numeric.add(name)
            of_images = bool(pictures.SUFFIX.search(next(iter(found.values()))[0]))
            expected = not rows or _NAMELESS.fullmatch(name) or (of_images and any(map(_LABEL.search, columns)))
            likely = rank > 1 or (distinct and bool(rank or expected))
        else:
            likely = whole_names or isinstance(keys, PathKeys) or rank > 0 or distinct
        if likely:
            fits[name] = _Fit(whole_names, 0 if whole_names else rank, len(found))
    best = max(fits, key=fits.__getitem__, default=None)
    if best in numeric and not all(map(_NAMELESS.fullmatch, numeric)):
        rivals = (name for name in numeric if fits.get(name) == fits[best])
        if any(columns[name][1:] != columns[best][1:] for name in rivals):  # The first cell may be the header's.
            return None
    return best


def other_key_columns(columns: dict[str, list[str]], key: str, keys: Keys) -> tuple[str, ...]:
    """The columns that name another image than `key` does in half of the sampled rows, as in a table of pairs.

    Any counts fit images that are named by numbers, so a column of numbers must also be named like the key.
    """
    if not isinstance(keys, PathKeys | NameKeys):  # Such as URLs, each of which would be taken up for download.
        return ()

    def names_another(cell: str, own: str) -> bool:
        if not cell or (isinstance(keys, PathKeys) and not pictures.SUFFIX.search(cell.strip())):
            return False  # This spares a look at the disk.
        paths = keys(cell)
        return bool(paths and pictures.SUFFIX.search(paths[0]) and paths != keys(own))

    found = []
    for name, cells in columns.items():
        hits = [cell for cell, own in zip(cells, columns[key], strict=True) if names_another(cell, own)]
        if len(hits) < max(1, len(cells) / 2):
            continue
        if all(cell.strip().isdecimal() for cell in hits):
            likely = not _NAMELESS.fullmatch(name) and _SIDE.sub("", name) == _SIDE.sub("", key)
        else:
            likely = key_column({name: cells}, keys, len(cells)) is not None
        if likely:
            found.append(name)
    return tuple(found)


def _name_rank(name: str) -> int:
    """How plainly a column's name says that it names files: `image_id` before `id`, and that before `patient_id`."""
    return 0 if "unnamed" in name.lower() else sum(bool(pattern.search(name)) for pattern in _KEY_NAMES)
