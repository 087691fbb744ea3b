"""Account for the inputs that are not stored."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from shardmill.records.checksums import checksum
from shardmill.reports.values import inert
from shardmill.sources.base import Problem
from shardmill.sources.parts import printable
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Reject, Rejects

_EXAMPLES, _REASONS = 20, 10


@dataclass(frozen=True)
class LeftOut:
    """The rejects, the bad annotations, the skipped files' names, and the count of what the user's rules dropped."""

    rejected: list[Problem]
    annotations: list[Problem]
    skipped: list[str]
    dropped: int


def summarise_rejects(problems: list[Problem]) -> Rejects:
    """The first few rejects, and the commonest reasons."""
    # What follows a colon or a bracket is the detail of one case.
    reasons = Counter(re.split(r": | \((?!it is)", problem.reason or "")[0] for problem in problems)
    return Rejects(
        count=len(problems),
        examples=tuple(Reject(source=problem.source, reason=problem.reason or "") for problem in problems[:_EXAMPLES]),
        reasons=tuple(reasons.most_common(_REASONS)),
    )


def list_rejects(folder: Folder, problems: list[Problem]) -> Rejects:
    """Write all the rejects to a CSV file in the store, if there are any, and summarise them."""
    rows = [(problem.source, problem.reason or "") for problem in problems]
    return summarise_rejects(problems).model_copy(update={"path": _write_list(folder, ("source", "reason"), rows)})


def list_skipped(folder: Folder, names: Iterable[str]) -> str | None:
    """Write the skipped files' names to a CSV file in the store, if there are any, and return its path."""
    return _write_list(folder, ("source",), [(printable(name),) for name in sorted(names)])


def _write_list(folder: Folder, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str | None:
    if not rows:
        return None
    out = io.StringIO()
    csv.writer(out).writerows([header, *([inert(cell) for cell in row] for row in rows)])
    data = out.getvalue().encode()
    path = f"reports/{checksum(data)}.csv"
    if not folder.stat(path):
        folder.write(path, data)
    return path
