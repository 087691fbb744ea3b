"""The folders of Hugging Face's `save_to_disk`. Only those Arrow files are the data that `state.json` lists.

The library keeps the results of `map` and `filter` beside them, and leaves the files of an earlier save.
"""

import json
import posixpath
import re
from collections.abc import Iterator
from typing import Any

from shardmill.errors import DataError
from shardmill.sources.listing import Listing
from shardmill.sources.parts import Part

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
