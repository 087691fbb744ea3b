"""Delta Lake tables, whose folders keep the Parquet files of earlier states beside those of the present one."""

import json
import posixpath
import re
from urllib.parse import unquote

from shardmill.errors import DataError
from shardmill.sources.listing import Listing
from shardmill.sources.parts import Part

_LOG = re.compile(r"(|.*/)_delta_log/.*")
_COMMIT = re.compile(r"_delta_log/(\d+)\.json$")


def not_in_present_state(listing: Listing) -> set[str]:
    """The paths of each Delta table's log, and of the files in its folder that the log does not hold to be current."""
    logs: dict[str, list[Part]] = {}
    for file in listing.files.where(listing.files.matching(_LOG)):
        logs.setdefault(file.path.partition("_delta_log/")[0], []).append(file)
    outdated: set[str] = set()
    for root, log in logs.items():
        outdated |= {file.path for file in listing.files if file.path.startswith(root)} - _current(listing, root, log)
    return outdated


def _current(listing: Listing, root: str, log: list[Part]) -> set[str]:
    commits = {int(found[1]): file for file in log if (found := _COMMIT.search(file.path))}
    if sorted(commits) != list(range(len(commits) or 1)):
        raise _unreadable(listing, root, "its log has lost its first commits")
    added: dict[str, bool] = {}
    for _, commit in sorted(commits.items()):
        try:
            actions = [json.loads(line) for line in listing.folder.read(commit.path).splitlines() if line.strip()]
            for removal in (action["remove"] for action in actions if "remove" in action):
                added.pop(unquote(removal["path"]), None)
            for addition in (action["add"] for action in actions if "add" in action):
                added[unquote(addition["path"])] = bool(addition.get("deletionVector"))
        except (ValueError, KeyError, TypeError) as error:
            raise _unreadable(listing, root, f"{commit.name} is damaged") from error
    if any(added.values()):
        raise _unreadable(listing, root, "it marks rows as deleted within files")
    return {posixpath.join(root, path) for path in added}


def _unreadable(listing: Listing, root: str, cause: str) -> DataError:
    return DataError(
        f"{listing.folder.url(root)} is a Delta table, and its present rows cannot be told: {cause}. "
        "Export it as plain Parquet, and ingest that."
    )
