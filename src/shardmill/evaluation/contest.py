"""Score a candidate and the models before it on the same records, and gather the doubts about its labels.

the model in use     on all held-out records, and on those that were trusted when it was trained
some earlier ones    each on the records that were trusted then, so that small losses cannot add up
"""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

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
from shardmill.evaluation.fairness import FairRecords, accepted_since, fair_records, first_wait, trusted_version
from shardmill.evaluation.runs import FinishedRun
from shardmill.schema.notice import Notice, WarningCode
from shardmill.storage.runs import Run
from shardmill.targets.predictions import Predictions, lead
from shardmill.targets.registry import trainable_target_of
from shardmill.training.plan.choices import chosen_metric
from shardmill.training.scoring.held_out import HeldOut
from shardmill.versions.relabelling import relabelling
from shardmill.versions.slices import slices_of

_ENOUGH_FAIR = 100  # Records, beside which the score that a model had on its own adds little.

Predict = Callable[[str, str], Predictions]
"""From a run's id and a split of the candidate's version, to that run's predictions on it."""


@dataclass
class Contest:
    """The comparisons, doubts and warnings that a verdict rests on. One that `accepts` today's labels has no doubts."""

    candidate: FinishedRun
    promoted: Run | None
    predict: Predict
    accepts: bool = False
    doubts: list[str] = field(default_factory=list)
    warnings: list[Notice] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    leads: dict[str, float] = field(default_factory=dict)
    """The candidate's over each earlier model that still counts, the oldest first."""
    is_acceptable: bool = False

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

    def compare_with(self, promoted: Run, answers: Predictions, held: HeldOut) -> str | None:
        """Score the models on the records that are fair to them. Returns why that cannot be done, if it cannot."""
        its_version, split = self.dataset.manifest_or_remainder(promoted.version), held.split
        cannot = f"It cannot be compared with {promoted.run}"
        if (its_version.layout.kind, its_version.layout.task) != (self.manifest.layout.kind, self.manifest.layout.task):
            self.is_acceptable = True
            return f"{cannot}, which is for another task or kind of data."
        fair = fair_records(self.dataset, self.manifest, held, promoted, self.trusted)
        if not self.accepts:
            self._check_labels(fair, split)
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
            in_use = doubts.ModelInUse(promoted, its_version, theirs, self.manifest, self.metric, self._guess_for)
            self._doubt(in_use.has_broken_down(fair, bool(first_wait(self.dataset, self.manifest, self.trusted))))
            self._doubt(in_use.swaps_classes(fair))
        if not self.has_new_labels:
            self._hold_to_own_score(promoted, answers, held, fair, terms)
            self._hold_to_earlier_models(promoted, answers, held, replace(terms, slices=()))
            self._note_lead(promoted.run, f"earlier {split}")
        self._doubt(doubts.class_taken_over(answers.among(fair.familiar), theirs.among(fair.familiar), self.manifest))
        if not fair.familiar.any():
            how = "is as old as" if self.manifest.settings.split.time else "was, with the same label, in"
            message = f"None of the {split} records {how} version {self.trusted}, so only new labels score the models."
            self.warnings.append(Notice(code=WarningCode.NO_EARLIER_RECORDS, message=message))
        return None

    def _check_labels(self, fair: FairRecords, split: str) -> None:
        """The checks that need no answers from the model in use, which may be unable to read today's records."""
        trusted, only_grew = self.dataset.manifest_or_remainder(self.trusted), False
        if trusted.classes and trusted.layout.task == self.manifest.layout.task:
            found = relabelling(self.dataset.folder, trusted, self.manifest, fair.since_trusted)
            self._doubt(doubts.lost_classes(trusted, self.manifest) or doubts.relabelled_classes(trusted, found))
            # Old records may get new tags. A few of their old ones are always mended on the way.
            only_grew = len(self.manifest.classes) > len(trusted.classes) and all(found.lost <= found.had / 10)
        self._doubt(None if only_grew else doubts.mostly_relabelled(fair, split))
        self._doubt(doubts.reads_new_leak(self.run))

    def _guess_for(self, labels: np.ndarray) -> Predictions:
        return trainable_target_of(self.manifest).constant_guess(labels, self.dataset.folder, self.manifest)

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
        sets = {split: fair.unseen, f"earlier {split}": fair.familiar}
        for on in [on for on, records in sets.items() if (records & fair.doubtful).any()]:
            records = sets.pop(on)
            plain = replace(terms, witness=False, slices=())
            real = compare(answers, theirs, {on: records}, records, plain, RISK_IN_SETS)[0]
            own = against_own_score(on, answers.among(records), promoted, terms) if real.is_worse else None
            if own and not own.is_worse and lead(self.metric, real.promoted, own.promoted) > 0:
                self._doubt(
                    f"It is worse {real}. But the model in use had only {own.promoted:.4g} on its own, and may have "
                    "trained on these in another form."
                )
                real = own
            self.comparisons.append(real)
        if fair.doubtful.any():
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
