"""Pictures that belong together: an image and its mask, or an input and its target.

A *series* is the files of one folder whose names differ only in a core, as `*_mask.png`. Two series with the same cores
may be partners, or may both just count from 0, as `cat/0.jpg` and `dog/0.jpg` do. Their words and pixels tell which.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pyarrow.compute as pc
from PIL import Image

from shardmill.records.hashes import keys_of
from shardmill.sources.files.paths import SPLIT_WORD, stem_of
from shardmill.sources.guess.census import Census, Group
from shardmill.sources.guess.tree import CONTAINERS
from shardmill.sources.media.pictures import opened
from shardmill.sources.parts import Part, stretches

MASK_WORD = re.compile(r"masks?|labels?|annot(ation)?s?|trimaps?|seg|segmentation\w*|gt\w*|groundtruth|truth|manual")
_INPUT_WORDS = {"input", "inputs", "lr", "lq", "low", "noisy", "blur", "hazy", "source", "left", "rgb", "before"}
_TARGET_WORDS = {"target", "targets", "output", "outputs", "hr", "hq", "high", "clean", "sharp", "depth", "right"}
_SUFFIX = re.compile(r"(?:(?:[-_. ]|(?<=\d))[A-Za-z]+\d?){1,2}$")
_PREFIX = re.compile(r"[A-Za-z]+[-_. ]?(?=\d)")
_MOST_GROUPS, _LOOKED_AT, _MOST_LOOKS = 200, 8, 4
_MOST_SIDES = 3  # More folders than these with the same names are classes, as of people with a photo for each pose.
_WIDEST_STEP = 30  # A counter may skip, as where every tenth frame of a film is kept.


@dataclass(frozen=True, eq=False)
class Series:
    """Files of one group with one prefix and suffix. `cores` has the sorted hashes of the rest, as `rows` lie."""

    group: Group
    prefix: str
    suffix: str
    rows: np.ndarray
    cores: np.ndarray
    is_numbered: bool = False
    """Whether only the number in its folder's name tells it from the others."""

    @property
    def words(self) -> frozenset[str]:
        """What tells it from other series, apart from splits and numbers."""
        words = words_of(self.group.folder, self.prefix, self.suffix, self.group.extension)
        return words | {self.group.folder.rpartition("/")[2]} if self.is_numbered else words


def words_of(folder: str, prefix: str, suffix: str, extension: str) -> frozenset[str]:
    """The words of a series, with its extension after a dot."""
    text = SPLIT_WORD.sub(" ", f"{folder} {prefix} {suffix}".lower().replace("ground_truth", "groundtruth"))
    return frozenset([*re.findall(r"[^\W\d_]+", text), f".{extension}"])


@dataclass(frozen=True)
class Side:
    """The series whose `words` make them partners of the main pictures. A mask may be so by `name` or by its pixels."""

    words: frozenset[str]
    series: list[Series]
    is_mask: bool
    is_named: bool
    variety: float

    @property
    def name(self) -> str:
        """A name for its files."""
        return min((word for word in self.words if word[0] != "."), default="mask" if self.is_mask else "second")


@dataclass(frozen=True)
class Partners:
    """The main pictures, the words that only they have, and the sides that go with them."""

    main: list[Series]
    words: frozenset[str]
    sides: list[Side]

    @property
    def apart(self) -> set[Group]:
        """The groups that hold no main picture."""
        return {one.group for side in self.sides for one in side.series} - {one.group for one in self.main}


def find_partners(census: Census, pictures: Sequence[Group]) -> Partners | None:
    """The pictures in their sides, if any have partners."""
    groups = sorted(pictures, key=lambda group: (group.folder.rpartition("/")[2], group.folder))
    looked_at = groups if len(groups) <= _MOST_GROUPS else _spread(groups)
    series = [one for group in looked_at for one in _series(census, group)]
    if looked_at is groups and len({one.words for one in series}) == 1:
        numbered = [replace(one, is_numbered=True) for one in series if re.search(r"\D\d+$", one.group.folder)]
        series = numbered if len(numbered) == len(series) and len({one.words for one in numbered}) == 2 else series
    pairs: dict[tuple[frozenset[str], frozenset[str]], tuple[Series, Series]] = {}
    words = {one: one.words for one in series}
    for one, other in combinations(series, 2):
        own, theirs = _telling(words[one] - words[other], words[other] - words[one])
        key = (theirs, own) if (theirs, own) in pairs else (own, theirs)
        best = min(len(side.rows) for side in pairs[key]) if key in pairs else 0
        if own != theirs and min(len(one.rows), len(other.rows)) > best and _overlap(one, other):
            pairs[key] = (one, other) if key == (own, theirs) else (other, one)
    found: dict[frozenset[str], Side] = {}
    main, looks = None, 0
    for (own, theirs), (one, other) in sorted(pairs.items(), key=lambda pair: _unlikeliness(*pair[0])):
        if theirs == main or (own != main and _rank(own) > _rank(theirs)):
            own, theirs, one, other = theirs, own, other, one
        if theirs in found or own in found or (main is not None and own != main) or looks == _MOST_LOOKS:
            continue
        looks += 1
        if judged := _judged(census, own, theirs, one, other, len(set(words.values()))):
            main, side = judged
            found[side.words] = side
    if main is None:
        return None
    every = series if looked_at is groups else [one for group in groups for one in _series(census, group)]
    rest: list[Series] = []
    for one in every:
        fitting = [side for side in found.values() if side.words <= one.words and not (main and main <= one.words)]
        (max(fitting, key=lambda side: len(side.words)).series if fitting else rest).append(one)
    return Partners(rest, main, [side for side in found.values() if side.series]) if rest else None


def _spread(groups: list[Group]) -> list[Group]:
    """Some of each top folder, so that `images/a` and `masks/a` are both among them."""
    tops: dict[str, list[Group]] = {}
    for group in groups:
        tops.setdefault(group.folder.partition("/")[0], []).append(group)
    return [group for some in list(tops.values())[:20] for group in some[:10]]


def _series(census: Census, group: Group) -> list[Series]:
    stems = [stem_of(file.name) for file in census.sample([group], 200)]
    least = 1 if len(stems) <= 2 else max(2, len(stems) / 10)
    suffixes = _recurring([found[0] for stem in stems if (found := _SUFFIX.search(stem)) and found.start()], least)
    prefixes = _recurring([found[0] for stem in stems if (found := _PREFIX.match(stem))], least)
    either = ["|".join(re.sub(r"\.", r"\\.", affix) for affix in [*affixes, ""]) for affixes in (prefixes, suffixes)]
    regex = rf"(?s)^(?:.*/)?(?P<prefix>{either[0]})(?P<core>[^/]+?)(?P<suffix>{either[1]})(?:\.[^./]+)?$"
    kinds, cores = np.empty(len(group), np.int16), np.empty(len(group), np.uint64)
    for some in stretches(len(group)):
        found = pc.extract_regex(census.listing.files.take(group.rows[some]).names(), regex)
        prefix, suffix = (
            pc.index_in(pc.struct_field(found, at), value_set=pc.cast([*affixes, ""], "large_string")).to_numpy()
            for at, affixes in ((0, prefixes), (2, suffixes))
        )
        kinds[some], cores[some] = prefix * 16 + suffix, keys_of(pc.struct_field(found, 1))
    series = []
    for kind in np.unique(kinds).tolist():
        own = np.flatnonzero(kinds == kind)
        own = own[np.argsort(cores[own])]
        series.append(
            Series(group, [*prefixes, ""][kind // 16], [*suffixes, ""][kind % 16], group.rows[own], cores[own])
        )
    return series


def _recurring(affixes: list[str], least: float) -> list[str]:
    return sorted((affix for affix, count in Counter(affixes).most_common(8) if count >= least), key=len, reverse=True)


def _telling(own: frozenset[str], theirs: frozenset[str]) -> tuple[frozenset[str], frozenset[str]]:
    """The words that tell two sides apart. The extension counts only where nothing else differs."""
    words = [frozenset(word for word in some if word[0] != ".") for some in (own, theirs)]
    return (words[0], words[1]) if any(words) else (own, theirs)


def _overlap(one: Series, other: Series) -> bool:
    few, many = sorted((one.cores, other.cores), key=len)
    shared = many[many.searchsorted(few[:32]).clip(max=len(many) - 1)] == few[:32]
    return bool(shared.mean() >= 0.5 and len(few) >= len(many) / 8)


def _is_mask_name(words: frozenset[str]) -> bool:
    return any(map(MASK_WORD.fullmatch, words))


def _rank(words: frozenset[str]) -> int:
    """A side's rank, by the words in its names. The side with the lower rank is the main one."""
    return 2 if _is_mask_name(words) else 1 if words & _TARGET_WORDS or ".png" in words else -bool(words & _INPUT_WORDS)


def _unlikeliness(own: frozenset[str], theirs: frozenset[str]) -> tuple[int, int]:
    """Pairs whose words say much, or differ little, are judged first."""
    return -abs(_rank(own) - _rank(theirs)), len(own) + len(theirs)


def _judged(
    census: Census, own: frozenset[str], theirs: frozenset[str], one: Series, other: Series, kinds: int
) -> tuple[frozenset[str], Side] | None:
    """The main side's words and the other side, if the two series are partners. There are `kinds` of series."""
    _, here, there = np.intersect1d(one.cores, other.cores, return_indices=True)
    rows = (one.rows[here[:_LOOKED_AT]], other.rows[there[:_LOOKED_AT]])
    first, second = ([_Thumbnail.at(census, file) for file in census.listing.files.take(some)] for some in rows)
    flat = [bool(looks) and all(look.is_flat for look in looks) for looks in (first, second)]
    if flat[0] and not flat[1] and not _is_mask_name(theirs):
        own, theirs, first, second, flat = theirs, own, second, first, flat[::-1]
    drawn = flat[1] and not flat[0] and all(a.size == b.size for a, b in zip(first, second, strict=True))
    is_named = _is_mask_name(theirs) and (drawn or (own <= CONTAINERS and (flat[1] or one.prefix == other.prefix)))
    if all(flat) and kinds > 2 and not is_named:
        return None  # Both may be masks of a third.
    by_words = own <= CONTAINERS | _INPUT_WORDS and bool(theirs & _TARGET_WORDS) and own != {"left"}
    by_extension = all(word[0] == "." for word in own | theirs) and one.group.folder == other.group.folder
    by_names = kinds <= _MOST_SIDES and _have_same_names(census, one, other, len(here))
    by_pixels = (len(first) > 2 and drawn) or _look_alike(first, second)
    most_are_paired = len(here) >= max(len(one.rows), len(other.rows)) / 2
    if not (
        is_named or (most_are_paired and (by_pixels or by_names or (len(first) > 1 and (by_words or by_extension))))
    ):
        return None
    variety = float(np.std([look.small for look in second], axis=0).mean())
    return own, Side(theirs, [], is_named or drawn, is_named, variety)


def _have_same_names(census: Census, one: Series, other: Series, shared: int) -> bool:
    """Whether two folders have their names in common, and not merely because each counts its own files."""
    if shared < max(6, 0.9 * max(len(one.rows), len(other.rows))) or one.group.folder == other.group.folder:
        return False
    if one.group.extension.replace("jpeg", "jpg") != other.group.extension.replace("jpeg", "jpg"):
        return True
    stems = [stem_of(file.name) for file in census.listing.files.take(np.sort(one.rows)[:200])]
    if len({re.sub(r"\d+", "", stem) for stem in stems}) > len(stems) / 2:
        return True
    numbers = sorted(int(found[-1]) for stem in stems if (found := re.findall(r"\d{1,18}", stem)))
    return len(numbers) > 1 and bool(np.median(np.diff(numbers)) > _WIDEST_STEP)


@dataclass(frozen=True)
class _Thumbnail:
    """A picture's size, its grey thumbnail, and whether it has as few values as a mask."""

    size: tuple[int, int]
    small: np.ndarray
    is_flat: bool

    @classmethod
    def at(cls, census: Census, file: Part) -> "_Thumbnail":
        try:
            image = opened(census.listing.folder.read(file.path))
            size, lossy = image.size, image.format == "JPEG"
            if size[0] * size[1] > census.config.limits.megapixels * 1e6:
                raise ValueError(size)
            image.draft(None, (64, 64))
            picked = image.resize((min(64, image.width), min(64, image.height)), Image.Resampling.NEAREST)
            values = np.asarray(picked.convert("RGB")).reshape(-1, 3) @ np.array([1 << 16, 1 << 8, 1])
            counts = np.sort(np.unique(values, return_counts=True)[1])
            is_flat = not lossy and counts[-min(16, max(2, len(values) // 8)) :].sum() >= 0.95 * len(values)
            small = np.asarray(image.convert("L").resize((8, 8), Image.Resampling.BOX), float).ravel()
        except Exception:  # Pillow's decoders raise many kinds, and the ingest will name the file.
            return cls((0, 0), np.zeros(64), False)
        return cls(size, small, bool(is_flat))


def _look_alike(first: list[_Thumbnail], second: list[_Thumbnail]) -> bool:
    """Whether namesakes have each other's size or pattern, as pictures with other names have not."""
    if len(first) < 6:
        return False
    if all(a.size == b.size for a, b in zip(first, second, strict=True)) and len({a.size for a in first}) > 3:
        return True
    a, b = (np.array([look.small - look.small.mean() for look in looks]) for looks in (first, second))
    a, b = (some / (np.linalg.norm(some, axis=1, keepdims=True) + 1e-9) for some in (a, b))
    likeness = a @ b.T
    return bool(np.diag(likeness).mean() > 0.5 and (likeness.argmax(axis=1) == np.arange(len(a))).mean() >= 0.75)
