"""What kinds of file a source holds, judged from a few files of each extension."""

from collections import Counter
from dataclasses import dataclass, field

from shardmill.sources.listing import Listing
from shardmill.sources.parts import Part
from shardmill.sources.sniff import sniff_file

_SAMPLES = 5
_MOST_EXTENSIONS = 50


@dataclass(frozen=True)
class Census:
    """About how many files and bytes there are of each kind that `sniff_file` tells, and the folders with files."""

    counts: Counter[str]
    sizes: Counter[str]
    folders: set[str]

    def is_mostly(self, kind: str) -> bool:
        """Whether the kind has most of the bytes, or all the files but for notes."""
        others = self.counts.total() - self.counts["text"]
        return self.sizes[kind] > self.sizes.total() / 2 or 0 < self.counts[kind] >= others

    @property
    def of_images(self) -> bool:
        """Whether images are what the source is about. Each may have up to three other files beside it."""
        counts, sizes = self.counts, self.sizes
        return counts["image"] > 0 and (counts["image"] >= counts.total() / 4 or sizes["image"] > sizes.total() / 2)


@dataclass
class _Extension:
    """The files that have one extension."""

    count: int = 0
    size: int = 0
    samples: list[Part] = field(default_factory=list)


def take_census(listing: Listing, encoding: str | None) -> Census:
    """Count the files by extension, and look into the first of each."""
    extensions, folders = {"": _Extension()}, set()
    for file in listing.files:
        folder, _, name = file.path.rpartition("/")
        folders.add(folder)
        suffix = name[name.rfind(".") :].lower() if "." in name else ""
        if suffix not in extensions and len(extensions) < _MOST_EXTENSIONS:
            extensions[suffix] = _Extension()
        alike = extensions.get(suffix) or extensions[""]
        alike.count += 1
        alike.size += file.size
        if alike.count <= _SAMPLES:
            alike.samples.append(file)

    census = Census(Counter(), Counter(), folders)
    for alike in extensions.values():
        sampled = max(1, sum(file.size for file in alike.samples))
        for file in alike.samples:
            kind = sniff_file(listing.folder, file, encoding)
            census.counts[kind] += alike.count // len(alike.samples)
            census.sizes[kind] += alike.size * file.size // sampled
    return census
