"""WebDataset: tars in which each image or recording has its sidecar files next to it. They are read where they lie.

The workers first index each tar, and read its sidecars on the way. An item is then a part of its own, which is named
`shard.tar/member` and bounds the item's bytes in the tar. Compressed tars have no such places, and are unpacked.
"""

import posixpath
import re
import tarfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shardmill.errors import DataError
from shardmill.schema.settings import LimitSettings
from shardmill.schema.splits import NO_SPLIT
from shardmill.sources.base import Problem
from shardmill.sources.files.encodings import decode_text
from shardmill.sources.files.kinds import extension_of, kind_of
from shardmill.sources.files.listing import Listing, is_clutter, is_excluded
from shardmill.sources.files.selection import FITS_NO_ENTRY, Matched, match
from shardmill.sources.files.streams import StrictHeader, open_data
from shardmill.sources.parts import Part, Parts, printable
from shardmill.sources.read.rows import EntryRows, FileKind, RowFiles
from shardmill.sources.read.sidecars import EXTENSIONS, LARGEST, Fields, sidecar_row
from shardmill.sources.surveyor import Surveyor
from shardmill.storage.folder import Folder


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
                    if extension_of(member.name) in EXTENSIONS and member.size <= LARGEST:
                        stream.seek(member.offset_data)
                        text = decode_text(stream.read(member.size), self.encoding, "replace")
                    name = printable(posixpath.normpath(member.name)).lstrip("/")
                    yield Member(name, member.offset_data, member.size, text)
        except (tarfile.TarError, OSError) as error:
            url = self.folder.url(tar.name)
            raise DataError(f"{url} is cut short or damaged ({error}). Fetch or copy it again.") from error


def item_kind(members: Sequence[Member]) -> FileKind:
    """Recordings, if they outnumber the images, or else images."""
    kinds = Counter(kind_of(member.name) for member in members)
    return "audio" if kinds["audio"] > kinds["image"] else "image"


def read_samples(matched: Matched, listing: Listing, surveyor: Surveyor) -> EntryRows:
    """A row for each item of each tar, with its sidecars' columns, and those that `members` cuts from its path."""
    config, entry = surveyor.config, matched.entry
    index = TarIndex(listing.folder, config.limits, config.source.encoding)
    samples, kind = _TarItems(config.source.exclude), None
    for at, tar in enumerate(matched.files):
        if at % 16 == 0:  # So only some tars' members are Python objects at a time.
            some = list(matched.files.take(np.arange(at, min(at + 16, len(matched.files)))))
            indexes = surveyor.examine("Index tars", index, list[Member], some)
        if isinstance(members := indexes[at % 16], Problem):
            samples.problems.append(members)
        elif members:
            kind = kind or item_kind(members)
            samples.add(at, tar, members, kind)
    if not samples.origin or kind is None:
        empty = f"The tars of {listing.location} hold no images or recordings."
        raise DataError(samples.problems[0].reason if samples.problems else empty)
    rows, items = EntryRows.within_files(matched, np.array(samples.origin), None), Parts.joined(samples.items)
    rows.add_columns(samples.fields.columns(entry.drop), typed=True)
    rows.problems, rows.skipped, rows.dropped = samples.problems, samples.skipped, samples.dropped
    if entry.members:
        inner = entry.changed(files=[f"**/*.tar/{text}" for text in np.atleast_1d(entry.members)], **{"as": kind})
        fits, found = match(inner, items, use_splits=config.source.splits is not False)
        rows.problems += [Problem(name, FITS_NO_ENTRY) for name in items.where(~fits).names().to_pylist()]
        rows.keep(np.flatnonzero(fits))
        rows.splits = np.where(rows.splits == NO_SPLIT, found.splits, rows.splits)
        rows.from_paths |= found.columns.keys() - rows.columns.keys()
        rows.columns, items = found.columns | rows.columns, found.files
    rows.held = RowFiles(entry.name or kind, kind, items, "tars")
    return rows


class _TarItems:
    """Gathers the items of tars. `skipped` names the members that are neither items nor their sidecars."""

    def __init__(self, exclude: Sequence[str]) -> None:
        self._exclude, self.fields, self.dropped = exclude, Fields(), 0
        self.origin: list[int] = []
        self.items: list[Parts] = []
        self.problems: list[Problem] = []
        self.skipped: list[str] = []

    def add(self, at: int, tar: Part, members: list[Member], kind: str) -> None:
        named = {f"{tar.path}/{member.name}": member for member in members}
        if len(named) < len(members):
            twice = Counter(member.name for member in members).most_common(1)[0][0]
            raise DataError(f"{tar.name} holds {twice} twice. Give each sample a key of its own.")
        files = {path: member for path, member in named.items() if not is_excluded(path, self._exclude)}
        data = {path: member for path, member in files.items() if not is_clutter(member.name)}
        own = [path for path in data if kind_of(path) == kind]
        sidecars = _by_item(own, {path: member.text for path, member in data.items() if member.text is not None})
        used = {*own, *(path for some in sidecars.values() for path in some)}
        self.dropped += len(named) - len(files)
        self.skipped += [printable(path) for path in files if path not in used]
        parts = []
        for path in own:
            row, member = sidecar_row(sidecars.get(path, {})), data[path]
            if isinstance(row, Problem):
                self.problems.append(row)
                continue
            self.fields.add(row)
            parts.append(Part(path, member.size, tar.stamp, start=member.offset, stop=member.offset + member.size))
        self.origin += [at] * len(parts)
        self.items.append(Parts.of(parts))


def _by_item(items: Sequence[str], texts: dict[str, str]) -> dict[str, dict[str, str | Problem]]:
    """Give each sidecar to the item that has its name. As in WebDataset, a name may end at its first dot."""

    def names(path: str) -> tuple[str, str]:
        return path.rpartition(".")[0], re.sub(r"\.[^/]*$", "", path)

    by_name: dict[str, list[str]] = {}
    for item in items:
        for name in {item, *names(item)}:
            by_name.setdefault(name, []).append(item)
    found: dict[str, dict[str, str | Problem]] = {}
    for path, text in texts.items():
        owners = next(filter(None, map(by_name.get, names(path))), [])
        if len(owners) > 1:
            end = owners[1].rpartition("/")[2].partition(".")[2]
            raise DataError(f'{path} fits both {owners[0]} and {owners[1]}. Set source.exclude=["*.{end}"].')
        if owners:
            found.setdefault(owners[0], {})[path] = text
    return found
