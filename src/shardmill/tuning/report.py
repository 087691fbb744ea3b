"""A search's trials as a table, for the terminal and the dashboard."""

from typing import Any

from shardmill.config.tuned import as_typed
from shardmill.reports.sections import Section, Table, Text


def trials_table(result: dict[str, Any]) -> Table:
    """From what `tune --json` prints. A setting that a trial leaves unset has its default."""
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
