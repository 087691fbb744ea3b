"""Two models' scores on the same records, and which records are fair to both."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from shardmill.evaluation.chance import gap_by_chance
from shardmill.schema.splits import SPLITS, TRAIN
from shardmill.storage.manifest import Manifest
from shardmill.storage.runs import Run
from shardmill.storage.store import DatasetStore
from shardmill.targets.predictions import Predictions, lead
from shardmill.training.held_out import HeldOut
from shardmill.versions.diff import compare_versions
from shardmill.versions.history import load_history, unseen
from shardmill.versions.slices import Slice

# How often an equally good candidate may be refused: over all whole sets, and over all slices.
_RISK_IN_SETS, _RISK_IN_SLICES = 0.04, 0.02


class FairRecords(NamedTuple):
    """Masks over a split: the records that neither model trained on, and of those the ones with a label from before.

    A mislabelled batch reaches the test split too, and there rewards the model that learnt the wrong labels. The
    `familiar` records were in the promoted model's version with the label that they have now, so they do not.
    """

    unseen: np.ndarray
    familiar: np.ndarray


def fair_records(dataset: DatasetStore, manifest: Manifest, held: HeldOut, promoted: Run) -> FairRecords:
    """Narrow the candidate's held-out records to those that the promoted model can be scored on too."""
    its_version, since = dataset.manifest(promoted.version), promoted.trained_since
    both = compare_versions((dataset, its_version), (dataset, manifest))
    rows = np.flatnonzero(both.new.split == SPLITS.index(held.split))
    matched = both.matched[rows]
    # The history knows contents. The match also knows a record that was edited since it was trained on.
    edited_since = (matched >= 0) & (both.old.split[matched] == TRAIN)
    fair = held.usable & unseen(dataset, manifest, held.split, since) & ~edited_since
    if promoted.version > manifest.version:  # Only the later history knows what happened in between.
        fair &= load_history(dataset, its_version).last_trained(both.new.identity[rows]) < since
    return FairRecords(fair, fair & (matched >= 0) & ~both.relabelled[rows])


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

    @property
    def is_worse(self) -> bool:
        """False where either model has no score."""
        return lead(self.metric, self.candidate, self.promoted) < -self.tolerance - 1e-9

    def describe(self) -> str:
        """The reason for a refusal."""
        where = f" whose {self.slice.column} is {self.slice.value}" if self.slice else ""
        return f"Worse on the {self.on} records{where}: {self.metric} {self.candidate:.4g} against {self.promoted:.4g}."


def compare(
    candidate: Predictions,
    promoted: Predictions,
    sets: Mapping[str, np.ndarray],
    slices: Sequence[Slice],
    metric: str,
    tolerance: float | Literal["auto"],
) -> list[Comparison]:
    """A comparison on each set of records that has any, then on each slice of each.

    The sets are masks, by name, and the first holds all the others.
    """
    filled = {on: members for on, members in sets.items() if members.any()}
    first = next(iter(filled.values()))

    def compared(on: str, members: np.ndarray, part: Slice | None, risk: float) -> Comparison:
        by = part.metric if part else metric
        rows = promoted.filled_out(by, members, pool=first)
        ours, theirs = candidate.among(rows), promoted.among(rows)
        scores = ours.score(by), theirs.score(by)
        if tolerance != "auto":
            allowed = float(tolerance)
        else:
            allowed = gap_by_chance(ours, theirs, by, risk) if all(map(math.isfinite, scores)) else math.nan
        return Comparison(on, part, int(members.sum()), by, candidate=scores[0], promoted=scores[1], tolerance=allowed)

    distinct = {on: members for on, members in filled.items() if members is first or (members != first).any()}
    parts = [(on, part) for on, members in distinct.items() for part in slices if (members & part.members).any()]
    whole = [compared(on, members, None, _RISK_IN_SETS / len(distinct)) for on, members in filled.items()]
    return whole + [compared(on, filled[on] & part.members, part, _RISK_IN_SLICES / len(parts)) for on, part in parts]
