"""What has become of each class's labels, among the records that two versions share."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.records.arrays import whole
from shardmill.schema.splits import UNLABELLED
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest
from shardmill.versions.diff import MatchedVersions
from shardmill.versions.reading import checked_index
from shardmill.versions.records import Records


class Relabelling(NamedTuple):
    """For each of the older version's classes, how many shared records `had` it, and how many of those `lost` it."""

    had: np.ndarray
    lost: np.ndarray


def relabelling(folder: Folder, was: Manifest, now: Manifest, both: MatchedVersions) -> Relabelling:
    """It is for classes, and for the classes in tags, boxes and masks."""
    size = len(was.classes)
    successor = np.full(len(both.old), -1)
    shared = np.flatnonzero(both.sure & (both.new.split != UNLABELLED))
    successor[both.matched[shared]] = shared

    rows, classes = classes_of(folder, both.old)
    rows = successor[rows]
    before = np.unique((rows * size + classes)[rows >= 0])
    rows, classes = classes_of(folder, both.new)
    as_before = pc.index_in(pa.array(now.classes), pa.array(was.classes)).fill_null(-1).to_numpy()[classes]
    gone = before[~np.isin(before, (rows * size + as_before)[as_before >= 0])]
    return Relabelling(np.bincount(before % size, minlength=size), np.bincount(gone % size, minlength=size))


def classes_of(folder: Folder, records: Records) -> tuple[np.ndarray, np.ndarray]:
    """A record's row and a class's id, for each class that each labelled record has."""
    rows, classes = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for start, shard in zip(records.shard_starts().tolist(), records.shards, strict=False):
        if records.split[start] == UNLABELLED:
            continue
        index = checked_index(folder, shard, ["label", "classes"])
        if "classes" in index.column_names:
            lists = whole(index["classes"])
            rows.append(start + pc.list_parent_indices(lists).to_numpy())
            classes.append(lists.flatten().to_numpy().astype(np.int64))
        else:
            rows.append(start + np.arange(len(index)))
            classes.append(index["label"].to_numpy().astype(np.int64))
    return np.concatenate(rows), np.concatenate(classes)
