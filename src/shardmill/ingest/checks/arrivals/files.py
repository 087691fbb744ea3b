"""Find the new files of a table that are not what they seem: copies under another name, and labels that went astray."""

import re
from collections.abc import Iterator

import numpy as np

from shardmill.ingest.checks.arrivals.sample import Arrivals
from shardmill.records.grouping import followers
from shardmill.schema.notice import WarningCode
from shardmill.storage.manifest import Change

_COPY = re.compile(r"(?i)((^|[\W_])(copy|kopie|copie|backup|bak|old|orig|part|tmp)([\W_]|$)|\(\d\))")


def file_changes(arrivals: Arrivals, copy_ids: np.ndarray) -> Iterator[Change]:
    """`copy_ids` has the first item that each is a copy of, or itself."""
    for notice in arrivals.scan.survey.warnings:
        if notice.code == WarningCode.RENAMED_LABEL and notice not in arrivals.parent.warnings:
            yield Change(kind="unlabelled", message=notice.message)
    items, arrived = arrivals.items, arrivals.rows
    if not len(arrived) or not items.position[arrived].all() or not followers(copy_ids).any():
        return
    is_repeated = np.zeros(len(items), bool)
    is_repeated[copy_ids[arrived]] = True
    is_repeated &= np.bincount(copy_ids, minlength=len(items)) > 1
    totals = np.bincount(items.part)
    repeats = np.bincount(items.part[is_repeated[copy_ids]], minlength=len(totals))
    parts = np.flatnonzero((repeats >= 0.8 * totals) & (totals > 0))
    for file in filter(_COPY.search, dict.fromkeys(arrivals.scan.survey.parts.take(parts).names().to_pylist())):
        yield Change(kind="copy", subject=file, message=f"{file} looks like a copy: other files have its rows too.")
