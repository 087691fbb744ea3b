"""Two models' scores on the same records, and how far the candidate may fall behind."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from shardmill.evaluation.chance import are_too_few, gap_by_chance, interval
from shardmill.storage.runs import Run
from shardmill.targets.predictions import LOWER_IS_BETTER, Predictions, lead
from shardmill.versions.slices import Slice

# How often an equally good candidate may be refused: over the sets of the model in use, for each earlier model,
# and over all slices.
RISK_IN_SETS, RISK_FOR_AN_EARLIER, _RISK_IN_SLICES = 0.04, 0.01, 0.02
# Two trainings on the same records differ by about so much, which a large test split would show as a true gap.
_SEEDS_GAP, _SEEDS_SHARE = 0.005, 0.01
_LOSS_GAP, _LOSS_SHARE = 0.02, 0.05

Tolerance = float | Literal["auto"]


@dataclass(frozen=True)
class Comparison:
    """Both scores on the set of records called `on`, or on a slice of it, and how far the candidate may fall behind."""

    on: str
    slice: Slice | None
    records: int
    metric: str
    candidate: float
    promoted: float
    tolerance: float
    is_recorded: bool = False
    """The other model's score is the one that it had on its own held-out records."""

    @property
    def lead(self) -> float:
        """How much better the candidate is. It is NaN where either model has no score."""
        return lead(self.metric, self.candidate, self.promoted)

    @property
    def is_worse(self) -> bool:
        """Whether the candidate is behind by more than the tolerance."""
        return self.lead < -self.tolerance - 1e-9

    @property
    def is_better(self) -> bool:
        """Whether the candidate is ahead by more than the tolerance."""
        return self.lead > self.tolerance + 1e-9

    def __str__(self) -> str:
        where = f" whose {self.slice.column} is {self.slice.value}" if self.slice else ""
        name, _, model = self.on.partition(" of ")
        records = f"{name} records{where}" + (f" of {model}, an earlier model" if model else "")
        whose = ", which the model in use had on its own" if self.is_recorded else ""
        return f"on the {records}: {self.metric} {self.candidate:.4g} against {self.promoted:.4g}{whose}"


@dataclass(frozen=True)
class ComparisonTerms:
    """What a candidate is compared by. The loss is a `witness` where it shows a gap sooner than the metric does."""

    metric: str
    tolerance: Tolerance
    witness: bool = False
    slices: Sequence[Slice] = ()


def compare(
    candidate: Predictions,
    other: Predictions,
    sets: Mapping[str, np.ndarray],
    pool: np.ndarray,
    terms: ComparisonTerms,
    risk: float,
) -> list[Comparison]:
    """A comparison on each set of records that has any, then on each slice of each. The `pool` holds all the sets."""
    filled = {on: members for on, members in sets.items() if members.any()}
    first = next(iter(filled.values()), None)

    def compared(on: str, members: np.ndarray, by: str, risk: float, part: Slice | None = None) -> Comparison:
        rows = other.filled_out(by, members, pool)
        ours, theirs = candidate.among(rows), other.among(rows)
        ours = ours.within_classes_of(theirs) if on.startswith("earlier") else ours
        scores = ours.score(by), theirs.score(by)
        if terms.tolerance != "auto":
            allowed = float(terms.tolerance)
        elif not all(map(math.isfinite, scores)):
            allowed = math.nan
        elif members is pool and are_too_few(ours):
            allowed = 0  # Chance would explain any gap.
        else:
            allowed = max(gap_by_chance(ours, theirs, by, risk), _between_seeds(by, scores[1], by != terms.metric))
        return Comparison(on, part, int(members.sum()), by, candidate=scores[0], promoted=scores[1], tolerance=allowed)

    distinct = {on: members for on, members in filled.items() if members is first or (members != first).any()}
    found = [compared(on, members, terms.metric, risk / len(distinct)) for on, members in filled.items()]
    unclear = [one.on for one in found if terms.witness and one.on in distinct and not one.lead > 0]
    found += [compared(on, filled[on], "loss", risk / len(distinct)) for on in unclear]
    parts = [(on, part) for on, members in distinct.items() for part in terms.slices if (members & part.members).any()]
    risk = _RISK_IN_SLICES / max(1, len(parts))
    return found + [compared(on, filled[on] & part.members, part.metric, risk, part) for on, part in parts]


def against_own_score(on: str, ours: Predictions, run: Run, terms: ComparisonTerms) -> Comparison | None:
    """A comparison with the score that a run had on its own records, if any, for ones that it may have trained on."""
    metric, split = terms.metric, run.held_out_split
    if (recorded := run.metrics.get(split, {}).get(metric)) is None:
        return None
    spans = filter(None, [interval(ours, metric), run.intervals.get(split, {}).get(metric)])
    by_chance = math.hypot(*((high - low) / 2 for low, high in spans)) * 0.9  # From 2.5% to 4% on one side.
    allowed = by_chance if terms.tolerance == "auto" else float(terms.tolerance)
    return Comparison(on, None, len(ours), metric, ours.score(metric), recorded, allowed, is_recorded=True)


def _between_seeds(metric: str, score: float, as_witness: bool) -> float:
    if metric == "loss" and as_witness:
        return max(_LOSS_GAP, _LOSS_SHARE * score)
    return _SEEDS_SHARE * score if metric in LOWER_IS_BETTER else _SEEDS_GAP
