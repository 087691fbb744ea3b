"""Plan an ingest that only adds items, from those that it touches.

Nearly all of a large dataset is *settled*: its parts are those that the last version was made of, and no arrival is a
copy of it. The planner needs only to count those records. It gets the rest, as items and as records, and works on them
as it does on a whole source:

    arrivals   the items of the new parts, and whatever has their contents or their ids
    copies     every content that occurs twice, since the version reports them
    heads      the first records of each shard, against which arrivals are checked
    merging    the small shards that are about to be merged

Wherever that might give another version than the whole would, `NotOnlyAdded` has the whole planned.
"""

import contextlib

import attrs
import numpy as np
import pyarrow as pa

from shardmill.errors import MissingError
from shardmill.ingest.checks.arrivals.sample import head_counts
from shardmill.ingest.plan.cut import shards_to_merge
from shardmill.ingest.plan.outline import Outline
from shardmill.ingest.read.items import Items
from shardmill.ingest.read.last_version import NotOnlyAdded, Settled
from shardmill.ingest.read.receipts import Encoded, version_key
from shardmill.ingest.read.scan import Scan
from shardmill.records.checksums import checksum, key_of
from shardmill.records.grouping import HashSet, followers
from shardmill.records.index import contents_in
from shardmill.schema.conversion import ConversionSettings
from shardmill.schema.splits import ALL_SPLITS, SPLITS, TEST, VALIDATION
from shardmill.storage.manifest import Manifest
from shardmill.versions.records import Records, load_some_records

_FEWEST_RECORDS = 100_000  # Fewer are as soon planned whole.
_MOST_TOUCHED = 0.25
_CHECKSUM = 32


def note_copies(scan: Scan, outline: Outline, version: Manifest) -> set[str]:
    """Keep what the next ingest must know to leave most of `version` alone. Returns the file, if it may do so.

    The file has a checksum, whether the source brings the validation and the test split, and the copies' hashes.
    """
    items = outline.items
    if version.count() < _FEWEST_RECORDS or not _is_plain(items) or outline.dropped or outline.corrected.standing:
        return set()
    brought = _brought(outline)
    if brought is None or not np.array_equal(outline.identity, items.content[:, 0]):
        return set()
    data = np.append(np.array(brought, np.uint64), np.unique(items.content[followers(outline.copy_ids), 0]))
    scan.scratch.write(path := _note_path(scan, version), checksum(data).encode(), data.data, durable=False)
    return {path}


def touched(scan: Scan) -> tuple[Scan, Encoded]:
    """The scan as if the last version had only the records that are not settled, and the items that are not."""
    parent, receipts = scan.parent, scan.receipts
    if not parent or scan.config.ingest.corrections or not scan.last.lends_bodies(scan.survey.layout):
        raise NotOnlyAdded
    brought, copies = _noted(scan, parent)
    arrived = receipts.unstored(parent, most=int(parent.count() * _MOST_TOUCHED) - len(copies))
    if arrived is None:
        raise NotOnlyAdded
    wanted = np.concatenate([copies, *(contents_in(some)[:, 0] for some in arrived)])
    keys = [some["key"].to_numpy() for some in arrived if "key" in some.column_names]
    by_content, by_key = HashSet(wanted), HashSet(np.setdiff1d(np.concatenate([copies[:0], *keys]), np.uint64(0)))

    def is_wanted(index: pa.Table) -> np.ndarray:
        found = by_content.has(contents_in(index)[:, 0])
        return found | by_key.has(index["key"].fill_null(0).to_numpy()) if keys else found

    old = load_some_records(scan.dataset.folder, parent, is_wanted, _first_records(scan, parent))
    encoded = receipts.collect(HashSet(np.append(wanted, old.content[:, 0])).has)
    # Each item that is left out has a record that is. If there are as many, no such record has lost its item.
    left_out = parent.count() - len(old)
    if encoded.count - len(encoded.items) != left_out or not _is_plain(encoded.items):
        raise NotOnlyAdded
    settled = Settled(left_out, _class_counts(parent, old), brought)
    return attrs.evolve(scan, last=scan.last.narrowed_to(old, settled)), encoded


def check_only_added(scan: Scan, outline: Outline) -> None:
    """Raise NotOnlyAdded unless the settled records are what they were, and every other one stays as it is too."""
    parent = scan.parent
    assert parent
    same_labels = outline.layout == parent.layout and outline.labels.classes[: len(parent.classes)] == parent.classes
    same_splits = outline.splits_stand and _brought(outline) == scan.last.settled.brought
    if not (same_labels and same_splits) or outline.dropped or np.count_nonzero(outline.kept) != len(scan.old):
        raise NotOnlyAdded


def _is_plain(items: Items) -> bool:
    """Whether nothing but its content and its id ties an item to others, or to an earlier version."""
    return not (len(items.group) or len(items.time) or len(items.input) or len(items.former) or items.class_lists)


def _brought(outline: Outline) -> tuple[bool, ...] | None:
    """Whether the source brings the validation and the test split. None, if one holds other items too."""
    counts = [
        [np.count_nonzero(some == split) for some in (outline.own, outline.splits)] for split in (VALIDATION, TEST)
    ]
    return None if any(0 < given != held for given, held in counts) else tuple(bool(given) for given, _ in counts)


def _note_path(scan: Scan, version: Manifest) -> str:
    settings = ConversionSettings.of(scan.config).model_dump(mode="json")
    return f"stored/{key_of(version_key(version), version.classes, settings)}-copies.bin"


def _noted(scan: Scan, parent: Manifest) -> tuple[tuple[bool, ...], np.ndarray]:
    with contextlib.suppress(MissingError):
        data = scan.scratch.read(_note_path(scan, parent))
        if data[:_CHECKSUM] == checksum(data[_CHECKSUM:]).encode() and not parent.corrections.path:
            values = np.frombuffer(data, np.uint64, offset=_CHECKSUM)
            return tuple(map(bool, values[:2])), values[2:]
    raise NotOnlyAdded


def _first_records(scan: Scan, parent: Manifest) -> list[int]:
    """How many of each shard's first records are needed, whatever their contents."""
    splits = [parent.splits.get(split, ()) for split in ALL_SPLITS]
    merging = np.concatenate([np.isin(range(len(some)), shards_to_merge(some, scan.config)) for some in splits])
    counts = np.array([shard.records for shards in splits for shard in shards])
    return list(np.where(merging, counts, head_counts(counts)).tolist())


def _class_counts(parent: Manifest, old: Records) -> np.ndarray:
    """The settled records of each split and class. Without classes, all count as one."""
    rows = []
    for at, split in enumerate(SPLITS):
        labels = old.label[old.split == at]
        if parent.classes:
            rows.append(parent.class_counts[split] - np.bincount(labels.astype(int), minlength=len(parent.classes)))
        else:
            rows.append(np.array([parent.count(split) - len(labels)]))
    return np.array(rows)
