"""Recognise the source's items: as records of the last version, or as contents that the dataset once had."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from shardmill.ingest.match.converted import are_media_files, splits_of_originals
from shardmill.ingest.match.relink import relink
from shardmill.ingest.read.items import Items
from shardmill.ingest.read.scan import Scan
from shardmill.records.grouping import looked_up, pair, positions_in, where
from shardmill.records.hashes import row_hashes
from shardmill.records.stretches import differing, picked
from shardmill.records.tables import tables_of
from shardmill.schema.splits import NO_SPLIT, TEST, TRAIN, UNLABELLED, VALIDATION
from shardmill.storage.manifest import Manifest
from shardmill.targets.base import Labels
from shardmill.targets.registry import target_of
from shardmill.versions.history import History
from shardmill.versions.match import Clues, Matching, comparable_labels, match, nothing_matched
from shardmill.versions.records import Records


@dataclass(frozen=True)
class Recognition:
    """For each item: the lasting name of its content, and the split that it has had, or NO_SPLIT.

    `relinked` are the items that are known only by the columns that did not change.
    """

    identity: np.ndarray
    earlier_split: np.ndarray
    matching: Matching
    relinked: np.ndarray


_NONE = np.empty(0, int)


def recognise(items: Items, labels: Labels, own: np.ndarray, scan: Scan, history: Callable[[], History]) -> Recognition:
    """Match the items with the last version. `history` is asked only if that leaves some of them unexplained."""
    parent, old = scan.parent, scan.old
    if parent is None:
        return Recognition(items.subject, np.full(len(items), NO_SPLIT, np.int8), nothing_matched(len(items)), _NONE)

    old_contents = _old_contents(items, scan, parent)
    plain = _is_plain(items, old, old_contents)
    contents, identity = (items.content[:, 0],) * 2 if plain else _as_known_before(items, old, old_contents)
    old_target = target_of(parent)
    own_or_train = np.maximum(own, TRAIN)
    old_own = old.split.copy()  # The splits that the source would give the old records.
    for split in (VALIDATION, TEST, UNLABELLED):
        if not (own == split).any():
            old_own *= old.split != split
    old_labels = comparable_labels(old_target, labels.target, old.label, old.split)
    new_labels = comparable_labels(labels.target, old_target, labels.values, own)
    same_schema = parent.layout.body == scan.survey.layout.body
    old_clues = Clues(old_contents, old.identity, old.key, old_labels, old_own)
    matching = match(old_clues, Clues(contents, identity, items.keys, new_labels, own_or_train), same_schema)
    by_content = (matching.matched >= 0) & ~matching.changed
    records, relinked = _relinked(items, scan, by_content, matching.matched)
    if len(relinked):
        plain, contents, identity = False, contents.copy(), identity.copy()
        contents[relinked], identity[relinked] = old_contents[records], old.identity[records]
        matching = match(old_clues, Clues(contents, identity, items.keys, new_labels, own_or_train), same_schema)
    del old_clues, old_labels, new_labels

    matched, paired = matching.matched, matching.matched >= 0
    if plain:
        same = paired & ~matching.changed
    else:
        same = paired & ~(differing(old_contents, matched, contents) & differing(old.identity, matched, identity))
        identity[same] = picked(old.identity, matched[same])
        if same_schema:  # A row that is known by how it was once read has changed all the same, as `diff` will say.
            matching = replace(matching, changed=differing(old.content[:, 0], matched, items.content[:, 0]))
        else:
            matching.changed[relinked] = True
    earlier = picked(old.split, matched)
    earlier[~paired | (earlier == UNLABELLED)] = NO_SPLIT
    if len(others := where(~same | ((earlier == NO_SPLIT) & (own != UNLABELLED)))):
        recalled, earlier[others] = _recalled(items.take(others), identity[others], earlier[others], old, history())
        if (recalled != identity[others]).any():
            identity = identity.copy()  # It may be the items' own contents.
            identity[others] = recalled
    if are_media_files(items, scan) and len(new := where(~paired & (earlier == NO_SPLIT))):
        earlier[new] = splits_of_originals(items, new, matching, scan)
    return Recognition(identity, earlier, matching, relinked)


def lasting_identities(items: Items, scan: Scan, history: Callable[[], History]) -> np.ndarray:
    """The name by which the dataset knows each item's content, whatever its label, and even if it is left out."""
    if scan.parent is None:
        return items.subject
    old_contents = _old_contents(items, scan, scan.parent)
    contents, identity = _as_known_before(items, scan.old, old_contents)
    matched = np.full(len(items), -1)
    records, rows = pair(old_contents, contents)
    matched[rows] = records
    records, rows = _relinked(items, scan, matched >= 0, matched)
    identity[rows] = scan.old.identity[records]
    return _recalled(items, identity, np.full(len(items), NO_SPLIT, np.int8), scan.old, history())[0]


def _relinked(items: Items, scan: Scan, known: np.ndarray, matched: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Records and the items that they have become, among the rows of a table that are not `known` by their content."""
    kinds = {scan.survey.layout.kind, scan.parent and scan.parent.layout.kind}
    is_table = scan.survey.reading.columns and kinds in ({"table"}, {"text"})
    if not is_table or known.all() or np.count_nonzero(known) == len(scan.old):
        return _NONE, _NONE
    vanished = np.ones(len(scan.old), bool)
    vanished[matched[known]] = False
    with scan.despite_damage():
        return relink(scan, items, np.flatnonzero(vanished), np.flatnonzero(~known))
    return _NONE, _NONE


def _old_contents(items: Items, scan: Scan, parent: Manifest) -> np.ndarray:
    """The last version's contents. If columns are gone, its rows are hashed again without them, as today's are."""
    reading = scan.survey.reading
    present = {*(column.name for column in reading.columns), reading.label, reading.split}
    gone = {column.feature.name for column in parent.reading.columns if column.name not in present}
    kept = [feature for feature in parent.layout.body if feature.name not in gone]
    if not (gone and kept and len(items.former)):
        return scan.old.content[:, 0]
    with scan.despite_damage():
        hashes = [
            row_hashes(kept, {feature.name: table[feature.name] for feature in kept})
            for split, shards in parent.splits.items()
            for shard in shards
            for table in tables_of(scan.dataset.folder, shard, parent.layout.in_split(split))
        ]
        return np.concatenate(hashes)
    return scan.old.content[:, 0]


def _is_plain(items: Items, old: Records, old_contents: np.ndarray) -> bool:
    """Whether every item and record is known by its content alone."""
    return not len(items.former) and not len(items.input) and np.array_equal(old.identity, old_contents)


def _as_known_before(items: Items, old: Records, old_contents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each item's content as the last version would have it, and the identity that it has there, else a new one."""
    contents, identity = items.content[:, 0].copy(), items.subject.copy()
    for hashes in (*(items.former.T if len(items.former) else ()), items.content[:, 0]):  # The surest goes last.
        at = positions_in(old_contents, hashes)
        known = at >= 0
        contents[known], identity[known] = hashes[known], old.identity[at[known]]
    return contents, identity


def _recalled(
    items: Items, identity: np.ndarray, by_path: np.ndarray, old: Records, history: History
) -> tuple[np.ndarray, np.ndarray]:
    """The identities and splits of items that are not simply a labelled record of the last version.

    A copy of a content that is there goes where that is. A content that was withdrawn goes back to where it was.
    Only what is neither, an edit, has the split of the record that its path or id named.
    """
    withdrawn, labelled = history.withdrawn, old.split != UNLABELLED
    present, homes = (old.identity, old.split) if labelled.all() else (old.identity[labelled], old.split[labelled])
    live = looked_up(present, homes, identity, NO_SPLIT)
    recalled = identity
    for hashes in (*(items.former.T if len(items.former) else ()), items.content[:, 0]):
        recalled = looked_up(withdrawn["content"], withdrawn["identity"], hashes, recalled)
    renamed = (live == NO_SPLIT) & (recalled != identity)
    identity = np.where(renamed, recalled, identity)
    live[renamed] = looked_up(present, homes, identity[renamed], NO_SPLIT)

    splits = np.where(live == NO_SPLIT, looked_up(withdrawn["identity"], withdrawn["split"], identity, NO_SPLIT), live)
    return identity, np.where(splits == NO_SPLIT, by_path, splits)
