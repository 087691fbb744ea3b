"""Know a photo or a recording in another format by its path: roses/1.png is taken for roses/1.jpg, converted.

The two share a split, and nothing else. So it does no harm if they are different photos after all.
"""

import numpy as np

from shardmill.ingest.read.items import Items
from shardmill.ingest.read.scan import Scan
from shardmill.records.grouping import looked_up
from shardmill.records.hashes import keys_of
from shardmill.schema.splits import NO_SPLIT, UNLABELLED
from shardmill.sources.files.kinds import without_media_extension
from shardmill.versions.match import Matching
from shardmill.versions.records import sources_of


def are_media_files(items: Items, scan: Scan) -> bool:
    """Whether each item is a photo or a recording with a file of its own."""
    return scan.survey.layout.kind in ("image", "audio") and not items.position.any()


def bare_paths(parts: np.ndarray, scan: Scan) -> np.ndarray:
    """A hash of each of these parts' path, without its extension."""
    return keys_of(without_media_extension(scan.survey.parts.take(parts).names()))


def splits_of_originals(items: Items, rows: np.ndarray, matching: Matching, scan: Scan) -> np.ndarray:
    """For each of some new files, the split of the vanished one that it was converted from, or NO_SPLIT."""
    old, folder = scan.old, scan.dataset.folder
    gone = matching.removed()
    gone = gone[old.split[gone] != UNLABELLED]
    gone = gone[old.key[gone] > 0]  # Those of a damaged index, which a rebuild does without, have none.
    if not len(gone):
        return np.full(len(rows), NO_SPLIT, np.int8)
    paths = keys_of(without_media_extension(sources_of(folder, old, gone)))
    return looked_up(paths, old.split[gone], bare_paths(items.part[rows], scan), NO_SPLIT)
