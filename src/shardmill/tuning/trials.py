"""A trial as the store keeps it, and how trials are ranked and shown."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from shardmill.config.tuned import as_typed
from shardmill.reports.sections import Section, Table, Text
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
        """The ranking's part of what `tune --json` prints."""
        trials = [
            {"number": trial.number, "settings": trial.settings, "score": self.score(trial), "error": trial.error}
            for trial in self.trials
        ]
        records = self.trials[0].scores[self.on].records
        return {"metric": self.metric, "chosen_on": self.on, "records": records, "trials": trials}


def ranked(trials: Sequence[Trial], metric: str) -> TrialRanking:
    """The trials, best first. The lower loss settles a tie, which is common on few records, and then the earlier."""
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


def trials_table(result: dict[str, Any]) -> Table:
    """The trials as a table, from what `tune --json` prints. A setting that a trial leaves unset has its default."""
    trials = result["trials"]
    keys = list(dict.fromkeys(key for trial in trials for key in trial["settings"]))
    rows = [
        (
            trial["number"],
            "failed" if trial["error"] else trial["score"],
            *(as_typed(trial["settings"].get(key, "default")) for key in keys),
        )
        for trial in trials
    ]
    return Table(["trial", result["metric"], *keys], rows)


def remarks(result: dict[str, Any]) -> list[str]:
    """What the trials were scored on, and why those that failed did."""
    on = "the validation split" if result["chosen_on"] == "validation" else "the train split, by cross-validation"
    failures = [f"Trial {trial['number']} failed. {trial['error']}" for trial in result["trials"] if trial["error"]]
    scores = [trial["score"] for trial in result["trials"]]
    tie = " The loss settles a tie." * (scores.count(scores[0]) > 1)
    return [f"Scored on {result['records']:,} records of {on}.{tie} The search began with trial 1.", *failures]


def trials_section(result: dict[str, Any]) -> Section:
    """The page `NAME-trials`."""
    return Section("Trials, the best first", [trials_table(result), *map(Text, remarks(result))])
