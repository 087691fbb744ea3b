"""Signs that new labels mean something else than the old ones. Wrong labels and a changed world look alike."""

import numpy as np

from shardmill.evaluation.chance import are_too_few, interval
from shardmill.evaluation.fairness import FairRecords
from shardmill.models.leaks import is_of_read_column
from shardmill.storage.manifest import Manifest
from shardmill.storage.runs import Run
from shardmill.targets.predictions import LOWER_IS_BETTER, Predictions, lead
from shardmill.versions.drift import class_totals

_FEWEST_KNOWN = 3


def has_broken_down(
    theirs: Predictions, run: Run, metric: str, its_version: Manifest, manifest: Manifest
) -> str | None:
    """Whether a model has, beyond chance, lost over half of its lead over a constant guess on some new records."""
    if manifest.layout.task == "classification":
        known = [at for at, name in enumerate(manifest.classes) if class_totals(its_version).get(name)]
        theirs = theirs.among(np.isin(theirs.labels, known))
    split = "test" if "test" in run.metrics else "validation"
    had, guess = run.metrics.get(split, {}).get(metric), run.metrics.get("baseline", {}).get(metric)
    if had is None or guess is None or are_too_few(theirs) or (span := interval(theirs, metric)) is None:
        return None
    worst, best = (1, 0) if metric in LOWER_IS_BETTER else (0, 1)
    at_least = run.intervals.get(split, {}).get(metric, (had, had))[worst]
    bar = (had + guess) / 2
    if lead(metric, at_least, bar) <= 0 or lead(metric, span[best], bar) >= 0:
        return None
    return (
        f"On {len(theirs):,} new records the model in use has {metric} {theirs.score(metric):.4g}, "
        f"where it had {had:.4g}."
    )


def class_taken_over(ours: Predictions, theirs: Predictions, manifest: Manifest) -> str | None:
    """Whether a new class looks like another name for an old one."""
    if (found := ours.class_taken_over(theirs)) is None:
        return None
    old, new = (manifest.classes[at] for at in found)
    return f"It answers the new class {new!r} for many earlier records of {old!r}. If they are one, set source.rename."


def mostly_relabelled(fair: FairRecords, split: str) -> str | None:
    """Whether most known records have other labels. The model in use then loses to any that has learnt those."""
    known, same = int((fair.unseen & ~fair.added).sum()), int(fair.familiar.sum())
    if known < _FEWEST_KNOWN or same >= known / 2:
        return None
    return f"Of {known:,} known {split} records, {known - same:,} have other labels than the model in use learnt."


def reads_new_leak(run: Run) -> str | None:
    """Whether a model could not be kept from a column that has come to give the label away."""
    read = [name for name in run.new_leaks for one in run.warnings if is_of_read_column(one) and name in one.message]
    return f"It reads the column {read[0]}, which has come to give the label away." if read else None
