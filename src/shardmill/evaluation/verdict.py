"""Score a candidate and the models before it on the same records, and say which should be in use.

    the model in use     on all held-out records, and on those that were trusted when it was trained
    some earlier ones    each on the records that were trusted then, so that small losses cannot add up

A candidate that no comparison can tell from one that learnt wrong labels waits for a person.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from shardmill.config.tuned import chosen
from shardmill.errors import ConfigError, DataError
from shardmill.evaluation import doubts
from shardmill.evaluation.chance import are_too_few
from shardmill.evaluation.comparison import (
    RISK_FOR_AN_EARLIER,
    RISK_IN_SETS,
    Comparison,
    ComparisonTerms,
    against_own_score,
    compare,
)
from shardmill.evaluation.fairness import (
    FairRecords,
    accepted_since,
    fair_records,
    first_wait,
    has_been_refused,
    trusted_version,
)
from shardmill.evaluation.runs import FinishedRun
from shardmill.evaluation.scores import check_against_guess
from shardmill.schema.notice import Notice, WarningCode
from shardmill.schema.settings import Config, RetrainSettings
from shardmill.storage.runs import TOO_FEW, Run, SliceScore, Verdict
from shardmill.targets.predictions import Predictions, lead
from shardmill.targets.registry import trainable_target_of
from shardmill.training.plan.choices import chosen_metric
from shardmill.training.scoring.held_out import HeldOut, held_out
from shardmill.versions.slices import slices_of

_MOST_NAMED = 3  # Comparisons, in a reason.
_ENOUGH_FAIR = 100  # Records, beside which the score that a model had on its own adds little.
_HARDEST = 2  # Earlier models that are carried on, beside the oldest.
_ACCEPT = (
    "If the labels are wrong, mend them. If the world has changed, run the same command with --accept. "
    "On the dashboard, start a custom run with `accept` turned on."
)

Predict = Callable[[str, str], Predictions]
"""From a run's id and a split of the candidate's version, to that run's predictions on it."""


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
    accept = bool(accept and promoted and has_been_refused(candidate.dataset, candidate.manifest, promoted))
    first = _Judge(candidate, promoted, predict, doubts=list(suspicions))
    verdict = first.verdict()
    return _Judge(candidate, promoted, predict, accepts=True).verdict() if accept and first.is_acceptable else verdict


@dataclass
class _Judge:
    """One verdict's checks, in order, and the scores, doubts and warnings that they gather."""

    candidate: FinishedRun
    promoted: Run | None
    predict: Predict
    accepts: bool = False
    doubts: list[str] = field(default_factory=list)
    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    warnings: list[Notice] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    leads: dict[str, float] = field(default_factory=dict)
    """The candidate's over each earlier model that still counts, the oldest first."""
    is_acceptable: bool = False
    waits: bool = False

    def __post_init__(self) -> None:
        self.dataset, self.manifest, self.run = self.candidate.dataset, self.candidate.manifest, self.candidate.run
        self.settings = self.candidate.config.retrain
        self.metric = chosen_metric(self.manifest, self.settings).name
        self.trusted = trusted_version(self.dataset, self.manifest, self.promoted) if self.promoted else 0
        if self.accepts:
            self.trusted = self.manifest.version
        self.has_new_labels = self.accepts or bool(self.promoted and self.trusted > self.promoted.version)
        accepted = self.promoted and accepted_since(self.dataset, self.manifest, self.promoted)
        self.has_changed = self.has_new_labels or bool(accepted)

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
        obstacle = self._compare(self.promoted, answers, held) if self.promoted and math.isfinite(score) else None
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
            return False, " ".join(filter(None, [obstacle, way_on, self._by_hand]))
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

    def _compare(self, promoted: Run, answers: Predictions, held: HeldOut) -> str | None:
        """Score the models on the records that are fair to them. Returns why that cannot be done, if it cannot."""
        its_version, split = self.dataset.manifest_or_remainder(promoted.version), held.split
        cannot = f"It cannot be compared with {promoted.run}"
        if (its_version.layout.kind, its_version.layout.task) != (self.manifest.layout.kind, self.manifest.layout.task):
            self.is_acceptable = True
            return f"{cannot}, which is for another task or kind of data."
        fair = fair_records(self.dataset, self.manifest, held, promoted, self.trusted)
        if not fair.unseen.any():
            return f"{cannot}, which may have trained on all of the {split} records."
        try:
            theirs = self.predict(promoted.run, split)
        except (DataError, ConfigError) as error:
            self.is_acceptable = True
            return f"{cannot}. {error}"

        terms = self._terms(split)
        self._hold_to_model_in_use(promoted, answers, theirs, fair, terms, split)
        if not self.has_changed:
            in_use = doubts.ModelInUse(promoted, its_version, theirs, self.manifest, self.metric)
            self._doubt(in_use.has_broken_down(fair, bool(first_wait(self.dataset, self.manifest, self.trusted))))
        if not self.has_new_labels:
            self._hold_to_own_score(promoted, answers, held, fair, terms)
            self._hold_to_earlier_models(promoted, answers, held, replace(terms, slices=()))
            self._note_lead(promoted.run, f"earlier {split}")
        self._doubt(doubts.class_taken_over(answers.among(fair.familiar), theirs.among(fair.familiar), self.manifest))
        self._doubt(doubts.mostly_relabelled(fair, split))
        self._doubt(doubts.lost_classes(self.dataset.manifest_or_remainder(self.trusted), self.manifest))
        self._doubt(doubts.reads_new_leak(self.run))
        if not fair.familiar.any():
            how = "is as old as" if self.manifest.settings.split.time else "was, with the same label, in"
            message = f"None of the {split} records {how} version {self.trusted}, so only new labels score the models."
            self.warnings.append(Notice(code=WarningCode.NO_EARLIER_RECORDS, message=message))
        return None

    def _terms(self, split: str) -> ComparisonTerms:
        settings, target = self.settings, trainable_target_of(self.manifest)
        witness = target.rates_each_class and settings.metric is None and settings.tolerance == "auto"
        slices = slices_of(self.dataset.folder, self.manifest, split, settings.slices, self.metric)
        return ComparisonTerms(self.metric, settings.tolerance, witness, slices)

    def _hold_to_model_in_use(
        self,
        promoted: Run,
        answers: Predictions,
        theirs: Predictions,
        fair: FairRecords,
        terms: ComparisonTerms,
        split: str,
    ) -> None:
        sets = {split: fair.unseen, f"earlier {split}": fair.familiar & ~fair.doubtful}
        if fair.doubtful.any():
            plain = ComparisonTerms(terms.metric, terms.tolerance)
            real = compare(answers, theirs, {split: sets.pop(split)}, fair.unseen, plain, RISK_IN_SETS)[0]
            own = against_own_score(split, answers.among(fair.unseen), promoted, terms)
            if real.is_worse and own and not own.is_worse and lead(self.metric, real.promoted, own.promoted) > 0:
                self._doubt(
                    f"It is worse {real}. But the model in use had only {own.promoted:.4g} on its own, and may have "
                    "trained on these in another form."
                )
                real = own
            self.comparisons.append(real)
            message = (
                f"Many records that {promoted.run} trained on are gone, and {fair.doubtful.sum():,} new {split} "
                "records may be those in another form, which would flatter its score."
            )
            self.warnings.append(Notice(code=WarningCode.TRAINED_ON, message=message))
        self.comparisons += compare(answers, theirs, sets, fair.unseen, terms, RISK_IN_SETS)

    def _hold_to_own_score(
        self, promoted: Run, answers: Predictions, held: HeldOut, fair: FairRecords, terms: ComparisonTerms
    ) -> None:
        """Where the splits were cut anew, so few records may be fair to the model in use that any candidate passes."""
        few, usable = int(fair.unseen.sum()), int(held.usable.sum())
        if few < min(_ENOUGH_FAIR, usable / 2):
            on = f"candidate's {held.split}"
            self.comparisons += filter(None, [against_own_score(on, answers.among(held.usable), promoted, terms)])
            message = f"{promoted.run} has trained on all but {few:,} of the {usable:,} {held.split} records."
            self.warnings.append(Notice(code=WarningCode.TRAINED_ON, message=message))

    def _hold_to_earlier_models(
        self, promoted: Run, answers: Predictions, held: HeldOut, terms: ComparisonTerms
    ) -> None:
        """Compare the candidate with the models that the one in use was held to.

        A promotion by hand starts afresh, and `gc` may have freed some.
        """
        verdict, promotions = self.dataset.verdict(promoted.run), self.dataset.promotions(last=1)
        stands = verdict and promotions and promotions[0].reason == verdict.reason
        for run in filter(None, map(self.dataset.run, verdict.earlier if verdict and stands else ())):
            fair = fair_records(self.dataset, self.manifest, held, run, run.version)
            ours, on = answers.among(fair.familiar), f"earlier {held.split} of {run.run}"
            with contextlib.suppress(DataError, ConfigError):  # It cannot read today's records.
                if not are_too_few(ours):
                    theirs = self.predict(run.run, held.split)
                    sets = {on: fair.familiar}
                    self.comparisons += compare(answers, theirs, sets, fair.unseen, terms, RISK_FOR_AN_EARLIER)
                    self._doubt(doubts.class_taken_over(ours, theirs.among(fair.familiar), self.manifest))
                    self._note_lead(run.run, on)

    def _note_lead(self, run: str, on: str) -> None:
        leads = (one.lead for one in self.comparisons if one.on == on and math.isfinite(one.lead))
        self.leads[run] = next(leads, 0)

    def _doubt(self, doubt: str | None) -> None:
        if doubt and doubt not in self.doubts and not self.accepts:
            self.doubts.append(doubt)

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
