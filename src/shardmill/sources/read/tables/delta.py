"""Delta Lake tables, whose folders keep the Parquet files of earlier states beside those of the present one."""

import posixpath
import re
import tempfile
from urllib.parse import unquote

import pyarrow as pa

from shardmill.errors import ConfigError, DataError
from shardmill.sources.listing import Listing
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
    """The library is given a copy of the log, so that it needs no way of its own into the source's bucket."""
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
