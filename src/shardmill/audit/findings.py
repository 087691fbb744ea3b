"""What an audit has found, and what it has and has not checked."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from shardmill.audit.records import NamedRecord
from shardmill.schema.notice import Notice

MOST_LISTED = 10_000
"""Records of each kind of finding, in the JSON and in the CSV."""


class Check(NamedTuple):
    """Whether a check was `done`, and how, or why not."""

    done: bool
    detail: str


class Suspect(NamedTuple):
    """A row whose label looks wrong."""

    row: int
    suggested: str | float | None
    score: float


class Outlier(NamedTuple):
    """A row that is unlike the others."""

    row: int
    score: float


@dataclass
class AuditFindings:
    """An audit's first `MOST_LISTED` findings of each kind, by row. `counts` are of all; `entries` name the rows."""

    checks: dict[str, Check] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    suspects: list[Suspect] = field(default_factory=list)
    groups: list[list[int]] = field(default_factory=list)
    outliers: list[Outlier] = field(default_factory=list)
    entries: dict[int, NamedRecord] = field(default_factory=dict)
    warnings: list[Notice] = field(default_factory=list)

    @property
    def rows(self) -> list[int]:
        """Every row that is listed, some more than once."""
        copies = [row for group in self.groups for row in group]
        return [*(one.row for one in self.suspects), *copies, *(one.row for one in self.outliers)]

    def describe(self) -> dict[str, Any]:
        """The findings as JSON values. A kind that was not asked for is left out."""
        lists = {
            "suspect_labels": [
                self._named(one.row) | {"suggested": one.suggested, "score": one.score} for one in self.suspects
            ],
            "near_duplicates": [
                {f"{key}s": [self._named(row)[key] for row in group] for key in ("source", "split", "label")}
                for group in self.groups
            ],
            "outliers": [self._named(one.row) | {"score": one.score} for one in self.outliers],
        }
        return {kind: listed for kind, listed in lists.items() if kind in self.checks} | {
            "counts": self.counts,
            "checks": {kind: check._asdict() for kind, check in self.checks.items()},
            "warnings": [warning.model_dump() for warning in self.warnings],
        }

    def _named(self, row: int) -> dict[str, Any]:
        entry = self.entries[row]
        return {"source": entry.source, "label": entry.label, "split": entry.split}
