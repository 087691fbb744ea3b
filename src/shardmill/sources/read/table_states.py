"""Folders that keep the files of a table's earlier states beside those of the present one, and say which are which.

A Delta Lake table says so in its log. A folder of Hugging Face's `save_to_disk` says so in `state.json`, and also holds
the results of `map` and `filter`.
"""

import json
import posixpath
import re
import tempfile
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from shardmill.errors import ConfigError, DataError
from shardmill.sources.files.listing import Listing
from shardmill.sources.parts import Part
from shardmill.storage.locations import open_folder

_LOG = re.compile(r"(|.*/)_delta_log/.*")


def not_in_delta_state(listing: Listing) -> set[str]:
    """The paths of each Delta table's log, and of the files in its folder that the log does not hold to be current."""
    logs: dict[str, list[Part]] = {}
    for file in listing.files.where(listing.files.matching(_LOG)):
        logs.setdefault(file.path.partition("_delta_log/")[0], []).append(file)
    outdated: set[str] = set()
    for root, log in logs.items():
        outdated |= {file.path for file in listing.files if file.path.startswith(root)} - _current(listing, root, log)
    return outdated


def _current(listing: Listing, root: str, log: list[Part]) -> set[str]:
    """A Delta table's present files. The library gets a copy of the log, so it needs no way into the bucket."""
    try:
        from deltalake import DeltaTable
    except ImportError:
        raise ConfigError(f"{listing.folder.url(root)} is a Delta table: pip install 'shardmill[delta]'.") from None
    with tempfile.TemporaryDirectory() as copy:
        for file in log:
            open_folder(copy).write(file.path.removeprefix(root), listing.folder.read(file.path), durable=False)
        try:
            table = DeltaTable(copy)
            paths = pa.table(table.get_add_actions())["path"].to_pylist()
            may_delete = "deletionVectors" in (table.protocol().reader_features or ())
            deletes = may_delete and len(pa.table(table.deletion_vectors()))
        except Exception as error:  # The library's errors have no common class.
            raise _unreadable(
                listing, root, f"its log or its deletion vectors cannot be read ({str(error)[:200]})"
            ) from error
        if deletes:
            raise _unreadable(listing, root, "it marks rows as deleted within files")
        if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
            raise _unreadable(listing, root, "its columns have other names in its files")
    current = {posixpath.join(root, unquote(path)) for path in paths}
    if lacking := current - {file.path for file in listing.files} - set(listing.withheld):
        raise _unreadable(listing, root, f"its file {min(lacking)} is missing")
    return current


def _unreadable(listing: Listing, root: str, cause: str) -> DataError:
    return DataError(
        f"{listing.folder.url(root)} is a Delta table, and its present rows cannot be told: {cause}. "
        "Export it as plain Parquet, and ingest that."
    )


_ARROW = re.compile(r"\.arrow$")


def not_in_saved_state(listing: Listing) -> set[str]:
    """The paths of the Arrow files in such folders that are no part of the data."""
    outdated: set[str] = set()
    for file, state, beside in _documents(listing, "state"):
        try:
            listed = {posixpath.join(posixpath.dirname(file.path), one["filename"]) for one in state["_data_files"]}
        except (KeyError, TypeError):  # Another program's file of that name.
            continue
        if lacking := listed - beside - set(listing.withheld):
            raise DataError(f"{listing.folder.url(file.name)} lists {min(lacking)}, which is missing. Copy it again.")
        outdated |= beside - listed
    return outdated


def with_saved_features(files: list[Part], listing: Listing) -> list[Part]:
    """The files, with the features that a `dataset_info.json` declares for each as its `detail`."""
    features = {
        path: json.dumps(info.get("features"))
        for _, info, beside in _documents(listing, "dataset_info")
        for path in beside
    }
    return [file._replace(detail=features[file.path]) if file.path in features else file for file in files]


def _documents(listing: Listing, name: str) -> Iterator[tuple[Part, dict[str, Any], set[str]]]:
    """Each JSON file of a name that lies beside Arrow files, with its content and their paths."""
    arrows: dict[str, set[str]] = {}
    for file in listing.files.where(listing.files.matching(_ARROW)):
        arrows.setdefault(posixpath.dirname(file.path), set()).add(file.path)
    for file in listing.files.where(listing.files.matching(re.compile(rf"(^|/){name}\.json$"))) if arrows else ():
        if beside := arrows.get(posixpath.dirname(file.path)):
            try:
                content = json.loads(listing.folder.read(file.path))
            except (ValueError, RecursionError) as error:
                raise DataError(f"{listing.folder.url(file.name)} is not valid JSON: {error}.") from None
            yield file, content if isinstance(content, dict) else {}, beside


def not_in_present_state(listing: Listing) -> set[str]:
    """The paths of files that a table's own account of itself leaves out, though they lie in its folder."""
    return not_in_delta_state(listing) | not_in_saved_state(listing)
