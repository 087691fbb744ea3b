"""An entry with no pattern: its files are those that a column of the records names, wherever they lie."""

import posixpath
import unicodedata

import numpy as np

from shardmill.errors import DataError
from shardmill.schema.names import find_column
from shardmill.schema.recipe import Entry
from shardmill.schema.settings import Config
from shardmill.schema.splits import NO_SPLIT
from shardmill.sources.files.listing import Listing, is_excluded
from shardmill.sources.files.selection import match
from shardmill.sources.joining.join import NO_ROW, Joined, keys_of_records
from shardmill.sources.joining.keys import AmbiguousKey, FileFinder, path_from
from shardmill.sources.parts import Part, Parts
from shardmill.sources.read.rows import EntryRows, RowFiles
from shardmill.storage.folder import FileEntry

WITHHELD = -2
"""In place of a row: the file is there, but is excluded or too new to take."""


def add_named_files(joined: Joined, entry: Entry, listing: Listing, config: Config) -> tuple[np.ndarray, np.ndarray]:
    """Join the files. Returns which of the listing's were named, and the records whose files are withheld."""
    name = find_column(entry.name or entry.reader, joined.names(), "source.read", "the table")
    keys = keys_of_records(joined, name)
    listed = np.flatnonzero(match(Entry.of(entry.reader, "**/*"), listing.files)[0]) if not listing.single else None
    pool = listing.files.take(np.empty(0, int) if listed is None else listed)
    try:
        pick = FileFinder(pool).find(keys)
    except AmbiguousKey as error:
        row, one, other = error.args
        raise DataError(f"{joined.places(np.array([row]))[0]} fits both {one} and {other}. Give whole paths.") from None
    used = np.zeros(len(listing.files), bool)
    used[np.empty(0, int) if listed is None else listed[pick[pick >= 0]]] = True

    outside, origins = dict[str, tuple[int, Part]](), [file.path for file in keys.origins]
    lacking = np.flatnonzero(pick < 0)
    for record, key in zip(lacking.tolist(), keys.texts.take(lacking).to_pylist(), strict=True):
        path = path_from(origins[keys.origin[record]], key)
        found = file_at(path, listing) if key.strip() else None
        if is_excluded(found.path if found else path, config.source.exclude) or (found and listing.unsettled(found)):
            pick[record] = WITHHELD
        elif found:
            file = Part(found.path, found.size, found.stamp)
            pick[record] = outside.setdefault(found.path, (len(pool) + len(outside), file))[0]
    files = Parts.joined([pool, Parts.of(file for _, file in outside.values())]) if outside else pool

    patterns = [*np.atleast_1d(entry.members).tolist(), "**"]
    _, matched = match(Entry.of("file", patterns), files, use_splits=config.source.splits is not False)
    rows = EntryRows.for_each_file(matched)
    rows.entry, rows.held = entry, RowFiles(name, entry.reader, files)  # type: ignore[arg-type]
    rows.splits = rows.splits if len(files) else np.full(0, NO_SPLIT, np.int8)
    joined.add(rows, np.maximum(pick, NO_ROW))
    joined.keys.add(name)
    return used, np.flatnonzero(pick == WITHHELD)


def file_at(path: str, listing: Listing) -> FileEntry | None:
    """The file at a path from the listing's folder. A source that came from elsewhere may name no local file."""
    folder = listing.folder
    if "\0" in path or max(map(len, path.encode(errors="replace").split(b"/"))) > 255 or len(path) > 1000:
        return None
    path = path.removeprefix(f"{folder.url()}/")
    if "://" in path:
        return None
    if path.startswith(("/", "../")):
        if listing.sealed or folder.remote:
            return None
        path = posixpath.relpath(path, folder.url()) if path.startswith("/") else path
    spellings = dict.fromkeys([path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path)])
    return next(filter(None, map(listing.around.get if folder.remote else folder.stat, spellings)), None)
