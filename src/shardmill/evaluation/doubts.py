"""Signs that new labels mean something else than the old ones. Wrong labels and a changed world look alike."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from shardmill.evaluation.chance import are_too_few, interval
from shardmill.evaluation.fairness import FairRecords
from shardmill.models.leaks import is_of_read_column
from shardmill.schema.splits import UNLABELLED
from shardmill.sources.parts import some_of
from shardmill.storage.manifest import Manifest
from shardmill.storage.runs import Run
from shardmill.targets.predictions import LOWER_IS_BETTER, Predictions, lead
from shardmill.versions.drift import class_totals
from shardmill.versions.relabelling import Relabelling

_FEWEST_KNOWN, _FEWEST_EARLIER = 3, 50
_MANY_RELABELLED = 0.05
_FEWEST_IN_A_CLASS, _MANY_LOST, _LEFT_OF_A_CLASS = 10, 0.01, 0.1
# How much of its lead the model in use may lose: as a rule, with no earlier records left, and while a verdict waits.
_USUAL_LOSS, _LOSS_WITHOUT_EARLIER, _LOSS_WHILE_WAITING = 0.5, 0.25, 0.1


@dataclass(frozen=True)
class ModelInUse:
    """A run with its `version`, and its `answers` for the held-out records of the candidate's `manifest`."""

    run: Run
    version: Manifest
    answers: Predictions
    manifest: Manifest
    metric: str
    guess_for: Callable[[np.ndarray], Predictions]
    """A constant guess at some labels."""

    def has_broken_down(self, fair: FairRecords, is_waiting: bool) -> str | None:
        """Whether it has lost much of its lead over a constant guess, on new records or on relabelled ones.

        Labels that were mended agree with it, and ones that were swapped do not.
        """
        both = fair.since_trusted
        has_earlier = (both.sure & ~both.relabelled & (both.new.split != UNLABELLED)).sum() >= _FEWEST_EARLIER
        loss = _LOSS_WHILE_WAITING if is_waiting else _USUAL_LOSS if has_earlier else _LOSS_WITHOUT_EARLIER
        sets = [("new", fair.added, loss), ("held-out", fair.unseen, loss)]
        if fair.relabelled.sum() >= _MANY_RELABELLED * fair.unseen.sum():
            sets.insert(0, ("relabelled", fair.relabelled, _USUAL_LOSS))
        return next(filter(None, (self._has_lost(*one) for one in sets)), None)

    def swaps_classes(self, fair: FairRecords) -> str | None:
        """Whether it takes two classes for each other, though it once beat a guess. Among many, that costs little."""
        had, guess = self._recorded(self.run.held_out_split), self._recorded("baseline")
        if had is None or guess is None or not lead(self.metric, had, guess) > 0:
            return None
        if (found := self.answers.among(fair.unseen & ~fair.familiar).swapped_classes()) is None:
            return None
        one, other = (self.manifest.classes[at] for at in found)
        return f"Among the new labels, the model in use takes most {one!r} for {other!r}, and the reverse."

    def _recorded(self, name: str) -> float | None:
        return self.run.metrics.get(name, {}).get(self.metric)

    def _has_lost(self, kind: str, records: np.ndarray, share: float) -> str | None:
        theirs, run, metric = self.answers.among(records), self.run, self.metric
        if self.manifest.layout.task == "classification":
            totals = class_totals(self.version)
            known = [at for at, name in enumerate(self.manifest.classes) if totals.get(name)]
            theirs = theirs.among(np.isin(theirs.labels, known))
        had, guess = self._recorded(run.held_out_split), self._recorded("baseline")
        if had is None or guess is None or are_too_few(theirs) or (span := interval(theirs, metric)) is None:
            return None
        worst, best = (1, 0) if metric in LOWER_IS_BETTER else (0, 1)
        at_least = run.intervals.get(run.held_out_split, {}).get(metric, (had, had))[worst]
        bars = [at_least, had + share * (guess - had)]
        if self.manifest.layout.task == "classification":
            # More even classes lower a guess's score too, which explains a loss as far as the old guess.
            eased = self.guess_for(theirs.labels).score(metric) + (1 - share) * (had - guess)
            bars.append(eased if lead(metric, eased, guess) > 0 else guess)
        if lead(metric, at_least, guess) <= 0 or any(lead(metric, span[best], bar) >= 0 for bar in bars):
            return None
        return (
            f"On {len(theirs):,} {kind} records the model in use has {metric} {theirs.score(metric):.4g}, "
            f"where it had {had:.4g}."
        )


def lost_classes(trusted: Manifest, manifest: Manifest) -> str | None:
    """Whether classes have gone, or nearly. They have left the test split too, so no score would miss them."""
    had, has = class_totals(trusted), class_totals(manifest)
    before = max(1, sum(had.values()))
    bar = _LEFT_OF_A_CLASS * min(1, sum(has.values()) / before)
    lost = [name for name, count in had.items() if count >= _FEWEST_IN_A_CLASS and has.get(name, 0) < bar * count]
    if not _are_sizeable(lost, had):
        return None
    return f"Version {trusted.version} had classes of which few records or none are left: {some_of(lost)}."


def relabelled_classes(trusted: Manifest, found: Relabelling) -> str | None:
    """Whether most records of some classes have other labels now, in any split."""
    most = (found.had >= _FEWEST_IN_A_CLASS) & (found.lost > found.had / 2)
    names = [trusted.classes[at] for at in np.flatnonzero(most)]
    if not _are_sizeable(names, class_totals(trusted)):
        return None
    return f"Most records of {some_of(names)} have other labels than in version {trusted.version}."


def _are_sizeable(classes: list[str], totals: dict[str, int]) -> bool:
    return bool(classes) and sum(totals[name] for name in classes) >= _MANY_LOST * sum(totals.values())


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
