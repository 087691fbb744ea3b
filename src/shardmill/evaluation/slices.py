"""A model's scores on each slice of some records."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from shardmill.evaluation.chance import are_too_few, interval
from shardmill.evaluation.scores import ScoredSplit
from shardmill.reports.sections import Section, Table, span_text
from shardmill.storage.folder import Folder
from shardmill.storage.manifest import Manifest
from shardmill.storage.runs import TOO_FEW
from shardmill.versions.slices import slices_of


class ScoredSlice(NamedTuple):
    """The score on the records that have one value in a column."""

    column: str
    value: str
    records: int
    metric: str
    score: float | None
    interval: tuple[float, float] | None
    too_few: bool


def slice_scores(
    folder: Folder, manifest: Manifest, scored: ScoredSplit, names: Sequence[str], metric: str
) -> list[ScoredSlice]:
    """A score for each value of each of the named columns."""
    found = []
    for part in slices_of(folder, manifest, scored.held.split, names, metric):
        if len(some := scored.predictions.among(part.members[scored.held.usable])):
            score = value if math.isfinite(value := some.score(part.metric)) else None
            span = interval(some, part.metric)
            found.append(ScoredSlice(part.column, part.value, len(some), part.metric, score, span, are_too_few(some)))
    return found


def slices_section(slices: Sequence[ScoredSlice], title: str) -> Section:
    """The report's section on slices. It has no blocks if there are no slices."""
    rows = [(*one[:5], TOO_FEW if one.too_few else span_text(one.interval)) for one in slices]
    table = Table(["column", "value", "records", "metric", "score", "95% interval"], rows)
    return Section(title, [table] if rows else [])
