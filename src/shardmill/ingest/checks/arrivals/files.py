"""Find the new files that are not what they seem: copies, and labels that went astray."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from shardmill.ingest.checks.arrivals.sample import Arrivals
from shardmill.ingest.checks.copies import tying_ids
from shardmill.ingest.match.relink import near_copies
from shardmill.records.grouping import followers, positions_in
from shardmill.records.hashes import keys_of
from shardmill.schema.names import column_named
from shardmill.schema.notice import WarningCode
from shardmill.schema.splits import NO_SPLIT
from shardmill.sources.files.paths import stem_of
from shardmill.storage.manifest import Change

_COPY = re.compile(r"(?i)((^|[\W_])(copy|kopie|copie|backup|bak|old|orig|part|tmp)([\W_]|$)|\(\d\))")
_FEWEST_ADDED = 0.05  # Of the last version. Fewer rows can repeat too little of it to be found in a sample.
_SELDOM = 0.05
_MOST_ADDED = 100_000


def file_changes(arrivals: Arrivals, copy_ids: np.ndarray) -> Iterator[Change]:
    """`copy_ids` has the first item that each is a copy of, or itself."""
    for notice in arrivals.scan.survey.warnings:
        if notice.code == WarningCode.RENAMED_LABEL and notice not in arrivals.parent.warnings:
            yield Change(kind="unlabelled", message=notice.message)
    if any(notice.code == WarningCode.UNLISTED_FILES for notice in arrivals.scan.survey.warnings):
        yield from _taking_rows(arrivals)
    yield from _without_groups(arrivals)
    if len(arrivals.rows) and arrivals.items.position[arrivals.rows].all():
        yield from _named_as_copies(arrivals, copy_ids)
        yield from _overlapping(arrivals)


def _without_groups(arrivals: Arrivals) -> Iterator[Change]:
    """New paths that the pattern in `split.group` misses. A table's column of groups is checked as any other is."""
    groups, survey, pattern = arrivals.items.group, arrivals.scan.survey, arrivals.scan.config.split.group
    names = [column.name for column in survey.reading.columns]
    if not len(groups) or (survey.layout.kind == "table" and column_named(pattern, names)):
        return
    is_known = arrivals.known.matching.matched >= 0
    lacking = arrivals.rows[(groups[arrivals.rows] == 0) & ~is_known[arrivals.rows]]
    if len(lacking) and is_known.any() and np.mean(groups[is_known] == 0) < _SELDOM:
        message = (
            f"split.group ({pattern}) finds no group for {len(lacking):,} new items, in {arrivals.named(lacking)}. "
            "They could land in another split than the rest of their group."
        )
        yield Change(kind="copy", subject="split.group", message=message)


def _taking_rows(arrivals: Arrivals) -> Iterator[Change]:
    """A row that says 001.jpg means the nearest such file. A new one may be nearer than the one that it was about."""
    unlisted = pa.array(arrivals.scan.survey.skipped, pa.string())
    was_stored = positions_in(arrivals.scan.old.key, keys_of(unlisted)) >= 0
    ousted = {stem_of(path): path for path in unlisted.filter(was_stored).to_pylist()}
    added = arrivals.rows[arrivals.known.matching.matched[arrivals.rows] < 0]
    if takers := [path for path in (arrivals.files(added) if ousted else ()) if stem_of(path) in ousted]:
        message = (
            f"New files would get the labels of their namesakes ({len(takers):,}), as {takers[0]} would that of "
            f"{ousted[stem_of(takers[0])]}. Give them other names, or write whole paths beside the labels."
        )
        yield Change(kind="copy", subject="namesakes", message=message)


def _overlapping(arrivals: Arrivals) -> Iterator[Change]:
    """An export that repeats earlier rows, with fewer digits or a corrected cell. Such near copies would leak.

    Exact copies follow their split, as do rows with their original's id, a `split.group` or `split.time`.
    """
    scan, known = arrivals.scan, arrivals.known
    rows = arrivals.rows[known.matching.matched[arrivals.rows] < 0]
    rows = rows[known.earlier_split[rows] == NO_SPLIT]
    is_table = scan.survey.layout.kind == arrivals.parent.layout.kind == "table"
    is_tied = scan.config.split.group or scan.config.split.time
    if not is_table or is_tied or arrivals.is_read_anew or len(rows) < _FEWEST_ADDED * arrivals.parent.count():
        return
    if (old := arrivals.old_sample()) is None:
        return
    rows, parts = rows[:: len(rows) // _MOST_ADDED + 1], arrivals.items.part
    repeats = near_copies(scan, arrivals.items, old.rows[old.lot >= 0], rows, tying_ids(arrivals.items, scan))
    shares = np.bincount(parts[repeats])[parts[repeats]] / np.bincount(parts[rows])[parts[repeats]]
    for file in arrivals.files(repeats[shares >= shares.max(initial=0) / 4]):  # A few rows are alike by chance.
        message = (
            f"{file} repeats rows that the source still has, with small differences. They would count twice, and "
            "flatter the scores. Remove the older ones, or name what such rows share in split.group."
        )
        yield Change(kind="copy", subject=file, message=message)


def _named_as_copies(arrivals: Arrivals, copy_ids: np.ndarray) -> Iterator[Change]:
    items, arrived = arrivals.items, arrivals.rows
    if not followers(copy_ids).any():
        return
    is_repeated = np.zeros(len(items), bool)
    is_repeated[copy_ids[arrived]] = True
    is_repeated &= np.bincount(copy_ids, minlength=len(items)) > 1
    totals = np.bincount(items.part)
    repeats = np.bincount(items.part[is_repeated[copy_ids]], minlength=len(totals))
    parts = np.flatnonzero((repeats >= 0.8 * totals) & (totals > 0))
    for file in filter(_COPY.search, dict.fromkeys(arrivals.scan.survey.parts.take(parts).names().to_pylist())):
        yield Change(kind="copy", subject=file, message=f"{file} looks like a copy: other files have its rows too.")
