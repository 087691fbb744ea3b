"""WebDataset: tars in which each image or recording has its sidecar files next to it. They are read where they lie.

The workers first index each tar, and read its sidecars on the way. An item is then a part of its own, which is named
`shard.tar/member` and bounds the item's bytes in the tar. Compressed tars have no such places, and are unpacked.
"""

import contextlib
import posixpath
import re
import tarfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import NamedTuple

from shardmill.errors import DataError
from shardmill.schema.settings import Config, LimitSettings
from shardmill.schema.splits import NO_SPLIT
from shardmill.sources.base import Problem, Surveyor
from shardmill.sources.encodings import decode_text
from shardmill.sources.fetch.archives import StrictHeader
from shardmill.sources.joined.facts import Facts
from shardmill.sources.joined.sidecars import LARGEST, SIDECAR, holds_boxes, match_sidecars, sidecar_facts
from shardmill.sources.listing import Listing, is_clutter, is_excluded
from shardmill.sources.parts import Part, printable
from shardmill.sources.paths import folder_of, with_splits, words_in
from shardmill.sources.read import audio, pictures
from shardmill.sources.read.text_chunks import too_long
from shardmill.sources.read.whole_files import AudioReader, FileReader, ImageReader
from shardmill.sources.streams import open_data
from shardmill.sources.tree import Place, Tree, tree_beside_labels
from shardmill.storage.folder import Folder

_TAR = re.compile(r"\.tar$", re.IGNORECASE)
_MEMBER = re.compile(r"(?<=\.tar)/", re.IGNORECASE)
_FIRST_MEMBERS = 40


class Member(NamedTuple):
    """A file in a tar. Only a sidecar has its `text`."""

    name: str
    offset: int
    size: int
    text: str | None


@dataclass(frozen=True)
class TarIndex:
    """A job that lists one tar's members."""

    folder: Folder
    limits: LimitSettings
    encoding: str | None

    def __call__(self, tar: Part) -> list[Member]:
        return list(self.members(tar))

    def members(self, tar: Part) -> Iterator[Member]:
        """The plain files, in their order. The items' bytes are passed over."""
        try:
            with (
                open_data(self.folder, tar, self.limits) as stream,
                tarfile.open(fileobj=stream, mode="r:", tarinfo=StrictHeader) as archive,
            ):
                for member in (member for member in archive if member.isfile()):
                    text = None
                    if SIDECAR.search(member.name) and member.size <= LARGEST:
                        stream.seek(member.offset_data)
                        text = decode_text(stream.read(member.size), self.encoding, "replace")
                    name = printable(posixpath.normpath(member.name)).lstrip("/")
                    yield Member(name, member.offset_data, member.size, text)
        except (tarfile.TarError, OSError) as error:
            url = self.folder.url(tar.name)
            raise DataError(f"{url} is cut short or damaged ({error}). Fetch or copy it again.") from error


@dataclass(frozen=True)
class _InTars(FileReader):
    """Fetches a reader's files out of their tars."""

    def fetch(self, parts: Sequence[Part]) -> Iterator[bytes | Problem]:
        for (tar, stamp), members in groupby(parts, lambda part: (_MEMBER.split(part.path, 1)[0], part.stamp)):
            try:
                with self.folder.open(tar) as stream:
                    for member in members:
                        stream.seek(member.start)
                        large = member.size > self.limits.record_mb * 2**20
                        yield Problem(member.name, too_long(self.limits)) if large else stream.read(member.size)
            finally:
                self.check_unchanged(tar, stamp)


@dataclass(frozen=True)
class _TarImageReader(_InTars, ImageReader):
    """Reads images out of their tars."""


@dataclass(frozen=True)
class _TarAudioReader(_InTars, AudioReader):
    """Reads recordings out of their tars."""


def _item_suffix(members: Sequence[Member]) -> re.Pattern[str]:
    """That of recordings, if they outnumber the images, or else that of images."""
    images, recordings = (sum(bool(kind.SUFFIX.search(m.name)) for m in members) for kind in (pictures, audio))
    return audio.SUFFIX if recordings > images else pictures.SUFFIX


def tars_in(listing: Listing) -> list[Part]:
    """The source's files that are named as plain tars are."""
    return list(listing.files.where(listing.files.matching(_TAR)))


def is_webdataset(listing: Listing, config: Config) -> bool:
    """Whether the source is mostly plain tars that begin with samples.

    Any folder of photos with notes beside them begins so, once it is packed, and its tar's name may be a class. So
    there must also be `.cls` files, or numbered tars, or one tar with no folders in it.
    """
    tars = tars_in(listing)
    if sum(tar.size for tar in tars) <= listing.files.weights().sum() / 2:
        return False
    numbered = len(tars) > 1 and all(re.search(r"\d\d", tar.path.rpartition("/")[2]) for tar in tars)
    index = TarIndex(listing.folder, config.limits, config.source.encoding)
    first_of_each_name = {tuple(words_in(tar.path)): tar for tar in reversed(tars)}
    for tar in islice(first_of_each_name.values(), 5):
        members: list[Member] = []
        with contextlib.suppress(DataError):  # Unpacking it gives the error.
            members += islice(index.members(tar), _FIRST_MEMBERS)
        suffix = _item_suffix(members)
        items = {member.name.partition(".")[0] for member in members if suffix.search(member.name)}
        sidecars = [m for m in members if m.text is not None and m.name.partition(".")[0] in items]
        if len(sidecars) < max(1, len(items) / 2) or holds_boxes(member.text or "" for member in sidecars):
            continue
        flat = len(tars) == 1 and not any("/" in member.name for member in members)
        if numbered or flat or any(member.name.lower().endswith(".cls") for member in sidecars):
            return True
    return False


@dataclass(frozen=True)
class Samples:
    """What a source's tars hold. `skipped` names the members that are neither items nor their sidecars."""

    tars: list[Part]
    reader: FileReader
    items: list[Part]
    facts: list[Facts]
    tree: Tree
    problems: list[Problem]
    skipped: list[str]
    dropped: int


def read_samples(listing: Listing, surveyor: Surveyor) -> Samples:
    """Index every tar, and match the items in it with their sidecars."""
    config = surveyor.config
    tars = with_splits(tars_in(listing), listing, config)
    if not tars:
        raise DataError(f"{listing.location} holds no .tar file. Leave source.format unset for compressed ones.")
    index = TarIndex(listing.folder, config.limits, config.source.encoding)
    indexes = surveyor.examine("Index tars", index, list[Member], tars)
    suffix = _item_suffix([member for members in indexes if not isinstance(members, Problem) for member in members])
    items, facts, problems, skipped, dropped = [], [], [], [], 0
    for tar, members in zip(tars, indexes, strict=True):
        if isinstance(members, Problem):
            problems.append(members)
            continue
        files = {f"{tar.path}/{member.name}": member for member in members}
        if len(files) < len(members):
            twice = Counter(member.name for member in members).most_common(1)[0][0]
            raise DataError(f"{listing.folder.url(tar.name)} holds {twice} twice. Give each sample a key of its own.")
        parts = [
            Part(path, member.size, tar.stamp, split=tar.split, start=member.offset, stop=member.offset + member.size)
            for path, member in files.items()
            if not is_excluded(path, config.source.exclude)
        ]
        dropped += len(files) - len(parts)
        data = [part for part in parts if not is_clutter(files[part.path].name)]
        own = [part for part in data if suffix.search(part.path)]
        texts = {path: member.text for path, member in files.items() if member.text is not None}
        sidecars = match_sidecars(own, (part for part in data if part.path in texts), first_dot=True)
        used = {part.path for part in own} | {file.path for some in sidecars.values() for file in some}
        skipped += [part.name for part in parts if part.path not in used]
        items += own
        facts += sidecar_facts(own, sidecars, texts)
    reader: FileReader = _TarImageReader(listing.folder, config.limits, config.image, True)
    if suffix is audio.SUFFIX:
        reader = _TarAudioReader(listing.folder, config.limits, config.audio, True)
    return Samples(tars, reader, items, facts, _tree(items, config), problems, skipped, dropped)


def _tree(items: list[Part], config: Config) -> Tree:
    """A tar's name may give a split, but never a class. The folders inside the tars mean what any folders do."""
    splits = {folder_of(item.path): item.split for item in items}
    inner = {folder: _MEMBER.split(f"{folder}/", 1)[1].rstrip("/") for folder in splits}
    tree = tree_beside_labels(set(inner.values()), config)
    places = {}
    for folder, split in splits.items():
        place = tree.places[inner[folder]]
        places[folder] = Place(place.label, place.split if split == NO_SPLIT else split)
    return Tree(places)
