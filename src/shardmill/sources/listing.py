"""List a source's files, and set aside those that are not data."""

import fnmatch
import os
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from shardmill.config.resolve import cache_dir, missing_source, store_location
from shardmill.errors import ConfigError
from shardmill.schema.settings import Config
from shardmill.sources.parts import Part, Parts
from shardmill.storage.folder import Entry, Folder
from shardmill.storage.locations import open_folder

_CLUTTER = re.compile(
    r"(^|/)(\.|__MACOSX/|__pycache__/|@eaDir/|\$RECYCLE\.BIN/|shardmill-store/|~\$)"
    r"|(^|/)(thumbs\.db|desktop\.ini|icon\r|shardmill\.toml|_success|_(common_)?metadata|(md5|sha\d+)sums)$"
    r"|(^|/)(read_?me|licen[cs]e|copying|citation|changelog)(\.(txt|md|rst|html?|pdf|cff)|[._-][^/]*\.(txt|md))?$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Listing:
    """`waiting` counts files too new to take. A `sealed` source came from elsewhere, and may not name local files."""

    location: str
    folder: Folder
    files: Parts
    single: bool = False
    sealed: bool = False
    skipped: int = 0
    dropped: int = 0
    waiting: int = 0
    settle_seconds: float = 0
    classes: tuple[str, ...] = ()

    def unsettled(self, entry: Entry) -> bool:
        return abs(time.time() - entry.modified) < self.settle_seconds


def is_excluded(path: str, patterns: Iterable[str]) -> bool:
    """A pattern matches a file's path, its name, or a folder above it."""
    return any(
        fnmatch.fnmatch(path, form)
        for pattern in (pattern.strip("/") for pattern in patterns)
        for form in (pattern, f"*/{pattern}", f"{pattern}/*", f"*/{pattern}/*")
    )


def list_files(location: str, config: Config, settle_seconds: float = 0) -> Listing:
    """List a folder, one file, or a glob's matches."""
    folder, entries, single = _entries(location)
    ours = tuple(f"{place}/" for place in (f"{store_location(config.store)}/datasets", cache_dir(config)))
    ours = tuple(place for place in ours if not f"{folder.url()}/".startswith(place))
    blank = Listing(location, folder, Parts.of([]), single, settle_seconds=settle_seconds)
    counts = {"skipped": 0, "dropped": 0, "waiting": 0}

    def data_files() -> Iterator[Part]:
        for entry in entries:
            if folder.url(entry.path).startswith(ours):
                continue
            if not single and _CLUTTER.search(entry.path):
                counts["skipped"] += 1
            elif is_excluded(entry.path, config.source.exclude):
                counts["dropped"] += 1
            elif blank.unsettled(entry):
                counts["waiting"] += 1
            else:
                yield Part(entry.path, entry.size, entry.stamp)

    files = Parts.by_path(data_files())
    skipped, dropped, waiting = counts.values()
    return Listing(location, folder, files, single, False, skipped, dropped, waiting, settle_seconds)


def _entries(location: str) -> tuple[Folder, Iterable[Entry], bool]:
    folder = open_folder(location)
    above, _, name = folder.location.rpartition("/")
    if not above.endswith(":/"):  # Not a whole bucket.
        parent = open_folder(above or "/")
        if entry := parent.stat(name):
            return parent, [entry], True
    if os.path.isdir(folder.location) or folder.names():
        return folder, folder.walk(), False

    wildcard = re.search(r"/[^/]*[*?[]", folder.location)
    if wildcard:
        root = open_folder(folder.location[: wildcard.start()] or "/")
        pattern = folder.location[wildcard.start() + 1 :].split("/")
        if found := [entry for entry in root.walk() if _matches(entry.path.split("/"), pattern)]:
            return root, found, False
        raise ConfigError(f"No file matches {location}. Check the pattern.")
    raise missing_source(location)


def _matches(path: list[str], pattern: list[str]) -> bool:
    """As in a shell: `*` stays within a name and `**` spans folders. A matched folder brings its files."""
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_matches(path[at:], pattern[1:]) for at in range(len(path)))
    return bool(path) and fnmatch.fnmatchcase(path[0], pattern[0]) and _matches(path[1:], pattern[1:])
