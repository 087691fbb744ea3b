"""Bring a dataset's history up to the next version. `versions/history.py` says what it holds."""

import numpy as np

from shardmill.ingest.checks.copies import are_tied_by_ids
from shardmill.ingest.plan.outline import Outline
from shardmill.ingest.read.scan import Scan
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

_FEW_COPIES = 0.1


def next_history(outline: Outline, scan: Scan) -> History:
    """The last version's history, with what the outline changes."""
    before = outline.history()
    leaving = _leaving(outline, scan)
    withdrawn = _without_live(first_of_each("content", leaving, outline.removed.withdrawn, before.withdrawn), outline)
    groups = _groups(outline)
    if outline.splits_stand:
        groups = first_of_each("group", groups, before.groups)
    else:
        withdrawn["split"] = NO_SPLIT
    schemas = before.schemas
    if scan.parent and len(leaving):
        schemas = distinct_schemas(scan.parent.reading.columns, *outline.removed.schemas, *schemas)
    return History(withdrawn, _trained(outline, scan, before), groups, schemas if len(withdrawn) else ())


def _leaving(outline: Outline, scan: Scan) -> np.ndarray:
    """The last version's labelled records whose content is removed, replaced, or left without a label.

    One with an id is there twice, since it may come back edited. An id may also be reused, so it must not overrule
    the time.
    """
    old, matching = scan.old, outline.matching
    stay = (matching.matched >= 0) & ~matching.changed & (outline.splits != UNLABELLED)
    leaves = old.split != UNLABELLED
    leaves[matching.matched[stay]] = False
    contents = rows_of(
        WITHDRAWN, content=old.content[leaves, 0], identity=old.identity[leaves], split=old.split[leaves]
    )
    if scan.config.split.time or not (are_tied_by_ids(outline.items, scan) or _ids_name_files(outline, scan)):
        return contents
    ids = contents.copy()
    ids["content"] = old.key[leaves]
    return np.concatenate([contents, ids[ids["content"] > 0]])


def _ids_name_files(outline: Outline, scan: Scan) -> bool:
    """Whether records with a file have ids and, as a rule, that file to themselves. No other tie is then at stake."""
    has_ids = scan.config.source.id and not len(outline.items.group)
    return bool(has_ids and followers(outline.copy_ids).mean() < _FEW_COPIES)


def _without_live(withdrawn: np.ndarray, outline: Outline) -> np.ndarray:
    if not len(withdrawn):
        return withdrawn
    items, labelled = outline.items, outline.splits != UNLABELLED
    live = [items.content[:, 0], *([items.key] if len(items.key) else [])]
    at = np.concatenate([positions_in(withdrawn["content"], hashes[labelled]) for hashes in live])
    return np.delete(withdrawn, at[at >= 0])


def _groups(outline: Outline) -> np.ndarray:
    """Today's groups, as they are spelt and in lower case. One in several splits counts for the first of them."""
    items = outline.items
    if not len(items.group):
        return np.empty(0, GROUPS)
    rows = np.flatnonzero((items.group > 0) & (outline.splits != UNLABELLED))
    rows = rows[np.argsort(outline.splits[rows], kind="stable")]
    spellings = [items.tied_groups, items.group] if len(items.caseless_group) else [items.group]
    return first_of_each("group", *(rows_of(GROUPS, group=one[rows], split=outline.splits[rows]) for one in spellings))


def _trained(outline: Outline, scan: Scan, before: History) -> np.ndarray:
    """Every content that has been in train, but for those that are there today and nowhere else."""
    old, matched, last = scan.old, outline.matching.matched, scan.parent.version if scan.parent else 0
    in_train, held_out = outline.splits == TRAIN, np.flatnonzero(outline.splits != TRAIN)

    left = old.split == TRAIN
    left[matched[in_train & (matched >= 0) & ~outline.matching.changed]] = False
    trained = latest_of_each(before.trained, rows_of(TRAINED, identity=old.identity[left], version=last))

    # A model that has trained on a record knows its edit too.
    edits = held_out[outline.matching.changed[held_out]]
    inherited = History(trained=trained).last_trained(old.identity[matched[edits]])
    trained = latest_of_each(trained, rows_of(TRAINED, identity=outline.identity[edits], version=inherited))
    back_in_train = positions_in(trained["identity"], outline.identity[in_train]) if len(trained) else np.empty(0, int)
    trained = np.delete(trained, back_in_train[back_in_train >= 0])

    has_copy_in_train = in_train.copy()  # It is asked only of each content's first item.
    has_copy_in_train[outline.copy_ids[in_train & followers(outline.copy_ids)]] = True
    leaked = has_copy_in_train[outline.copy_ids[held_out]]
    if len(back_in_train):  # Rows may share an identity and differ in a column that came later.
        leaked |= positions_in(outline.identity[in_train], outline.identity[held_out]) >= 0
    leaks = rows_of(TRAINED, identity=outline.identity[held_out[leaked]], version=last + 1)
    return latest_of_each(trained[trained["version"] > 0], leaks)
