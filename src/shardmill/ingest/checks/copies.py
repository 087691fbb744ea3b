"""Items that belong together: duplicates, label conflicts, and copies or groups that leak between splits."""

from collections.abc import Callable, Iterator

import numpy as np

from shardmill.errors import DataError
from shardmill.ingest.match.converted import are_media_files, bare_paths
from shardmill.ingest.read.items import Items
from shardmill.ingest.read.scan import Scan
from shardmill.records.grouping import content_ids, followers, occurrences, positions_in
from shardmill.records.hashes import mixed
from shardmill.schema.notice import Notice, WarningCode
from shardmill.schema.settings import QualitySettings
from shardmill.schema.splits import UNLABELLED
from shardmill.storage.manifest import Copies, Copy, Duplicates

_EXAMPLES, _COPIES_SHOWN = 8, 4
_FEW_LACK = 0.05


def copy_ids(items: Items, own: np.ndarray) -> np.ndarray:
    """For each item, the first that it is a copy of, or itself. Unlabelled ones are never trained on, and have none."""
    unlabelled = np.flatnonzero(own == UNLABELLED)
    if not len(items.input) and not len(unlabelled):
        return content_ids(items.content)
    subjects = items.subject.copy()
    subjects[unlabelled] = mixed(unlabelled)
    return positions_in(subjects, subjects)


def are_tied_by_ids(items: Items, scan: Scan) -> bool:
    """Whether the items have ids, and no other tie.

    Ids may start anew in each file. Beside another tie, such as a group, they would then chain all rows together.
    """
    if not (scan.config.source.id or scan.survey.reading.id) or len(items.group):
        return False
    # The input of a plain row ties it to its copies alone. That of a file ties all the rows that name it.
    return not len(items.input) or (scan.survey.layout.kind in ("table", "text") and bool(items.position.any()))


def tying_ids(items: Items, scan: Scan) -> np.ndarray:
    """The hashes by which items stay in one split: of their ids, else of media files' `bare_paths`, else nothing."""
    if are_tied_by_ids(items, scan):
        return items.key
    return bare_paths(items.part, scan) if are_media_files(items, scan) else items.key[:0]


def _copied(ids: np.ndarray) -> np.ndarray:
    """The items whose content occurs more than once. `ids` holds each item's first copy."""
    copied = followers(ids)
    copied[ids[copied]] = True
    return np.flatnonzero(copied)


def _disagreeing(ids: np.ndarray, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The first copy of each content whose copies differ in `values`."""
    return np.unique(ids[rows][values[rows] != values[ids[rows]]])


def copies_to_drop(ids: np.ndarray, labels: np.ndarray, own_splits: np.ndarray, quality: QualitySettings) -> np.ndarray:
    """The items that a quality setting of "drop" leaves out."""
    rows = _copied(ids)
    drop = np.zeros(len(rows), bool)
    splits = np.maximum(own_splits[rows], 0)
    if quality.conflicts == "drop":
        drop |= np.isin(ids[rows], _disagreeing(ids, rows, labels))
    if quality.leaks == "drop":
        last = np.zeros(len(ids), np.int8)
        np.maximum.at(last, ids[rows], splits)
        drop |= splits < last[ids[rows]]
    if quality.duplicates == "drop":
        order = np.argsort(-splits, kind="stable")  # The copy that stays is the one nearest to test.
        kinds = mixed(mixed(ids[rows]) ^ labels[rows].astype(np.float64).view(np.uint64))
        drop[order[occurrences(kinds[order]) > 0]] = True
    return rows[drop]


def find_copies(
    ids: np.ndarray, contents: np.ndarray, labels: np.ndarray, splits: np.ndarray, describe: Callable[[int], Copy]
) -> Duplicates:
    """Count the copies of each kind, and describe the first few."""
    rows = _copied(ids)
    firsts = np.unique(ids[rows])
    leaks, conflicts = _disagreeing(ids, rows, splits), _disagreeing(ids, rows, labels)
    plain = np.setdiff1d(firsts, np.union1d(leaks, conflicts))
    examples = []
    for finding, found, values in (
        ("leak", leaks, splits),
        ("conflict", conflicts, labels),
        ("duplicate", plain, splits),
    ):
        for first in found[:_EXAMPLES].tolist():
            members = rows[ids[rows] == first]
            members = members[np.argsort(occurrences(values[members]), kind="stable")]  # Unlike ones first.
            copies = tuple(map(describe, members[:_COPIES_SHOWN].tolist()))
            examples.append(Copies(content=contents[first].tobytes().hex(), finding=finding, copies=copies))
    return Duplicates(
        count=len(rows) - len(firsts),
        across_splits=len(leaks),
        label_conflicts=len(conflicts),
        examples=tuple(examples),
    )


def judge_copies(found: Duplicates, quality: QualitySettings) -> list[Notice]:
    """Warnings, or an error where a setting makes the finding fatal."""
    warnings = []
    for setting, finding, count, what in (
        (WarningCode.LEAKS, "leak", found.across_splits, "Contents that leak between splits"),
        (WarningCode.CONFLICTS, "conflict", found.label_conflicts, "Contents with conflicting labels"),
        (WarningCode.DUPLICATES, "duplicate", found.count, "Duplicate records"),
    ):
        if count:
            example = min(found.examples, key=lambda copies: copies.finding != finding)
            message = f"{what}: {count:,}, such as {' and '.join(copy.source for copy in example.copies[:2])}."
            if getattr(quality, setting) == "fail":
                raise DataError(
                    f'{message} Nothing is published. Fix the source, or set quality.{setting} to "drop" or "warn".'
                )
            message += f' They are kept (quality.{setting} may be "drop" or "fail").'
            warnings.append(Notice(code=setting, message=message))
    return warnings


def check_groups(
    groups: np.ndarray, splits: np.ndarray, describe: Callable[[int], Copy], quality: QualitySettings
) -> Iterator[Notice]:
    """Warn if many items have no group, and of groups that are in two splits, or fail as `quality.leaks` says."""
    rows = np.flatnonzero((groups > 0) & (splits != UNLABELLED)) if len(groups) else np.empty(0, int)
    if len(rows) and (lacking := np.flatnonzero((groups == 0) & (splits != UNLABELLED))).size > _FEW_LACK * len(rows):
        message = f"{len(lacking):,} items, such as {describe(lacking[0]).source}, have no group, and are split singly."
        yield Notice(code=WarningCode.GROUP_LEAK, message=f"{message} Check split.group.")
    firsts = rows[positions_in(groups[rows], groups[rows])]
    astray = splits[rows] != splits[firsts]
    if not astray.any():
        return
    one, other = describe(firsts[astray][0]), describe(rows[astray][0])
    message = (
        f"Groups that are in two splits: {len(np.unique(firsts[astray])):,}, such as that of {one.source} "
        f"({one.split}) and {other.source} ({other.split})."
    )
    remedy = "If the source's own splits are the cause, mend those. Else a new split.seed divides all groups afresh."
    if quality.leaks == "fail":
        raise DataError(f"{message} Nothing is published, as quality.leaks says. {remedy}")
    yield Notice(code=WarningCode.GROUP_LEAK, message=f"{message} That flatters the scores. {remedy}")
