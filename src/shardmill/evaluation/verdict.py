"""Score a candidate and the promoted model on the same records, and say which should be in use."""

import math
from collections.abc import Callable

from shardmill.config.tuned import chosen
from shardmill.errors import ConfigError, DataError
from shardmill.evaluation.comparison import Comparison, compare, fair_records
from shardmill.evaluation.guess import NO_BETTER_THAN_GUESS, check_against_guess
from shardmill.evaluation.runs import FinishedRun
from shardmill.schema.notice import Notice
from shardmill.schema.settings import Config, RetrainSettings
from shardmill.storage.runs import Run, SliceScore, Verdict
from shardmill.targets.predictions import Predictions, lead
from shardmill.training.held_out import HeldOut, held_out
from shardmill.training.metric import chosen_metric
from shardmill.versions.slices import slices_of

_MOST_NAMED = 3  # Slices, in a reason.

Predict = Callable[[str, str], Predictions]
"""From a run's id and a split of the candidate's version, to that run's predictions on it."""


def judging_settings(settings: RetrainSettings) -> dict[str, object]:
    """The settings that a verdict depends on. If they change, a run that was refused is judged again."""
    return settings.model_dump(mode="json", include={"metric", "tolerance", "floor", "slices"})


def judge(candidate: FinishedRun, promoted: Run | None, predict: Predict) -> Verdict:
    """Whether the candidate should replace the promoted model, and why."""
    return _Judge(candidate, promoted, predict).verdict()


class _Judge:
    """One verdict's checks, in order, and the scores and warnings that they gather."""

    def __init__(self, candidate: FinishedRun, promoted: Run | None, predict: Predict) -> None:
        self.dataset, self.manifest, self.run = candidate.dataset, candidate.manifest, candidate.run
        self.promoted, self.predict, self.settings = promoted, predict, candidate.config.retrain
        self.metric = chosen_metric(self.manifest, self.settings).name
        self.scores: dict[str, dict[str, float]] = {}
        self.slices: list[SliceScore] = []
        self.warnings: list[Notice] = []

    def verdict(self) -> Verdict:
        wins, reason = self._decide()
        return Verdict(
            run=self.run.run,
            against=self.promoted.run if self.promoted else None,
            promoted=wins,
            reason=reason,
            metric=self.metric,
            settings=judging_settings(self.settings),
            chosen=chosen(Config(retrain=self.settings)),
            scores=self.scores,
            slices=self.slices,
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
        refusal = self._compare(self.promoted, answers, held) if self.promoted and math.isfinite(score) else None

        if not own.answered.all():
            return False, f"It answers NaN or infinity for {(~own.answered).sum():,} of the {held.split} records."
        if not math.isfinite(score):
            return False, f"Its {metric} is not defined on these {held.split} records. Choose another retrain.metric."
        if floor is not None and lead(metric, score, floor) < 0:
            return False, f"Its {metric} of {score:.4g} misses retrain.floor, {floor:g}."
        if self.promoted is None:
            return True, f"It is the first model, with {metric} {score:.4g}."
        if refusal:
            return False, refusal
        if guess:
            return False, f"{guess.message} Such a model replaces no other."
        return True, self._why_no_worse(held.split)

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
        """Score both models on the records that are fair to both. Returns why the candidate is refused, if it is."""
        earlier, split = self.dataset.manifest(promoted.version), held.split
        cannot = f"It cannot be compared with {promoted.run}"
        if (earlier.layout.kind, earlier.layout.task) != (self.manifest.layout.kind, self.manifest.layout.task):
            return f"{cannot}, which is for another task or kind of data. {self._by_hand}"
        fair = fair_records(self.dataset, self.manifest, held, promoted)
        if not fair.unseen.any():
            return f"{cannot}, which may have trained on all of the {split} records. {self._by_hand}"
        try:
            theirs = self.predict(promoted.run, split)
        except (DataError, ConfigError) as error:
            return f"{cannot}. {error} {self._by_hand}"

        slices = slices_of(self.dataset.folder, self.manifest, split, self.settings.slices, self.metric)
        sets = {split: fair.unseen, f"earlier {split}": fair.familiar}
        comparisons = compare(answers, theirs, sets, slices, self.metric, self.settings.tolerance)
        self._keep(comparisons)
        if worse := [found for found in comparisons if found.is_worse]:
            whole_sets = [found for found in worse if found.slice is None]
            return " ".join(found.describe() for found in whole_sets or worse[:_MOST_NAMED])
        return (
            None if fair.familiar.any() else self._without_earlier_records(promoted, theirs.among(fair.unseen), split)
        )

    def _keep(self, comparisons: list[Comparison]) -> None:
        for found in comparisons:
            scores = {"candidate": found.candidate, "promoted": found.promoted, "tolerance": found.tolerance}
            if found.slice is None:
                self.scores[found.on] = {"records": found.records, **scores}
            else:
                place = {"on": found.on, "column": found.slice.column, "value": found.slice.value}
                self.slices.append(SliceScore(**place, records=found.records, metric=found.metric, **scores))

    def _without_earlier_records(self, promoted: Run, theirs: Predictions, split: str) -> str | None:
        """Nothing then shows that the new labels mean what the old ones did, except that the old model still works."""
        by_time = bool(self.manifest.settings.split.time)
        message = (
            f"None of the {split} records {'is as old as' if by_time else 'was, with the same label, in'} version "
            f"{promoted.version}, so a batch of wrong labels could not be told from a better model."
        )
        self.warnings.append(Notice(code="no_earlier_records", message=message))
        was_useful = all(notice.code != NO_BETTER_THAN_GUESS for notice in promoted.warnings)
        if was_useful and not by_time and check_against_guess(theirs, self.dataset.folder, self.manifest, self.metric):
            return (
                f"{message} On the new ones, {promoted.run} does not beat a constant guess: check them. {self._by_hand}"
            )
        return None

    def _why_no_worse(self, split: str) -> str:
        found = self.scores[split]
        if not math.isfinite(found["promoted"]):
            return f"Its {self.metric} is {found['candidate']:.4g}, and the promoted model has none on these records."
        how = "no worse"
        if lead(self.metric, found["candidate"], found["promoted"]) < -1e-9:
            how = "no worse than chance explains" if self.settings.tolerance == "auto" else "within retrain.tolerance"
        reason = f"It is {how}: {self.metric} {found['candidate']:.4g} against {found['promoted']:.4g}."
        return reason if f"earlier {split}" in self.scores else f"{reason} There are no earlier records to check it on."
