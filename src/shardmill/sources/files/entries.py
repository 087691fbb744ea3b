"""Which files a location names, and a hash of them that changes with any. No file is read."""

import contextlib
import fnmatch
import os
import re
from collections.abc import Iterable

import xxhash

from shardmill.config.resolve import cache_dir, missing_source, store_location
from shardmill.errors import ConfigError, DeniedError
from shardmill.schema.settings import Config
from shardmill.storage.folder import FileEntry, Folder
from shardmill.storage.locations import open_source


def digest_of(entry: FileEntry) -> int:
    """A hash of a file's path and stamp. A sum of them is the same in whatever order the files are listed."""
    return xxhash.xxh3_128_intdigest(ascii((entry.path, entry.stamp)).encode())


def digest_of_all(folder: Folder, entries: Iterable[FileEntry], config: Config) -> str:
    """What `Listing.digest` is for these files of a folder."""
    ours = own_folders_in(folder, config)
    return f"{sum(digest_of(entry) for entry in entries if not entry.path.startswith(ours)):x}"


def all_files_in(folder: Folder) -> list[FileEntry]:
    """A folder's files, or none: a policy may allow one table, and nothing around it."""
    try:
        return list(folder.walk())
    except DeniedError:
        return []


def own_folders_in(folder: Folder, config: Config) -> tuple[str, ...]:
    """How the paths of the store's and the cache's files begin, if those lie inside the folder."""
    root = f"{folder.url().rstrip('/')}/"
    places = (f"{store_location(config.store)}/datasets/", f"{cache_dir(config)}/")
    return tuple(place.removeprefix(root) for place in places if place.startswith(root) and place != root)


def entries_at(location: str, config: Config) -> tuple[Folder, list[FileEntry] | None, bool]:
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
