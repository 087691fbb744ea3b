"""List a source's files, and set aside those that are not data."""

import fnmatch
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa

from shardmill.execution.progress import log
from shardmill.schema.settings import Config
from shardmill.sources.files.entries import all_files_in, digest_of, entries_at, own_folders_in
from shardmill.sources.files.walk import Spread, in_turn, walk_in_lots
from shardmill.sources.parts import Part, Parts, printable, table_of
from shardmill.storage.folder import FileEntry, Folder
from shardmill.storage.local import LocalFolder

_LONGEST_WAIT = 300
_CLUTTER = re.compile(
    r"/(\.|__MACOSX/|__pycache__/|@eaDir/|\$RECYCLE\.BIN/|shardmill-store/|_temporary/|~\$)"
    r"|/(thumbs\.db|desktop\.ini|icon\r|shardmill\.toml|_success|_(common_)?metadata|(md5|sha\d+)sums|#[^/]+#)$"
    r"|\.(?<!/\.)(bak\d*|backup|orig|old|tmp|temp|swp|part|partial|filepart|crdownload|download)$|~(?<!/~)$"
    r"|/(read_?me|licen[cs]e|copying|citation|changelog)"
    r"(\.(txt|md|rst|html?|pdf|cff)|(\.[^/]*|[_-][^/._ -]*([_-]\w\w)?)\.(txt|md))?$"
    r"|/(?-i:READ_?ME|LICEN[CS]E|COPYING|CITATION|CHANGELOG)[._-][^/]*\.(txt|md)$",
    re.IGNORECASE,
)
"""For a path with a slash before it. Each branch begins with a mark, so that a search passes quickly over letters."""


@dataclass(frozen=True)
class Listing:
    """A source's data files, sorted by path, and what was set aside.

    `skipped` names the clutter, `dropped` counts what `source.exclude` matched, and `waiting` the files too new to
    take; `withheld` has the paths of both. A `single` source is one file. A `sealed` one came from elsewhere, and
    may not name local files. A remote one has a `digest`, which changes with any of its files, set aside or not.
    A whole folder on a disk has the same as `digest_on_disk`.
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
    digest_on_disk: str | None = None

    @cached_property
    def around(self) -> dict[str, FileEntry]:
        """All the files of a remote folder, by path. A list may name some that the source itself does not take in."""
        return {entry.path: entry for entry in all_files_in(self.folder)}

    @property
    def has_looked_around(self) -> bool:
        """Whether `around` was asked for."""
        return "around" in vars(self)

    @property
    def arriving(self) -> tuple[str, ...]:
        """The paths of the files that are too new."""
        return self.withheld[self.dropped :]

    def names_except(self, used: Iterable[Part]) -> tuple[str, ...]:
        """The names of the files that are not among `used`."""
        paths = {part.path for part in used}
        return tuple(file.name for file in self.files if file.path not in paths)

    def unsettled(self, entry: FileEntry) -> bool:
        """Whether a file changed so lately that it may still be arriving."""
        return abs(time.time() - entry.modified) < self.settle_seconds


def waited_for(listing: Listing) -> bool:
    """Give its files that are too new the time to settle, unless that is long. Returns whether to list it again."""
    if not listing.waiting or listing.settle_seconds > _LONGEST_WAIT:
        return False
    log.info("Waiting %g s for the files that have just arrived.", listing.settle_seconds)
    time.sleep(listing.settle_seconds)
    return True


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
    folder, entries, single = entries_at(location, config)
    blank = Listing(location, folder, Parts.of([]), single, settle_seconds=settle_seconds)
    sieve = _Sieve(blank, own_folders_in(folder, config), tuple(config.source.exclude))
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
        digest_on_disk=None if folder.remote or entries is not None else f"{digest:x}",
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
                digest += digest_of(entry)
                if not blank.single and is_clutter(entry.path):
                    skipped.append(printable(entry.path))
                elif self.exclude and is_excluded(entry.path, self.exclude):
                    dropped.append(entry.path)
                elif blank.settle_seconds and blank.unsettled(entry):
                    waiting.append(entry.path)
                else:
                    yield Part(entry.path, entry.size, entry.stamp)

        return _Sifted(table_of(data_files()), skipped, dropped, waiting, digest)
