"""List a source's files, and set aside those that are not data."""

import contextlib
import fnmatch
import os
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa
import xxhash

from shardmill.config.resolve import cache_dir, missing_source, store_location
from shardmill.errors import ConfigError, DeniedError
from shardmill.schema.settings import Config
from shardmill.sources.files.walk import Spread, in_turn, walk_in_lots
from shardmill.sources.parts import Part, Parts, printable, table_of
from shardmill.storage.folder import FileEntry, Folder
from shardmill.storage.local import LocalFolder
from shardmill.storage.locations import open_source

_CLUTTER = re.compile(
    r"/(\.|__MACOSX/|__pycache__/|@eaDir/|\$RECYCLE\.BIN/|shardmill-store/|_temporary/|~\$)"
    r"|/(thumbs\.db|desktop\.ini|icon\r|shardmill\.toml|_success|_(common_)?metadata|(md5|sha\d+)sums|#[^/]+#)$"
    r"|\.(?<!/\.)(bak\d*|backup|orig|old|tmp|temp|swp|part|partial|filepart|crdownload|download)$|~(?<!/~)$"
    r"|/(read_?me|licen[cs]e|copying|citation|changelog)(\.(txt|md|rst|html?|pdf|cff)|[._-][^/]*\.(txt|md))?$",
    re.IGNORECASE,
)
"""For a path with a slash before it. Each branch begins with a mark, so that a search passes quickly over letters."""


@dataclass(frozen=True)
class Listing:
    """A source's data files, sorted by path, and what was set aside.

    `skipped` names the clutter, `dropped` counts what `source.exclude` matched, and `waiting` the files too new to
    take; `withheld` has the paths of both. A `single` source is one file. A `sealed` one came from elsewhere, and
    may not name local files. A remote one has a `digest`, which changes with any of its files, set aside or not.
    """

    location: str
    folder: Folder
    files: Parts
    single: bool = False
    sealed: bool = False
    skipped: tuple[str, ...] = ()
    dropped: int = 0
    waiting: int = 0
    withheld: tuple[str, ...] = ()
    settle_seconds: float = 0
    classes: tuple[str, ...] = ()
    digest: str | None = None

    @cached_property
    def around(self) -> dict[str, FileEntry]:
        """All the files of a remote folder, by path. A list may name some that the source itself does not take in."""
        try:
            return {entry.path: entry for entry in self.folder.walk()}
        except DeniedError:  # A policy may allow one table, and nothing around it.
            return {}

    @property
    def has_looked_around(self) -> bool:
        """Whether `around` was asked for."""
        return "around" in vars(self)

    def names_except(self, used: Iterable[Part]) -> tuple[str, ...]:
        """The names of the files that are not among `used`."""
        paths = {part.path for part in used}
        return tuple(file.name for file in self.files if file.path not in paths)

    def unsettled(self, entry: FileEntry) -> bool:
        """Whether a file changed so lately that it may still be arriving."""
        return abs(time.time() - entry.modified) < self.settle_seconds


def is_clutter(path: str) -> bool:
    """Whether a file is hidden, a backup or half written, or is one that systems and publishers put beside any data."""
    return bool(_CLUTTER.search(f"/{path}"))


def is_excluded(path: str, patterns: Iterable[str]) -> bool:
    """A pattern matches a file's path, its name, or a folder above it."""
    return any(
        fnmatch.fnmatch(path, form)
        for pattern in (pattern.strip("/") for pattern in patterns)
        for form in (pattern, f"*/{pattern}", f"{pattern}/*", f"*/{pattern}/*")
    )


def list_files(location: str, config: Config, settle_seconds: float = 0, spread: Spread = in_turn) -> Listing:
    """List a folder, one file, or a glob's matches. `spread` may have workers list a large folder on a disk."""
    folder, entries, single = _entries(location, config)
    blank = Listing(location, folder, Parts.of([]), single, settle_seconds=settle_seconds)
    sieve = _Sieve(blank, _own_folders_in(folder, config), tuple(config.source.exclude))
    if entries is None and isinstance(folder, LocalFolder):
        lots = walk_in_lots(folder, sieve, spread)
    else:
        lots = [sieve(folder.walk() if entries is None else entries)]
    dropped, waiting = (sorted(path for lot in lots for path in getattr(lot, why)) for why in ("dropped", "waiting"))
    skipped, digest = tuple(sorted(name for lot in lots for name in lot.skipped)), sum(lot.digest for lot in lots)
    tables = [lots.pop().files for _ in range(len(lots))]
    return replace(
        blank,
        files=Parts.merged(tables),
        skipped=skipped,
        dropped=len(dropped),
        waiting=len(waiting),
        withheld=(*dropped, *waiting),
        digest=f"{digest:x}" if folder.remote else None,
    )


class _Sifted(NamedTuple):
    """Some files of a listing: the data as a table of parts, and the names of the rest."""

    files: pa.Table
    skipped: list[str]
    dropped: list[str]
    waiting: list[str]
    digest: int


@dataclass(frozen=True)
class _Sieve:
    """Tells data from the rest. `ours` is how the paths of Shardmill's own files begin."""

    blank: Listing
    ours: tuple[str, ...]
    exclude: tuple[str, ...]

    def __call__(self, entries: Iterable[FileEntry]) -> _Sifted:
        blank, skipped, dropped, waiting, digest = self.blank, [], [], [], 0

        def data_files() -> Iterator[Part]:
            nonlocal digest
            for entry in entries:
                if entry.path.startswith(self.ours):
                    continue
                if blank.folder.remote:
                    digest += _digest(entry)
                if not blank.single and is_clutter(entry.path):
                    skipped.append(printable(entry.path))
                elif self.exclude and is_excluded(entry.path, self.exclude):
                    dropped.append(entry.path)
                elif blank.settle_seconds and blank.unsettled(entry):
                    waiting.append(entry.path)
                else:
                    yield Part(entry.path, entry.size, entry.stamp)

        return _Sifted(table_of(data_files()), skipped, dropped, waiting, digest)


def _digest(entry: FileEntry) -> int:
    """A hash of a file's path and stamp. A sum of them is the same in whatever order the files are listed."""
    return xxhash.xxh3_128_intdigest(ascii((entry.path, entry.stamp)).encode())


def digest_around(listing: Listing, config: Config) -> str:
    """As `Listing.digest`, for the files of `Listing.around`."""
    ours = _own_folders_in(listing.folder, config)
    return f"{sum(_digest(entry) for entry in listing.around.values() if not entry.path.startswith(ours)):x}"


def _own_folders_in(folder: Folder, config: Config) -> tuple[str, ...]:
    """How the paths of the store's and the cache's files begin, if those lie inside the folder."""
    root = f"{folder.url().rstrip('/')}/"
    places = (f"{store_location(config.store)}/datasets/", f"{cache_dir(config)}/")
    return tuple(place.removeprefix(root) for place in places if place.startswith(root) and place != root)


def _entries(location: str, config: Config) -> tuple[Folder, list[FileEntry] | None, bool]:
    """The folder, the files that the location picks unless it is all of them, and whether it names one."""
    folder = open_source(location, config.download.requester_pays)
    above, _, name = folder.location.rpartition("/")
    if name and (not above.endswith(":/") or "::" in location):  # Not a whole bucket.
        parent = _folder_at(folder, f"{above}/")
        with contextlib.suppress(DeniedError):  # A policy for photos/* does not say whether photos is a file.
            if entry := parent.stat(name):
                return parent, [entry], True
    if os.path.isdir(folder.location) or folder.names():
        return folder, None, False

    wildcard = re.search(r"/[^/]*[*?[]", folder.location)
    if wildcard:
        root = _folder_at(folder, folder.location[: wildcard.start() + 1])
        pattern = folder.location[wildcard.start() + 1 :].split("/")
        if found := [entry for entry in root.walk() if _matches(entry.path.split("/"), pattern)]:
            return root, found, False
        raise ConfigError(f"No file matches {location}. Check the pattern.")
    raise missing_source(location)


def _folder_at(like: Folder, start: str) -> Folder:
    """The folder that a location's `start` names, up to and with a slash."""
    return like.at(start if start == "/" or start.endswith("://") else start[:-1])


def _matches(path: list[str], pattern: list[str]) -> bool:
    """As in a shell: `*` stays within a name and `**` spans folders. A matched folder brings its files."""
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_matches(path[at:], pattern[1:]) for at in range(len(path)))
    return bool(path) and fnmatch.fnmatchcase(path[0], pattern[0]) and _matches(path[1:], pattern[1:])
