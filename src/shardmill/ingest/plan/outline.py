"""Decide what the next version holds: which items, with which labels, in which splits."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from shardmill.errors import DamageError, DataError
from shardmill.execution.progress import log
from shardmill.ingest.checks import gates
from shardmill.ingest.checks.arrivals.classes import class_changes
from shardmill.ingest.checks.arrivals.columns import column_changes
from shardmill.ingest.checks.arrivals.consent import accepted_changes
from shardmill.ingest.checks.arrivals.files import file_changes
from shardmill.ingest.checks.arrivals.sample import Arrivals
from shardmill.ingest.checks.classes import check_classes
from shardmill.ingest.checks.copies import check_groups, copies_to_drop, copy_ids, find_copies, judge_copies, tying_ids
from shardmill.ingest.checks.first_version import check_first_version
from shardmill.ingest.corrections.apply import Corrected, correct
from shardmill.ingest.match.labels import former_labels, settle_labels
from shardmill.ingest.match.recognise import Recognition, recognise
from shardmill.ingest.match.steady import removed_by_steady_columns
from shardmill.ingest.plan.splits import Candidates, assign_splits, check_emptied, check_order
from shardmill.ingest.read.encode import rank_of
from shardmill.ingest.read.items import Items, own_splits
from shardmill.ingest.read.scan import Scan
from shardmill.records.grouping import looked_up
from shardmill.records.index import source_name
from shardmill.records.stretches import computed, differing, picked
from shardmill.schema.features import Layout
from shardmill.schema.notice import Notice
from shardmill.schema.splits import ALL_SPLITS, NO_SPLIT, SPLITS, TEST, UNLABELLED, VALIDATION
from shardmill.storage.manifest import Change, Changes, Copy, Duplicates
from shardmill.targets.base import Labels
from shardmill.versions.history import History, load_history
from shardmill.versions.match import Matching


@dataclass(frozen=True)
class Outline:
    """The next version, before it is cut into shards. Each array has a value for each of its items.

    Where the last version has settled records, those are not among them.
    """

    items: Items
    labels: Labels
    layout: Layout
    identity: np.ndarray
    copy_ids: np.ndarray
    """The first item that each is a copy of, or itself."""
    own: np.ndarray
    """The split that the source gives it."""
    splits: np.ndarray
    class_counts: np.ndarray
    """How much each labelled split has of each class, in the whole version."""
    shares: dict[str, float]
    splits_stand: bool
    """Whether earlier splits were kept. They are not after a change to the settings in [split]."""
    matching: Matching
    removed: History
    """Where the rows that stay have changed, those that leave, by the columns that have not."""
    kept: np.ndarray
    """Whether its record in the last version can stay as it is."""
    afresh: tuple[str, ...]
    """The reasons, if there are any, for which no old shard can stay."""
    history: Callable[[], History]
    """The last version's history, which is read only if it is needed."""
    dropped: int
    corrected: Corrected
    duplicates: Duplicates
    changes: Changes
    accepted: tuple[Change, ...]
    former_labels: tuple[str, ...]
    notes: tuple[str, ...]
    warnings: tuple[Notice, ...]


def outline_version(found: Items, scan: Scan, dropped_before: int, accept: bool) -> Outline:
    """Outline a version of the items that were found. `dropped_before` counts those that the user's rules left out."""
    config, survey = scan.config, scan.survey
    own = own_splits(picked(survey.parts.column("split").to_numpy(), found.part), found.row_split)
    history = _LazyHistory(scan)
    labels, corrected = correct(found, settle_labels(found, own != UNLABELLED, scan), own, scan, history)
    items, labels, own = _without_excluded(found, labels, own, corrected.excluded, scan)
    items, labels, own, copies = _without_dropped(items, labels, own, scan)
    layout = survey.layout.model_copy(update={"task": labels.target.task})

    known = recognise(items, labels, own, scan, history)
    afresh, changes = gates.check_against_parent(scan, layout, known.matching, len(found) + dropped_before)
    splits_stand = _splits_stand(scan, own)
    candidates = _candidates(items, labels, own, copies, known, history if splits_stand else None, scan)
    settled, earlier_shares = scan.last.settled, scan.parent.shares if scan.parent and splits_stand else {}
    splits, shares = assign_splits(replace(candidates, settled=settled.by_class), config.split, earlier_shares)
    del candidates
    class_counts = np.array([labels.class_counts(splits == split) for split in range(len(SPLITS))], np.int64)
    class_counts += settled.counts(len(labels.classes))

    def describe(item: int) -> Copy:
        (part,) = survey.parts.take(items.part[item : item + 1])
        source = source_name(part.name, items.position[item])
        return Copy(source=source, split=ALL_SPLITS[splits[item]], label=labels.name(item))

    duplicates = find_copies(copies, items.content, labels.values, splits, describe)
    warnings = (
        *survey.warnings,
        *corrected.warnings,
        *check_classes(labels, class_counts, own, items, scan),
        *check_emptied(splits, shares, settled.by_class),
        *check_order(splits, items.time, config.split.time if SPLITS[TEST] in shares else None),
        *check_groups(items.tied_groups, splits, describe, config.quality),
        *judge_copies(duplicates, config.quality),
    )
    accepted: tuple[Change, ...] = ()
    if scan.parent:
        arrivals = Arrivals(scan, scan.parent, items, labels, own, known)
        for check in (column_changes(arrivals), class_changes(arrivals), file_changes(arrivals, copies)):
            with scan.despite_damage():
                changes += check
        accepted = accepted_changes(changes, arrivals, accept)
    elif not (accept or scan.like):
        check_first_version(items, labels, own, splits, scan)
    kept = np.zeros(len(items), bool) if afresh else _kept(items, labels, splits, known, scan)
    return Outline(
        items=items,
        labels=labels,
        layout=layout,
        identity=known.identity,
        copy_ids=copies,
        own=own,
        splits=splits,
        class_counts=class_counts,
        shares=shares,
        splits_stand=splits_stand,
        matching=known.matching,
        removed=removed_by_steady_columns(scan, items, known),
        kept=kept,
        afresh=afresh,
        history=history,
        dropped=len(found) - len(items),
        corrected=corrected,
        duplicates=duplicates,
        changes=known.matching.changes(scan.old.split, splits),
        accepted=accepted,
        former_labels=former_labels(scan, known.matching),
        notes=(*labels.notes, *_how_known(known), *_why_converted(afresh), *_why_published(kept, duplicates, scan)),
        warnings=warnings,
    )


class _LazyHistory:
    """Reads the last version's history when it is first called."""

    def __init__(self, scan: Scan) -> None:
        self._dataset, self._parent, self._rebuilding = scan.dataset, scan.parent, scan.config.ingest.rebuild

    def __call__(self) -> History:
        return self._history

    @functools.cached_property
    def _history(self) -> History:
        try:
            return load_history(self._dataset, self._parent) if self._parent else History()
        except DamageError:
            if not self._rebuilding:
                raise
            log.warning("The history of the splits is damaged, so contents that were withdrawn will count as new.")
            return History()


def _without_excluded(
    items: Items, labels: Labels, own: np.ndarray, excluded: np.ndarray, scan: Scan
) -> tuple[Items, Labels, np.ndarray]:
    if not len(excluded):
        return items, labels, own
    keep = np.delete(np.arange(len(items)), excluded)
    if not len(keep):
        raise DataError(f"Every item of {scan.config.source.uri} is excluded by the corrections.")
    return items.take(keep), labels.take(keep), own[keep]


def _without_dropped(
    items: Items, labels: Labels, own: np.ndarray, scan: Scan
) -> tuple[Items, Labels, np.ndarray, np.ndarray]:
    """The items that the quality settings leave, with their labels, their own splits and their `copy_ids`."""
    copies = copy_ids(items, own)
    drop = copies_to_drop(copies, labels.values, own, scan.config.quality)
    if not len(drop):
        return items, labels, own, copies
    keep = np.delete(np.arange(len(items)), drop)
    if not len(keep):
        raise DataError(f"Every item of {scan.config.source.uri} is dropped by the quality settings.")
    items, own = items.take(keep), own[keep]
    return items, labels.take(keep), own, copy_ids(items, own)


def _splits_stand(scan: Scan, own: np.ndarray) -> bool:
    parent = scan.parent
    if parent is None or parent.settings.split.model_dump() != scan.config.split.model_dump():
        return False
    # Under a new recipe, what was the source's test split may be unlabelled. A real one must then be cut from train.
    lost = [split for split in (VALIDATION, TEST) if SPLITS[split] not in parent.shares and not (own == split).any()]
    return not (scan.has_new_recipe and lost)


def _candidates(
    items: Items,
    labels: Labels,
    own: np.ndarray,
    copies: np.ndarray,
    known: Recognition,
    history: Callable[[], History] | None,
    scan: Scan,
) -> Candidates:
    """What decides the splits. Without a `history`, the earlier ones do not count."""
    earlier = known.earlier_split if history else np.full(len(items), NO_SPLIT, np.int8)
    if history and len(items.key) and (earlier == NO_SPLIT).any() and len(withdrawn := history().withdrawn):
        by_id = looked_up(withdrawn["content"], withdrawn["split"], items.key, NO_SPLIT)  # It may come back edited.
        earlier = np.where(earlier == NO_SPLIT, by_id, earlier)
    group_splits = None
    if history and len(items.group) and (earlier == NO_SPLIT).any():
        groups = history().groups
        group_splits = looked_up(groups["group"], groups["split"], items.group, NO_SPLIT)
        if len(items.caseless_group):
            in_any_case = looked_up(groups["group"], groups["split"], items.tied_groups, NO_SPLIT)
            group_splits = np.where(group_splits == NO_SPLIT, in_any_case, group_splits)

    def ranks(some: slice) -> np.ndarray:
        return rank_of(items.content[some], np.zeros(1, np.uint64), scan.config.split.seed) >> np.uint64(32)

    return Candidates(
        own=own,
        earlier=earlier,
        strata=labels.strata(),
        copy_ids=copies,
        keys=tying_ids(items, scan),
        groups=items.tied_groups,
        group_splits=group_splits,
        times=items.time,
        ranks=computed(len(items), np.uint32, ranks),
    )


def _kept(items: Items, labels: Labels, splits: np.ndarray, known: Recognition, scan: Scan) -> np.ndarray:
    old, matched = scan.old, known.matching.matched
    if not len(old):
        return np.zeros(len(items), bool)
    assert scan.parent
    if labels.lists and labels.classes[: len(scan.parent.classes)] != scan.parent.classes:
        return np.zeros(len(items), bool)  # The hashes are of the names, and do not show that the ids have changed.
    kept = (matched >= 0) & ~known.matching.renamed
    for was, now in (
        (old.content, items.content),
        (old.identity, known.identity),
        (old.label, labels.values),
        (old.split, splits),
    ):
        kept &= ~differing(was, matched, now)
    return kept


def _how_known(known: Recognition) -> list[str]:
    count = len(known.relinked)
    return (
        [f"{count:,} rows have changed, and are known by their other columns. They keep their splits."] if count else []
    )


def _why_converted(afresh: tuple[str, ...]) -> list[str]:
    return [f"Everything is converted again, because {'; '.join(afresh)}."] if afresh else []


def _why_published(kept: np.ndarray, duplicates: Duplicates, scan: Scan) -> list[str]:
    """A note for a version whose records are all the last one's."""
    if scan.parent and kept.all() and duplicates.across_splits > scan.parent.duplicates.across_splits:
        return [f"No record has changed, but {scan.parent.reference} missed copies that must be left out of scores."]
    return []
