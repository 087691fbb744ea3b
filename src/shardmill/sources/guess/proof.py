"""A guess must prove itself: every data file has a role, and nothing left over looks like labels, masks or partners."""

import re
from collections.abc import Sequence

import numpy as np

from shardmill.errors import DataError
from shardmill.schema.recipe import Entry
from shardmill.sources.files.kinds import DATA, is_answers, kind_of
from shardmill.sources.files.patterns import escaped
from shardmill.sources.files.selection import SKIP, match, select
from shardmill.sources.guess.census import Census, Group, Guess, count_of
from shardmill.sources.guess.keyed import KeyedTables
from shardmill.sources.guess.label_lines import holds_labels
from shardmill.sources.guess.sniff import sniff_file
from shardmill.sources.parts import Part, Parts, some_of
from shardmill.sources.read.registry import with_known_reader

_OF_LABELS = re.compile(
    r"labels?([^a-z]|$)|anno[st]|ground.?truth|truth|caption|metadata|(^|[^a-z])b?box(es)?([^a-z]|$)|coco|instances_|"
    r"(^|/)(train|val|valid|test)[^/]{0,12}$",
    re.IGNORECASE,
)
_ROWS = ("json_array", "json_lines")
_FEW = 20
_STRAY_SHARE = 0.05


def prove(guess: Guess, census: Census) -> None:
    """Add a doubt for what is left over and looks like data, and an entry that skips all that would be a reject."""
    listing, source = census.listing, census.config.source
    _wait_for_arrivals(guess, census)
    if listing.single:
        return
    entries = [with_known_reader(entry) for entry in guess.entries]
    owners = select(entries, listing).owners
    by_keys = {entry.reader for entry in entries if not entry.patterns}
    read, left = set(), list[Group]()
    for group in census.groups:
        own = owners[group.rows]
        readers = {entries[at].reader for at in np.unique(own[own >= 0])}
        if group.kind == "other" and readers & {"image", "audio", "text"} and group not in guess.items:
            left.append(group)  # An open pattern takes it, though it holds something else.
            read |= {group.extension} if len(entries) > 1 else set()
        elif group.kind not in by_keys:
            read |= {group.extension} if readers else set()
            left += [_part_of(group, own < 0, census)] if (own < 0).any() else []
    has_decided = bool(source.format or census.labels_hint or source.task in ("detection", "segmentation"))
    evidence = _LeftoverJudge(guess, census)
    strays = [group for group in left if evidence.is_stray(group)]
    if count_of(strays) <= _STRAY_SHARE * count_of(guess.items):
        left = [group for group in left if group not in strays]  # They stay rejects, as a cover picture does.
    found: dict[str, list[str]] = {}
    for extension in dict.fromkeys(group.extension for group in left):
        alike = [group for group in left if group.extension == extension]
        for cause, names in evidence.against(alike).items():
            found.setdefault(cause, []).extend(names)
    is_plain = len(entries) == 1 and entries[0].reader == "image" and not source.format
    loses_pictures = is_plain and any(group in left for group in strays)
    for cause, names in found.items():
        if has_decided and not loses_pictures:
            guess.notes.append(f"{some_of(names)} {cause}, and the recipe skips such files, as the settings imply.")
        else:
            guess.doubts.append(f"{some_of(names)} {cause}. The draft skips such files.")
    if rejected := [group for group in left if group.kind in DATA or group.extension in read]:
        guess.entries.append(Entry.of(SKIP, _patterns(rejected, read, census)))


def _wait_for_arrivals(guess: Guess, census: Census) -> None:
    """A guess stands for good, so it is not made while a file that it has no place for is still arriving."""
    arriving = Parts.of(Part(path, 0, "") for path in census.listing.arriving)
    fits = np.any([match(entry, arriving)[0] for entry in guess.entries], axis=0)
    for file in arriving.where(~fits) if len(arriving) else ():
        if kind_of(file.path) != "note":
            raise DataError(f"{file.name} is still arriving, and may change how the source is read.")


def _part_of(group: Group, mask: np.ndarray, census: Census) -> Group:
    if mask.all():
        return group
    size = int(census.listing.files.take(group.rows[mask]).weights().sum())
    return Group(group.folder, group.extension, group.kind, group.content, group.rows[mask], size)


def _patterns(groups: Sequence[Group], read: set[str], census: Census) -> list[str]:
    """Patterns for the files that are left over.

    A few files go by their names, and more by their folder or their extension, where none of those is read.
    """
    patterns: list[str] = []
    for group in groups:
        leaf = f"*.{escaped(group.extension)}"
        if group.extension and group.extension not in read and group.kind != "table" and count_of(groups) > 3:
            patterns.append(f"**/{leaf}")
        elif len(group) > 2 and group.extension and group in census.groups:
            patterns.append(f"{escaped(group.folder)}/{leaf}".removeprefix("/"))
        else:
            patterns += [escaped(file.name) for file in census.files([group])]
    return list(dict.fromkeys(patterns))


class _LeftoverJudge:
    """Judges the files that a guess leaves over."""

    def __init__(self, guess: Guess, census: Census) -> None:
        self.guess, self.census = guess, census
        self.items = count_of(guess.items)
        self.kind = guess.items[0].kind if guess.items else None
        self.finder = KeyedTables(census, guess.items)

    def is_stray(self, group: Group) -> bool:
        """Whether these are items that lie where no others do. A text may be any note."""
        return group.kind == self.kind and self.kind in ("image", "audio")

    def against(self, groups: Sequence[Group]) -> dict[str, list[str]]:
        """The names of those files of one extension that look like data, by what they look like."""
        census, kind, count = self.census, groups[0].kind, count_of(groups)
        files = [f for f in census.sample(groups, 200) if f.name not in self.guess.passed_over]
        files = [file for file in files if (file.size or kind == "table") and not is_answers(file.path)]
        names = [file.name for file in files]
        if not files or kind == "note":
            return {}
        if self.items and count >= max(2, self.items / 4) and self.finder.are_namesakes(files).mean() >= 0.5:
            return {"may belong to the items, whose names they have": names}
        if kind in ("image", "audio"):
            return (
                {"may be data, for which the layout has no place": names} if kind == self.kind or count > _FEW else {}
            )
        if count > _FEW and count >= self.items / 4 and not (kind == "text" and self.kind == "text"):
            return {"may be data, being too many for notes": names}
        found: dict[str, list[str]] = {}
        for file in files[:_FEW]:
            if cause := self._cause(file, kind):
                found.setdefault(cause, []).append(file.name)
        return found

    def _cause(self, file: Part, kind: str) -> str | None:
        census = self.census
        total = sum(group.size for group in census.groups)
        if kind in ("packed", "archive") and (self.items or file.size > total / 10):
            return (
                "may hold data or labels"
                if file.size > total / 10 or _OF_LABELS.search(file.path) or kind == "packed"
                else None
            )
        head = census.head(file, 1 << 20)
        lines = [line for line in head.splitlines() if line.strip()]
        if not self.items:
            if kind in ("text", "other") and holds_labels(lines[:400]):
                return "may hold labels, one on each line"
            is_table = (
                kind == "table" or sniff_file(census.listing.folder, file, census.config.source.encoding) in _ROWS
            )
            is_table |= kind in ("text", "other", "json") and file.size > total / 4 > 1000
            if is_table and (file.size > total / 10 or _OF_LABELS.search(file.path)):
                return "may hold records or labels too"
            return None
        if self._names_classes(lines) or (self.kind == "text" and kind in ("text", "other")):
            return None
        if kind in ("table", "text", "json", "xml") and _OF_LABELS.search(file.path):
            return "may hold labels or annotations, by the name"
        if self.items >= 6 and len(lines) - self.items in (0, 1) and kind != "xml":
            return "may hold labels, with a line for each item"
        words = list(dict.fromkeys(re.findall(r"[^\s\"',;|<>=]+\.\w{2,4}", head[: 1 << 16])))[:200]
        named = int((self.finder.look_up(words, file) >= 0).sum()) if words and kind != "other" else 0
        if named >= min(20, max(3, self.items / 2)):
            return "may hold labels, since items are named there"
        return (
            "may hold labels"
            if kind == "table" and len(lines) > self.items / 2 > 1 and len(lines) > 4 and self._is_unlabelled
            else None
        )

    @property
    def _is_unlabelled(self) -> bool:
        entries = self.guess.entries
        return len(entries) == 1 and not any("{label" in text for text in entries[0].patterns)

    def _names_classes(self, lines: list[str]) -> bool:
        """Whether a short file has about a line for each class folder, and so only says more of those."""
        folders = {name.lower() for group in self.guess.items for name in group.folder.split("/")}
        words = set(re.findall(r"\w+", " ".join(lines[:2000]).lower()))
        few = len(lines) <= len(folders) + 3 and len(lines) < self.items
        return not self._is_unlabelled and few and len(folders & words) >= max(2, len(folders) / 2)
