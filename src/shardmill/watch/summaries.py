"""What is kept of a model's work, in `watch/DAY/` of its dataset. It has counts and scores, and no value of any item.

Each writer has files of its own, so servers and scheduled runs never race.
"""

import contextlib
import os
import re
from datetime import UTC, datetime, timedelta
from typing import Literal, Self

from shardmill.errors import DamageError
from shardmill.schema.stored import Stored
from shardmill.sources.parts import some_of
from shardmill.storage.manifest import Document
from shardmill.storage.runs import StoredScore
from shardmill.storage.store import DatasetStore
from shardmill.watch.drift import FAR, UNLIKE, LiveDrift

Writer = Literal["predict", "api", "evaluate", "arrivals"]

_CLEAR = 0.75 * FAR
"""A drift that hovers around the limit is not told again and again."""
_DAY = re.compile(r"\d{4}-\d\d-\d\d")


class AnsweredItems(Stored):
    """How many items a model answered. By its own probabilities, `right` of the answers are."""

    items: int = 0
    rejected: int = 0
    right: float | None = None
    drift: float | None = None
    alarm: str | None = None

    def with_drift(self, drift: LiveDrift) -> Self:
        """This summary, with what a comparison found."""
        alarm = f"{UNLIKE}, in: {some_of(drift.subjects, 10)}." if drift.subjects else None
        return self.model_copy(update={"drift": drift.score, "alarm": alarm})


class TrueScore(Stored):
    """A model's score on labelled records that it never trained on. Arrivals came up to a `version`."""

    metric: str
    score: StoredScore
    interval: tuple[float, float] | None
    records: int
    version: int | None = None


class Summary(Document):
    """A scheduled run's work or a server's day, or else a true score."""

    run: str
    writer: Writer
    at: str
    work: AnsweredItems | None = None
    true: TrueScore | None = None


class Alarm(Document):
    """A note that one kind of writer has found a drift, and on which day it last said so."""

    run: str
    day: str


def keep(dataset: DatasetStore, summary: Summary, name: str | None = None) -> None:
    """Write a summary. One with the `name` of an earlier one of that day replaces it."""
    dataset.folder.write(f"watch/{summary.at[:10]}/{name or os.urandom(8).hex()}.json", summary.to_bytes())


def summaries(dataset: DatasetStore, days: int) -> list[Summary]:
    """The summaries of the last so many days, the oldest first. A damaged one is no reason to lose the others."""
    first = f"{datetime.now(UTC) - timedelta(days):%Y-%m-%d}"
    recent = [day for day in dataset.folder.names("watch") if _DAY.fullmatch(day) and day > first]
    paths = [entry.path for day in recent for entry in dataset.folder.walk(f"watch/{day}")]

    def read(path: str) -> Summary | None:
        with contextlib.suppress(DamageError):
            return dataset.load(Summary, path) if path.endswith(".json") else None
        return None

    return sorted(filter(None, dataset.folder.fetch_each(read, paths)), key=lambda summary: summary.at)


def news_in(dataset: DatasetStore, summary: Summary) -> str | None:
    """What a summary has to tell: a drift once a day and for each model, and its end once."""
    if summary.work is None or summary.work.drift is None:
        return None
    path, alarm = f"watch/alarms/{summary.writer}.json", Alarm(run=summary.run, day=summary.at[:10])
    last = dataset.load(Alarm, path)
    if summary.work.alarm and last != alarm:
        dataset.folder.write(path, alarm.to_bytes())
        return summary.work.alarm
    if last and summary.work.drift < _CLEAR:
        dataset.folder.delete([path])
        return None if dataset.folder.names("watch/alarms") else "The input is like what the model learnt from again."
    return None
