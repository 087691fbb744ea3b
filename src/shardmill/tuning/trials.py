"""A trial as the store keeps it, and how trials are ranked."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from shardmill.schema.stored import Stored
from shardmill.storage.manifest import Document
from shardmill.storage.runs import StoredScore
from shardmill.targets.predictions import lead

VALIDATION, CROSS_VALIDATION = "validation", "cross-validation"
_ENOUGH_VALIDATION = 1000


class TrialScore(Stored):
    """The search's metric on some records, and the loss, if the task has one."""

    records: int
    score: StoredScore
    loss: StoredScore = None


class Trial(Document):
    """Some settings, by dotted key, and once they are tried their `scores` or their `error`.

    `elapsed` is the search's time, in seconds, when the trial ended. `used` has the train settings with their defaults
    filled in, and `space` what suits the model, for both of which the search asks its first trial.
    """

    number: int
    settings: dict[str, Any]
    scores: dict[str, TrialScore] = Field(default_factory=dict)
    error: str | None = None
    elapsed: float = 0
    used: dict[str, Any] = Field(default_factory=dict)
    space: dict[str, Any] = Field(default_factory=dict)


@dataclass(frozen=True)
class TrialRanking:
    """Trials, the best first, and those with no score last. All are scored `on` the same records."""

    metric: str
    on: str
    trials: list[Trial]

    def score(self, trial: Trial) -> float | None:
        """What a trial is ranked by."""
        return trial.scores[self.on].score if self.on in trial.scores else None

    def describe(self) -> dict[str, Any]:
        """Its part of what `tune --json` prints."""
        trials = [
            {"number": trial.number, "settings": trial.settings, "score": self.score(trial), "error": trial.error}
            for trial in self.trials
        ]
        records = self.trials[0].scores[self.on].records
        return {"metric": self.metric, "chosen_on": self.on, "records": records, "trials": trials}


def ranked(trials: Sequence[Trial], metric: str) -> TrialRanking:
    """The lower loss settles a tie, which is common on few records. After that, the earlier trial wins."""
    on = _records_to_choose_on([trial for trial in trials if not trial.error])

    def place(trial: Trial) -> tuple[bool, float, float, int]:
        found = trial.scores.get(on)
        if found is None or found.score is None:
            return True, 0, 0, trial.number
        return False, -lead(metric, found.score, 0), found.loss or 0, trial.number

    return TrialRanking(metric, on, sorted(trials, key=place))


def _records_to_choose_on(trials: Sequence[Trial]) -> str:
    """Cross-validation, if every trial has it and the validation split is small."""

    def records(on: str) -> int:
        return min((trial.scores[on].records if on in trial.scores else 0 for trial in trials), default=0)

    is_small = records(VALIDATION) < min(_ENOUGH_VALIDATION, records(CROSS_VALIDATION))
    return CROSS_VALIDATION if is_small else VALIDATION
