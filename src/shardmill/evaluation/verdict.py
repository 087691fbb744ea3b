"""Say whether a candidate should replace the model in use, from the contest between them.

A candidate that no comparison can tell from one that learnt wrong labels waits for a person.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from shardmill.config.tuned import chosen
from shardmill.evaluation.chance import are_too_few
from shardmill.evaluation.comparison import Comparison
from shardmill.evaluation.contest import Contest, Predict
from shardmill.evaluation.fairness import has_been_refused
from shardmill.evaluation.runs import FinishedRun
from shardmill.evaluation.scores import check_against_guess
from shardmill.schema.settings import Config, RetrainSettings
from shardmill.storage.runs import TOO_FEW, Run, SliceScore, Verdict
from shardmill.targets.predictions import lead
from shardmill.training.scoring.held_out import HeldOut, held_out

_MOST_NAMED = 3  # Comparisons, in a reason.
_HARDEST = 2  # Earlier models that are carried on, beside the oldest.
_ACCEPT = (
    "If the labels are wrong, mend them. If the world has changed, run the same command with --accept. "
    "On the dashboard, start a custom run with `accept` turned on."
)


def judging_settings(settings: RetrainSettings) -> dict[str, object]:
    """The settings that a verdict depends on. If they change, a run that was refused is judged again."""
    return settings.model_dump(mode="json", include={"metric", "tolerance", "floor", "slices"})


def judge(
    candidate: FinishedRun, promoted: Run | None, predict: Predict, suspicions: Sequence[str] = (), accept: bool = False
) -> Verdict:
    """Whether the candidate should replace the promoted model, and why. `suspicions` are those of its new labels.

    To `accept` is to take the labels as they are now. That takes an earlier refusal, which a person has seen.
    """
    predict = functools.cache(predict)
    first = _Judge(candidate, promoted, predict, doubts=list(suspicions))
    verdict = first.verdict()
    if accept and promoted and first.is_acceptable:
        has_doubts = first.waits or bool(first.doubts)
        if has_been_refused(candidate.dataset, candidate.manifest, promoted, has_doubts):
            return _Judge(candidate, promoted, predict, accepts=True).verdict()
    return verdict


@dataclass
class _Judge(Contest):
    """One verdict's checks, in order, and the words for their outcome."""

    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    waits: bool = False

    def verdict(self) -> Verdict:
        wins, reason = self._decide()
        hardest = sorted(self.leads, key=self.leads.__getitem__)[:_HARDEST]
        for one in (one for one in self.comparisons if one.slice is None):
            name = one.on if one.metric == self.metric else f"{one.on}, by {one.metric}"
            self.scores[name] = {"records": one.records, **_figures(one)}
        return Verdict(
            run=self.run.run,
            against=self.promoted.run if self.promoted else None,
            promoted=wins,
            waits=self.waits,
            accepted=self.accepts,
            earlier=tuple(run for at, run in enumerate(self.leads) if not at or run in hardest),
            reason=reason,
            metric=self.metric,
            settings=judging_settings(self.settings),
            chosen=chosen(Config(retrain=self.settings)),
            scores=self.scores,
            slices=[
                SliceScore(
                    on=one.on,
                    column=one.slice.column,
                    value=one.slice.value,
                    records=one.records,
                    metric=one.metric,
                    **_figures(one),
                )
                for one in self.comparisons
                if one.slice
            ],
            warnings=self.warnings,
        )

    def _decide(self) -> tuple[bool, str]:
        metric, floor, held = self.metric, self.settings.floor, self._split()
        if held.no_score:
            if self.promoted is None and floor is None:
                return True, "It is the first model."
            return False, f"{held.no_score}, so it cannot be judged. {self._by_hand}"
        answers = self.predict(self.run.run, held.split)
        own = answers.among(held.usable)
        score = own.score(metric)
        self.scores[held.split] = {"records": len(own), "candidate": score}
        guess = check_against_guess(own, self.dataset.folder, self.manifest, metric)
        self.warnings += [guess] if guess else []
        obstacle = self.compare_with(self.promoted, answers, held) if self.promoted and math.isfinite(score) else None
        few = f" The {len(own):,} {held.split} records are {TOO_FEW}." if are_too_few(own) else ""

        if not own.answered.all():
            return False, f"It answers NaN or infinity for {(~own.answered).sum():,} of the {held.split} records."
        if not math.isfinite(score):
            return False, f"Its {metric} is not defined on these {held.split} records. Choose another retrain.metric."
        if self.promoted and (self.has_changed or not obstacle) and (refusal := self._why_not(held.split)):
            return False, refusal + few
        if floor is not None and lead(metric, score, floor) < 0:
            return False, f"Its {metric} of {score:.4g} misses retrain.floor, {floor:g}."
        if self.promoted is None:
            return True, f"It is the first model, with {metric} {score:.4g}.{few}"
        if obstacle and not (self.has_changed and self.is_acceptable):
            way_on = "If that change is meant, run the same command with --accept." if self.is_acceptable else ""
            return False, " ".join(filter(None, [obstacle, *self.doubts, way_on, self._by_hand]))
        if guess:
            return False, f"{guess.message} Such a model replaces no other."
        return True, (f"Its {metric} is {score:.4g}. {obstacle}" if obstacle else self._why_no_worse()) + few

    @property
    def _by_hand(self) -> str:
        return f"To use it, run `shardmill promote {self.run.run}`."

    def _split(self) -> HeldOut:
        """The test split, or the validation split if only that gives a score."""
        since = self.run.trained_since
        test = held_out(self.dataset, self.manifest, "test", since)
        if not test.no_score:
            return test
        validation = held_out(self.dataset, self.manifest, "validation", since)
        if not validation.no_score or (self.manifest.count("validation") and not self.manifest.count("test")):
            return validation
        return (
            test
            if self.manifest.count("test")
            else HeldOut("test", test.usable, "There is no test or validation split")
        )

    def _why_not(self, split: str) -> str | None:
        """Why the candidate is refused or waits, if it is or does."""
        worse = [one for one in self.comparisons if one.is_worse]
        whole_sets = sorted((one for one in worse if one.slice is None), key=lambda one: one.metric != self.metric)
        named = [f"Worse {one}." for one in (whole_sets or worse)[:_MOST_NAMED]]
        by_the_past = bool(worse) and all(one.on != split for one in worse)
        self.is_acceptable |= by_the_past or bool(self.doubts)
        self.waits = bool(self.doubts) or (by_the_past and self.comparisons[0].is_better)
        if self.waits:
            return " ".join([*self.doubts, *named, _ACCEPT])
        way_on = "If only today's labels are to count, run the same command with --accept." if by_the_past else ""
        return " ".join(filter(None, [*named, way_on])) or None

    def _why_no_worse(self) -> str:
        """Why the candidate counts as no worse. It quotes the comparison that flatters the candidate least."""
        scored = [
            one for one in self.comparisons if one.metric == self.metric and not one.slice and math.isfinite(one.lead)
        ]
        if not scored:
            score = self.comparisons[0].candidate
            return f"Its {self.metric} is {score:.4g}, and the promoted model has none on these records."
        least, how = min(scored, key=lambda one: one.lead), "no worse"
        if least.lead < -1e-9:
            how = "no worse than chance explains" if self.settings.tolerance == "auto" else "within retrain.tolerance"
        reason = f"It is {how} {least}." if len(scored) == 1 else f"It is {how}. It does least well {least}."
        if self.has_changed:
            return f"{reason} The change since version {self.promoted and self.promoted.version} is accepted."
        has_earlier = any(one.on.startswith("earlier") for one in scored)
        return reason if has_earlier else f"{reason} There are no earlier records to check it on."


def _figures(comparison: Comparison) -> dict[str, float]:
    return {"candidate": comparison.candidate, "promoted": comparison.promoted, "tolerance": comparison.tolerance}
