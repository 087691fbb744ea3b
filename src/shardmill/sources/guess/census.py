"""What a source holds, in groups of one folder and one extension, and the guess that a layout makes of that."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from shardmill.schema.recipe import Entry
from shardmill.sources.files.encodings import decode_text
from shardmill.sources.files.kinds import OTHER, extensions_of, kind_of_extension
from shardmill.sources.files.listing import Listing, is_excluded
from shardmill.sources.files.paths import splits_by_name
from shardmill.sources.files.streams import head_of
from shardmill.sources.guess.sniff import sniff_file
from shardmill.sources.parts import Part, Parts, stretches
from shardmill.sources.surveyor import Surveyor

_SNIFFED, _SAMPLE_LINES = 5, 400
_MOST_EXTENSIONS = 50
_MOST_PROBES = 20_000


@dataclass(frozen=True, eq=False)
class Group:
    """Files of one folder and extension. `rows` are their places in the listing, and `content` is sniffed."""

    folder: str
    extension: str
    kind: str
    content: str
    rows: np.ndarray
    size: int

    def __len__(self) -> int:
        return len(self.rows)


@dataclass
class Guess:
    """A recipe's entries and its label, with the reasons for them. It is proven if there are no `doubts`.

    `items` are the files that each make a record. `passed_over` are files that the layout has judged to hold no data.
    """

    entries: list[Entry]
    label: str | None = None
    items: Sequence[Group] = ()
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    passed_over: set[str] = field(default_factory=set)


def count_of(groups: Iterable[Group]) -> int:
    """How many files the groups have."""
    return sum(map(len, groups))


class Census:
    """A source's files, for the layouts to look at. `format` is the one that is asked for, if any."""

    def __init__(self, listing: Listing, surveyor: Surveyor, format: str | None) -> None:
        self.listing, self.surveyor, self.config, self.format = listing, surveyor, surveyor.config, format
        self.groups = self._grouped()

    def of_kind(self, *kinds: str) -> list[Group]:
        """The groups whose files are of one of these kinds."""
        return [group for group in self.groups if group.kind in kinds]

    def is_about(self, kind: str) -> bool:
        """Whether the source is about files of this kind. Each may have up to three other files beside it."""
        own = self.of_kind(kind)
        has_most_bytes = sum(group.size for group in own) > sum(group.size for group in self.groups) / 2
        return bool(own) and (has_most_bytes or count_of(own) >= len(self.listing.files) / 4)

    def is_mostly(self, content: str) -> bool:
        """Whether a format has most of the bytes, or all the files but for notes."""
        own = [group for group in self.groups if group.content == content]
        others = count_of(group for group in self.groups if group.content != "text" and group.kind != "note")
        return bool(own) and (self.sizes[content] > self.sizes.total() / 2 or count_of(own) >= others)

    @cached_property
    def sizes(self) -> Counter[str]:
        """The bytes of each content."""
        sizes: Counter[str] = Counter()
        for group in self.groups:
            sizes[group.content] += group.size
        return sizes

    def files(self, groups: Iterable[Group]) -> Parts:
        """The groups' files, in the listing's order."""
        return self.listing.files.take(np.sort(np.concatenate([np.empty(0, np.int32), *(one.rows for one in groups)])))

    def sample(self, groups: Iterable[Group], count: int) -> list[Part]:
        """Some of the groups' files, evenly spread."""
        files = self.files(groups)
        return list(files.take(np.unique(np.linspace(0, len(files) - 1, min(count, len(files))).astype(int))))

    def probes(self, groups: Sequence[Group]) -> list[str]:
        """A few paths of each group, on which patterns are tried."""
        each = max(1, min(30, _MOST_PROBES // max(1, len(groups))))
        rows = [group.rows[:: -(-len(group) // each)] for group in groups]
        return list(self.listing.files.take(np.concatenate([np.empty(0, np.int32), *rows])).names().to_pylist())

    def splits_of(self, files: Iterable[Part]) -> dict[str, int]:
        """The split that each of several files has by its path, as far as `source.splits` allows."""
        return splits_by_name([file.name for file in files], self.config.source.splits, False)

    def head(self, file: Part, size: int = 1 << 16) -> str:
        """The start of a file, as text."""
        return decode_text(head_of(self.listing.folder, file, size), self.config.source.encoding, "replace")

    def lines(self, file: Part) -> list[str]:
        """A file's first lines that are not blank. There is always one."""
        lines = [line.strip(" ") for line in re.split(r"\r\n?|\n", self.head(file))]
        whole = lines[:-1] if len(lines) > _SAMPLE_LINES else lines
        return [line for line in whole[:_SAMPLE_LINES] if line] or [""]

    def is_named(self, path: str) -> bool:
        """Whether `source.labels` takes in a file. Unset, it takes all."""
        wanted = self.labels_hint
        return not wanted or is_excluded(path, [wanted])

    @property
    def labels_hint(self) -> str:
        """`source.labels`, as a path or a glob from the source's top."""
        wanted = (self.config.source.labels or "") if self.surveyor.needs_labels else ""
        return wanted.replace("\\", "/").removeprefix(f"{self.listing.folder.url()}/").removeprefix("./")

    def _grouped(self) -> list[Group]:
        files, numbers = self.listing.files, dict[tuple[str, str], int]()
        number = np.empty(len(files), np.int32)
        for some in stretches(len(files)):
            names = files.take(some).names()
            folders = pc.replace_substring_regex(names, r"/?[^/]*$", "", max_replacements=1).dictionary_encode()
            extensions = extensions_of(names)
            width = len(extensions.dictionary)
            pairs, which = np.unique(
                folders.indices.to_numpy() * np.int64(width) + extensions.indices, return_inverse=True
            )
            keys = zip(folders.dictionary.take(pairs // width), extensions.dictionary.take(pairs % width), strict=True)
            number[some] = np.array([numbers.setdefault((a.as_py(), b.as_py()), len(numbers)) for a, b in keys])[which]
        order, sizes = np.argsort(number, kind="stable").astype(np.int32), files.weights()
        rows = np.split(order, np.cumsum(np.bincount(number))[:-1])
        sniffed: dict[str, list[str]] = {}
        groups = []
        for (folder, extension), own in zip(numbers, rows, strict=False):
            kind = kind_of_extension(extension)
            content = kind if kind in ("image", "audio") else self._content(own, sizes, sniffed, extension)
            kind = content if kind == OTHER and content in ("image", "audio") else kind
            groups.append(Group(folder, extension, kind, content, own, int(sizes[own].sum())))
        return groups

    def _content(self, rows: np.ndarray, sizes: np.ndarray, sniffed: dict[str, list[str]], extension: str) -> str:
        """What a group's files hold.

        The first few groups of each extension are looked into, by their largest files. The rest are like those.
        """
        seen = sniffed.setdefault(extension if extension in sniffed or len(sniffed) < _MOST_EXTENSIONS else "", [])
        if len(seen) >= _SNIFFED:
            return Counter(seen).most_common(1)[0][0]
        largest = self.listing.files.take(rows[np.argsort(-sizes[rows], kind="stable")[: 1 if len(rows) < 9 else 3]])
        found = Counter(sniff_file(self.listing.folder, file, self.config.source.encoding) for file in largest)
        seen.append(found.most_common(1)[0][0])
        return seen[-1]
