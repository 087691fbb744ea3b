"""A source's images, and the search for the one that an annotation speaks of."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache, cached_property
from typing import Any, TypeVar

from shardmill.errors import DataError
from shardmill.schema.splits import NO_SPLIT
from shardmill.sources.base import Problem, Surveyor
from shardmill.sources.encodings import decode_text
from shardmill.sources.joined.keys import normal, stem_of
from shardmill.sources.listing import Listing, is_excluded
from shardmill.sources.parts import Part
from shardmill.sources.paths import folder_of, nearest_split
from shardmill.sources.read import pictures
from shardmill.sources.streams import raw_head
from shardmill.sources.tree import masks_among

T = TypeVar("T")

_HOLDER = re.compile(r"(jpeg)?images?|imgs?|photos|labels?|annotations?|masks?|segmentationclass|\.*", re.IGNORECASE)
_MASKS_OF_SPLIT = re.compile(r"((?:.*/)?(?:train|val|valid|test))[-_]masks", re.IGNORECASE)
MASK_SUFFIX = re.compile(r"[-_]mask(?=\.\w+$)", re.IGNORECASE)
"""What a mask's name may have after its image's stem."""


class Images:
    """The images of a listing, less its masks. `asked` says that a setting asks for annotations.

    `masks` has the paths of pictures that are masks, though their folders' names do not say so.
    """

    def __init__(self, listing: Listing, surveyor: Surveyor, asked: bool, masks: Collection[str] = ()) -> None:
        self.listing, self.surveyor, self.config, self.asked = listing, surveyor, surveyor.config, asked
        self.pictures = self.matching(pictures.SUFFIX)
        folders = {folder_of(file.path) for file in self.pictures}
        of_masks = masks_among(folders, self.pictures)
        of_masks |= {found[0] for found in map(_MASKS_OF_SPLIT.fullmatch, folders) if found and found[1] in folders}
        self.masks = {file.path for file in self.pictures if folder_of(file.path) in of_masks}.union(masks)
        """The paths of the pictures that are no images."""
        self.files = [file for file in self.pictures if file.path not in self.masks]
        self.split_of = cache(nearest_split)
        self._telling = cache(_telling_names)

    def matching(self, pattern: re.Pattern[str]) -> list[Part]:
        """The listing's files whose paths hold a match."""
        return list(self.listing.files.where(self.listing.files.matching(pattern)))

    def named(self, files: Iterable[Part]) -> list[Part]:
        """Those of the files that `source.labels` names, or all if it is unset."""
        wanted = (self.config.source.labels or "").removeprefix(f"{self.listing.folder.url()}/").removeprefix("./")
        return [file for file in files if not wanted or is_excluded(file.path, [wanted])]

    def head(self, file: Part, size: int = 1 << 16) -> str:
        """The start of a file, as text."""
        return decode_text(raw_head(self.listing.folder, file, size), self.config.source.encoding, "replace")

    def text(self, file: Part) -> str:
        """All of a small file."""
        return decode_text(self.listing.folder.read(file.path), self.config.source.encoding, "replace")

    def parsed(self, parse: Callable[[Part], T], kind: Any, files: Sequence[Part]) -> list[T]:
        """What `parse` finds in each file, or found while it was the same. One that cannot be parsed is an error."""
        results = []
        for found in self.surveyor.examine("Read annotations", parse, kind, files):
            if isinstance(found, Problem):
                raise DataError(f"{found.reason} Mend the file, or drop it with source.exclude.")
            results.append(found)
        return results

    @cached_property
    def waiting(self) -> list[str]:
        """The paths of the files that are too new to take."""
        return [path for path in self.listing.withheld if not is_excluded(path, self.config.source.exclude)]

    def is_withheld(self, key: str) -> bool:
        """Whether a key may stand for an image that is excluded, or too new to take."""
        name = key.replace("\\", "/").rpartition("/")[2]
        return not self._withheld_stems.isdisjoint([name, stem_of(name), stem_of(MASK_SUFFIX.sub("", name))])

    def beside(self, path: str, among_strays: bool = False) -> Part | None:
        """The image that has the stem of the file at this path, or else that stem less a `MASK_SUFFIX`."""
        folder, stem = folder_of(path), _stem(path)
        if stem not in self._by_stem and pictures.SUFFIX.search(path):
            stem = _stem(MASK_SUFFIX.sub("", path))
        files = self._by_place.get((self._telling(folder), stem)) or self._by_stem.get(stem, [])
        return self._best(files if among_strays else self._kept_to(folder, files), folder, self.split_of(folder), path)

    def find_all(self, keys: Sequence[str], within: Part) -> list[Part | None]:
        """The image that a file means by each key: a path, a name, or a name without its extension."""
        among_strays = self._has_only_strays(folder_of(within.path), keys)
        return [self._find(key, within, among_strays) for key in keys]

    def _find(self, key: str, within: Part, among_strays: bool) -> Part | None:
        folder, _, name = normal(key).replace("\\", "/").rpartition("/")
        same_stem = self._by_stem.get(stem_of(name), []) if pictures.SUFFIX.search(name) else []
        fitting = [file for file in same_stem if normal(file.path).rpartition("/")[2] == name]
        fitting = fitting or [file for file in same_stem if normal(file.path).lower().endswith(name.lower())]
        if folder:
            fitting = [file for file in fitting if f"/{normal(file.path)}".endswith(f"/{folder}/{name}")] or fitting
        split = self.split_of(folder)
        split = self.split_of(within.path) if split == NO_SPLIT else split
        where = f"{folder_of(within.path)}/{folder}"
        files = self._kept_to(folder, fitting or self._by_stem.get(name, []))
        files = files if among_strays else self._kept_to(where, files)
        return self._best(files, where, split, f"{key!r} in {within.name}")

    def _has_only_strays(self, folder: str, keys: Iterable[str]) -> bool:
        """Whether the annotations in a folder name none of the pictures beside them, such as a chart or a cover."""
        own = self._places.get(self._telling(folder), [])
        if not own or any(folder_of(file.path) != folder for file in own):
            return False
        names = (normal(key).replace("\\", "/").rpartition("/")[2] for key in keys)
        stems = {_stem(file.path) for file in own}
        return not any(name in stems or stem_of(name) in stems for name in names)

    def paired(self, files: Sequence[Part]) -> tuple[dict[str, Part], list[Part]]:
        """Each image's own file among these, by the image's path, and the files that have no image."""
        own: dict[str, Part] = {}
        strays, by_folder = [], dict[str, list[str]]()
        for file in files:
            by_folder.setdefault(folder_of(file.path), []).append(file.path)
        among_strays = {folder: self._has_only_strays(folder, paths) for folder, paths in by_folder.items()}
        for file in files:
            image = self.beside(file.path, among_strays[folder_of(file.path)])
            if image is None:
                strays.append(file)
            elif (other := own.setdefault(image.path, file)) is not file:
                fits = {self._fit(image, folder_of(one.path)): one for one in (file, other)}
                if len(fits) == 1:
                    raise DataError(
                        f"{other.name} and {file.name} both fit {image.name}. Name the right folder in source.labels."
                    )
                own[image.path] = fits[max(fits)]
                strays.append(fits[min(fits)])
        return own, strays

    def covered_by(self, annotated: Iterable[str]) -> bool:
        """Whether enough images have an annotation to take the source for an annotated one."""
        paths = set(annotated)
        folders = set(map(folder_of, paths))
        among = sum(folder_of(file.path) in folders for file in self.files)
        return bool(paths) and (self.asked or len(paths) >= among / 4)

    def _best(self, files: list[Part], folder: str, split: int, what: str) -> Part | None:
        if split != NO_SPLIT and split in self._splits:  # labels/val/7.txt is not for images/train/7.jpg.
            files = [file for file in files if self.split_of(folder_of(file.path)) in (split, NO_SPLIT)]
        if len(files) <= 1:
            return files[0] if files else None
        first, second, *_ = sorted(files, key=lambda file: self._fit(file, folder), reverse=True)
        if self._fit(first, folder) == self._fit(second, folder):
            raise DataError(f"{what} fits both {first.name} and {second.name}. Drop one with source.exclude.")
        return first

    def _kept_to(self, folder: str, files: list[Part]) -> list[Part]:
        """A folder that has images of its own means those: labels/b/7.txt is not for images/a/7.jpg."""
        names = self._telling(folder)
        if names not in self._places:
            return files
        return [file for file in files if names <= self._telling(folder_of(file.path))]

    def _fit(self, image: Part, folder: str) -> int:
        """How well an image's folder agrees with another. It is 0 at best."""
        return -len(self._telling(folder_of(image.path)) ^ self._telling(folder))

    @cached_property
    def _by_stem(self) -> dict[str, list[Part]]:
        by_stem: dict[str, list[Part]] = {}
        for file in self.files:
            by_stem.setdefault(_stem(file.path), []).append(file)
        return by_stem

    @cached_property
    def _by_place(self) -> dict[tuple[frozenset[str], str], list[Part]]:
        """It spares a search where each of many folders, such as a video's, has a 0001.jpg."""
        by_place: dict[tuple[frozenset[str], str], list[Part]] = {}
        for file in self.files:
            by_place.setdefault((self._telling(folder_of(file.path)), _stem(file.path)), []).append(file)
        return by_place

    @cached_property
    def _places(self) -> dict[frozenset[str], list[Part]]:
        places: dict[frozenset[str], list[Part]] = {}
        for file in self.files:
            places.setdefault(self._telling(folder_of(file.path)), []).append(file)
        return places

    @cached_property
    def _splits(self) -> set[int]:
        return {self.split_of(folder_of(file.path)) for file in self.files}

    @cached_property
    def _withheld_stems(self) -> set[str]:
        return {_stem(path) for path in self.listing.withheld if pictures.SUFFIX.search(path)}


def _stem(path: str) -> str:
    return stem_of(normal(path).rpartition("/")[2])


def _telling_names(folder: str) -> frozenset[str]:
    """The names in a folder's path, but for those that only say what kind of file it holds."""
    return frozenset(name for name in normal(folder).split("/") if not _HOLDER.fullmatch(name))
