"""Bring a dataset's history up to the next version. `versions/history.py` says what it holds."""

import numpy as np

from shardmill.ingest.draft import Draft
from shardmill.ingest.scan import Scan
from shardmill.records.grouping import followers, positions_in
from shardmill.schema.splits import NO_SPLIT, TRAIN, UNLABELLED
from shardmill.versions.history import (
    GROUPS,
    TRAINED,
    WITHDRAWN,
    History,
    distinct_schemas,
    first_of_each,
    latest_of_each,
    rows_of,
)


def next_history(draft: Draft, scan: Scan) -> History:
    """The last version's history, with what the draft changes."""
    before = draft.history()
    leaving = _leaving(draft, scan)
    withdrawn = _without_live(first_of_each("content", leaving, before.withdrawn), draft)
    groups = _groups(draft)
    if draft.splits_stand:
        groups = first_of_each("group", groups, before.groups)
    else:
        withdrawn["split"] = NO_SPLIT
    schemas = before.schemas
    if scan.parent and len(leaving):
        schemas = distinct_schemas(scan.parent.reading.columns, *schemas)
    return History(withdrawn, _trained(draft, scan, before), groups, schemas if len(withdrawn) else ())


def _leaving(draft: Draft, scan: Scan) -> np.ndarray:
    """The last version's labelled records whose content is removed, replaced, or left without a label."""
    old, matching = scan.old, draft.matching
    stay = (matching.matched >= 0) & ~matching.changed & (draft.splits != UNLABELLED)
    leaves = old.split != UNLABELLED
    leaves[matching.matched[stay]] = False
    return rows_of(WITHDRAWN, content=old.content[leaves, 0], identity=old.identity[leaves], split=old.split[leaves])


def _without_live(withdrawn: np.ndarray, draft: Draft) -> np.ndarray:
    if not len(withdrawn):
        return withdrawn
    at = positions_in(withdrawn["content"], draft.items.content[draft.splits != UNLABELLED, 0])
    return np.delete(withdrawn, at[at >= 0])


def _groups(draft: Draft) -> np.ndarray:
    """Today's groups. One that is in several splits counts for the first of them."""
    if not len(draft.items.group):
        return np.empty(0, GROUPS)
    rows = np.flatnonzero((draft.items.group > 0) & (draft.splits != UNLABELLED))
    rows = rows[np.argsort(draft.splits[rows], kind="stable")]
    return first_of_each("group", rows_of(GROUPS, group=draft.items.group[rows], split=draft.splits[rows]))


def _trained(draft: Draft, scan: Scan, before: History) -> np.ndarray:
    """Every content that has been in train, but for those that are there today and nowhere else."""
    old, matched, last = scan.old, draft.matching.matched, scan.parent.version if scan.parent else 0
    in_train, held_out = draft.splits == TRAIN, np.flatnonzero(draft.splits != TRAIN)

    left = old.split == TRAIN
    left[matched[in_train & (matched >= 0) & ~draft.matching.changed]] = False
    trained = latest_of_each(before.trained, rows_of(TRAINED, identity=old.identity[left], version=last))

    # A model that has trained on a record knows its edit too.
    edits = held_out[draft.matching.changed[held_out]]
    inherited = History(trained=trained).last_trained(old.identity[matched[edits]])
    trained = latest_of_each(trained, rows_of(TRAINED, identity=draft.identity[edits], version=inherited))
    back_in_train = positions_in(trained["identity"], draft.identity[in_train]) if len(trained) else np.empty(0, int)
    trained = np.delete(trained, back_in_train[back_in_train >= 0])

    has_copy_in_train = in_train.copy()  # It is asked only of each content's first item.
    has_copy_in_train[draft.copy_ids[in_train & followers(draft.copy_ids)]] = True
    leaked = has_copy_in_train[draft.copy_ids[held_out]]
    if len(back_in_train):  # Rows may share an identity and differ in a column that came later.
        leaked |= positions_in(draft.identity[in_train], draft.identity[held_out]) >= 0
    leaks = rows_of(TRAINED, identity=draft.identity[held_out[leaked]], version=last + 1)
    return latest_of_each(trained[trained["version"] > 0], leaks)
