"""Account for the inputs that are not stored."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass

from shardmill.records.hashes import checksum
from shardmill.reports.spreadsheet import inert
from shardmill.sources.base import Problem
from shardmill.storage.manifest import Reject, Rejects
from shardmill.storage.store import DatasetStore

_EXAMPLES = 20


def rejects_file(problems: list[Problem]) -> bytes:
    out = io.StringIO()
    rows = ([inert(problem.source), inert(problem.reason or "")] for problem in problems)
    csv.writer(out).writerows([["source", "reason"], *rows])
    return out.getvalue().encode()


def summarise_rejects(problems: list[Problem]) -> Rejects:
    if not problems:
        return Rejects()
    # What follows a colon or a bracket is the detail of one case.
    reasons = Counter(re.split(r": | \((?!it is)", problem.reason or "")[0] for problem in problems)
    return Rejects(
        count=len(problems),
        examples=tuple(Reject(source=problem.source, reason=problem.reason or "") for problem in problems[:_EXAMPLES]),
        reasons=tuple(reasons.most_common(10)),
        path=f"reports/{checksum(rejects_file(problems))}.csv",
    )


@dataclass(frozen=True)
class LeftOut:
    """What became of the inputs that are not stored."""

    rejected: list[Problem]
    skipped: int
    dropped: int

    def list_rejects(self, dataset: DatasetStore) -> Rejects:
        rejects = summarise_rejects(self.rejected)
        if rejects.path and not dataset.folder.stat(rejects.path):
            dataset.folder.write(rejects.path, rejects_file(self.rejected))
        return rejects
