"""Items with the same content: duplicates, label conflicts and leaks between splits."""

from collections.abc import Callable

import numpy as np

from shardmill.errors import DataError
from shardmill.records.grouping import occurrences
from shardmill.records.hashes import mixed
from shardmill.schema.settings import QualitySettings
from shardmill.storage.manifest import Copies, Copy, Duplicates

_EXAMPLES, _COPIES_SHOWN = 8, 4


def _copied(ids: np.ndarray) -> np.ndarray:
    """The items whose content occurs more than once. `ids` holds each item's first copy."""
    copied = ids != np.arange(len(ids))
    copied[ids[copied]] = True
    return np.flatnonzero(copied)


def _disagreeing(ids: np.ndarray, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The first copy of each content whose copies differ in `values`."""
    return np.unique(ids[rows][values[rows] != values[ids[rows]]])


def copies_to_drop(ids: np.ndarray, labels: np.ndarray, own_splits: np.ndarray, quality: QualitySettings) -> np.ndarray:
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


def judge_copies(found: Duplicates, quality: QualitySettings) -> list[str]:
    """Warnings, or an error where a setting makes the finding fatal."""
    warnings = []
    for setting, finding, count, what in (
        ("leaks", "leak", found.across_splits, "Contents that leak between splits"),
        ("conflicts", "conflict", found.label_conflicts, "Contents with conflicting labels"),
        ("duplicates", "duplicate", found.count, "Duplicate records"),
    ):
        if count:
            example = min(found.examples, key=lambda copies: copies.finding != finding)
            message = f"{what}: {count:,}, such as {' and '.join(copy.source for copy in example.copies[:2])}."
            if getattr(quality, setting) == "fail":
                raise DataError(
                    f'{message} Nothing is published. Fix the source, or set quality.{setting} to "drop" or "warn".'
                )
            warnings.append(f'{message} They are kept (quality.{setting} may be "drop" or "fail").')
    return warnings
