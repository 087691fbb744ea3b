"""Find the file that a key names. A key is a path, the end of a path, or a name, with or without the extension.

Three rounds each take the keys that are left:

    the path from the key's own folder     labels.csv says images/1.jpg
    the name in a folder of the same words labels/train/1.txt is about images/train/1.jpg
    the ending, anywhere                   of several files, the nearest one wins, and a tie is an error

The files are held as sorted hashes, so none of them becomes a Python object.
"""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.records.hashes import keys_of
from shardmill.schema.splits import NO_SPLIT, TEST, TRAIN, VALIDATION
from shardmill.sources.files.paths import composed, folder_of, nearest_split
from shardmill.sources.parts import Parts, stretches

NOT_FOUND = -1
_TEXT = pa.large_string()
_DEEPEST = 20
_HOLDER = re.compile(
    r"(jpeg)?images?|imgs?|photos|audio|wavs?|labels?|annotations?|masks?|segmentationclass|\.*", re.IGNORECASE
)
_EXTENSION = r"\.[^./]+$"
_Hits = Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]
"""Keys, where their files start in an order, how many those are, and that order."""


class AmbiguousKey(Exception):
    """A key fits two files equally well. Its arguments are its row, one path, and the other of each such key."""


@dataclass(frozen=True)
class Keys:
    """Some keys. Each stands in the file `origins[origin]`, and its row may be in a split."""

    texts: pa.Array
    origins: Parts
    origin: np.ndarray
    splits: np.ndarray


@lru_cache(maxsize=1 << 16)
def _words(folder: str) -> frozenset[str]:
    """The names in a folder's path, but for those that only say what kind of file it holds."""
    return frozenset(name for name in folder.split("/") if not _HOLDER.fullmatch(name))


def _cut(paths: pa.Array) -> tuple[pa.DictionaryArray, pa.Array]:
    """Each path's folder and name."""
    found = pc.extract_regex(paths, r"(?s)^(?:(?P<folder>.*)/)?(?P<name>[^/]*)$")
    return pc.struct_field(found, 0).dictionary_encode(), pc.struct_field(found, 1)


def _joined(left: pa.Array, right: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(left.cast(_TEXT), right.cast(_TEXT), pa.scalar("/", _TEXT))


def _by_words(paths: pa.Array) -> pa.Array:
    folders, names = _cut(paths)
    words = pa.array(["/".join(sorted(_words(folder))) for folder in folders.dictionary.to_pylist()], _TEXT)
    return _joined(words.take(folders.indices), names)


def _lower_extension(paths: pa.Array) -> pa.Array:
    found = pc.extract_regex(paths, r"(?s)^(?P<stem>.*?)(?P<extension>\.[^./]+)?$")
    lowered = pc.ascii_lower(pc.struct_field(found, 1))
    return pc.binary_join_element_wise(pc.struct_field(found, 0), lowered, pa.scalar("", paths.type))


def _ending(depth: int) -> Callable[[pa.Array], pa.Array]:
    regex = rf"(?s)(?:^|/)(?P<ending>(?:[^/]*/){{{depth - 1}}}[^/]*)$"
    return lambda paths: _lower_extension(pc.struct_field(pc.extract_regex(paths, regex), 0))


def plain_paths(keys: pa.Array) -> pa.Array:
    """Keys in one spelling, with slashes between their names and no `./`."""
    keys = composed(pc.utf8_trim_whitespace(keys.cast(_TEXT).fill_null("")))
    return pc.replace_substring_regex(pc.replace_substring(keys, "\\", "/"), r"(^|/)(?:\./)+|(/)/+", r"\1\2")


class FileFinder:
    """Looks keys up among some files, each of which may be in a split. The splits `elsewhere` have files too."""

    def __init__(self, files: Parts, splits: np.ndarray | None = None, elsewhere: Sequence[int] = ()) -> None:
        self._files, self._given_splits, self._elsewhere = files, splits, elsewhere
        self._indexes: dict[tuple[str, bool], tuple[np.ndarray, np.ndarray]] = {}

    def find(self, keys: Keys, strict: bool = True) -> np.ndarray:
        """Each key's file, or NOT_FOUND. If it is `strict`, a tie raises TwoFiles."""
        found = np.full(len(keys.texts), NOT_FOUND, np.int32)
        if not len(self._files):
            return found
        rows, dropped = np.arange(len(found)), 0
        while len(rows) and dropped < _DEEPEST:
            deep = np.zeros(len(found), bool)
            for some in (rows[stretch] for stretch in stretches(len(rows))):
                texts = pc.replace_substring_regex(
                    plain_paths(keys.texts.take(some)), rf"^/?(?:\.\./)*(?:[^/]*/){{{dropped}}}", "", max_replacements=1
                )
                folders, _ = _cut(composed(keys.origins.take(keys.origin[some]).names()))
                found[some] = self._find(texts, folders, keys.splits[some], some, strict)
                deep[some] = pc.match_substring(texts, "/").to_numpy(zero_copy_only=False)
            # A table that was written elsewhere has folders in front of all its keys that the source lacks.
            fitting = np.bincount(keys.origin[found >= 0], minlength=len(keys.origins)) > 0
            rows, dropped = np.flatnonzero(deep & ~fitting[keys.origin]), dropped + 1
        return found

    def _find(
        self, texts: pa.Array, folders: pa.DictionaryArray, splits: np.ndarray, rows: np.ndarray, strict: bool
    ) -> np.ndarray:
        found = np.full(len(texts), NOT_FOUND, np.int32)
        whole = pc.utf8_ltrim(_joined(folders.dictionary_decode(), texts), "/")
        left = pc.utf8_length(texts).to_numpy() > 0
        for form, spell in (("path", lambda paths: paths), ("words", _by_words)):
            for at, first, count, order in self._hits(form, spell, whole, left):
                file = order[first]
                sole = (count == 1) & self._may_mean(splits[at], self._splits[file])
                found[at[sole]], left[at[sole]] = file[sole], False
        depths = pc.count_substring(texts, "/").to_numpy() + 1
        origins, origin = folders.dictionary.to_pylist(), folders.indices.to_numpy()
        for depth in np.unique(depths[left & (depths <= _DEEPEST)]).tolist():
            open_ = left & (depths == depth)
            for at, first, count, order in self._hits(f"ending {depth}", _ending(depth), texts, open_):
                key = np.repeat(at, count)
                file = order[np.repeat(first - np.cumsum(count) + count, count) + np.arange(len(key))]
                fits = self._fits(origins, origin[key], splits[key], file)
                ranked = np.lexsort((-fits, key))
                key, file, fits = (values[ranked][fits[ranked] >= 0] for values in (key, file, fits))
                best = np.flatnonzero(np.diff(key, prepend=-1))
                tied = np.intersect1d(best, np.flatnonzero((key[1:] == key[:-1]) & (fits[1:] == fits[:-1])))
                if strict and len(tied):
                    paths = self._files.take(file[[tied[0], *tied + 1]]).names().to_pylist()
                    raise AmbiguousKey(rows[key[tied[0]]], paths[0], paths[1:])
                found[key[best]], open_[key[best]] = file[best], False
        return found

    def _hits(self, form: str, spell: Callable[[pa.Array], pa.Array], texts: pa.Array, left: np.ndarray) -> _Hits:
        """For the keys that are `left`: those that fit files with their extensions, and then without."""
        for bare in (False, True):
            if not len(at := np.flatnonzero(left)):
                return
            hashes, order = self._index(form, spell, bare)
            wanted = keys_of(spell(texts.take(at)))
            first = hashes.searchsorted(wanted)
            count = hashes.searchsorted(wanted, "right") - first
            yield at[count > 0], first[count > 0], count[count > 0], order

    def _index(self, form: str, spell: Callable[[pa.Array], pa.Array], bare: bool) -> tuple[np.ndarray, np.ndarray]:
        if (form, bare) not in self._indexes:
            hashes = np.empty(len(self._files), np.uint64)
            for some in stretches(len(hashes)):
                paths = composed(self._files.take(some).names())
                hashes[some] = keys_of(spell(pc.replace_substring_regex(paths, _EXTENSION, "") if bare else paths))
            order = np.argsort(hashes, kind="stable").astype(np.int32)
            self._indexes[form, bare] = hashes[order], order
        return self._indexes[form, bare]

    def _may_mean(self, own: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        """Whether a row of one split may name a file of another.

        Each split's files may be numbered from 0. So a row of a split that has files means none of another.
        """
        has_files = np.isin(own, [split for split in self._present_splits if split != NO_SPLIT])
        barred = (has_files & np.isin(theirs, (TRAIN, VALIDATION, TEST))) | ((own == TRAIN) & (theirs == TEST))
        return (own == theirs) | ~barred

    def _fits(self, origins: list[str], origin: np.ndarray, splits: np.ndarray, file: np.ndarray) -> np.ndarray:
        """How near each file is to the key that it fits. The greater is the nearer, and -1 is out of reach."""
        folders, folder = self._folders
        pairs, which = np.unique(origin.astype(np.int64) * len(folders) + folder[file], return_inverse=True)
        near = np.array([self._nearness(origins[pair // len(folders)], folders[pair % len(folders)]) for pair in pairs])
        near, theirs = near.astype(np.int64)[which], self._splits[file]
        # Validation files often lie among those of train.
        agreement = np.where(theirs == splits, 2, (splits == VALIDATION) & (theirs == TRAIN)) * (splits != NO_SPLIT)
        return np.where((near >= 0) & self._may_mean(splits, theirs), near + agreement * 1000, -1)

    def _nearness(self, origin: str, folder: str) -> int:
        """A folder that has files of its own means those: labels/b/7.txt is not about images/a/7.jpg."""
        own, theirs = _words(origin), _words(folder)
        if own in self._places and not own <= theirs:
            return -1 if self._places[own] != {origin} or self._is_peopled(origin) else 0
        return 10 * len(own & theirs) + f"{folder}/".startswith(f"{origin}/")

    def _is_peopled(self, folder: str) -> bool:
        """Whether a folder has more than a few files, such as a chart beside the annotations."""
        return bool(self._counts[folder] > min(3, len(self._files) // 5))

    @cached_property
    def _folders(self) -> tuple[list[str], np.ndarray]:
        """The folders, and each file's among them."""
        pieces = [_cut(composed(self._files.take(some).names()))[0] for some in stretches(len(self._files))]
        coded = pa.concat_arrays(pieces)
        return coded.dictionary.to_pylist(), coded.indices.to_numpy()

    @cached_property
    def _counts(self) -> dict[str, int]:
        return dict(zip(self._folders[0], np.bincount(self._folders[1]).tolist(), strict=True))

    @cached_property
    def _places(self) -> dict[frozenset[str], set[str]]:
        places: dict[frozenset[str], set[str]] = {}
        for folder in self._folders[0]:
            places.setdefault(_words(folder), set()).add(folder)
        return places

    @cached_property
    def _splits(self) -> np.ndarray:
        if self._given_splits is not None:
            return self._given_splits
        return np.array([*map(nearest_split, self._folders[0])], np.int8)[self._folders[1]]

    @cached_property
    def _present_splits(self) -> list[int]:
        return [*np.unique(self._splits).tolist(), *self._elsewhere]


def path_from(origin: str, key: str) -> str:
    """A key as a path within the source, if it is taken to start at the folder of the file `origin`."""
    if "://" in key:
        return key.strip()
    return posixpath.normpath(posixpath.join(folder_of(origin), key.strip().replace("\\", "/")))
