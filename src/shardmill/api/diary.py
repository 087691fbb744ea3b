"""A server's count of what one model has seen: for each day's summary, and of the last 24 hours for drift."""

import os
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shardmill.api.batch import Answerer, Reply
from shardmill.storage.store import now
from shardmill.watch.drift import BinCounter, LiveDrift, drift_of, summed
from shardmill.watch.reference import FEWEST_ITEMS
from shardmill.watch.summaries import AnsweredItems, Summary

_HOURS = 24


@dataclass
class _Day:
    at: str = ""
    items: int = 0
    rejected: int = 0
    right: float | None = None


class Diary:
    """What one model has been asked. `name` is that of its file in each day's folder."""

    def __init__(self, answerer: Answerer) -> None:
        self.name, self._answerer, self._lock = os.urandom(8).hex(), answerer, threading.Lock()
        self._hours: dict[int, BinCounter] = defaultdict(lambda: BinCounter(answerer.usual))
        self._days: dict[str, _Day] = defaultdict(_Day)
        self._kept_until = ""

    def note(self, replies: Sequence[Reply]) -> None:
        """Count the items of some requests."""
        target, at = self._answerer.loaded.target, now()
        with self._lock:
            day, tally = self._days[at[:10]], self._hours[_this_hour()]
            day.at = at
            for reply in replies:
                day.items += reply.body.get("count", 0)
                day.rejected += len(reply.rejected)
                for scored in reply.scored:
                    tally.add(scored.measures, len(scored.items))
                    if (chances := target.chances_of_being_right(scored.outputs)) is not None:
                        day.right = (day.right or 0) + float(np.nansum(chances))

    def news(self) -> list[Summary]:
        """The summaries of the days that have changed since the last one that was `kept`."""
        with self._lock:
            days = [day for day in self._days.values() if day.at > self._kept_until]
            drift, run = self._drift() if days else LiveDrift(), self._answerer.loaded.run
            works = [
                AnsweredItems(items=day.items, rejected=day.rejected, right=day.right).with_drift(drift) for day in days
            ]
            return [Summary(run=run, writer="api", at=day.at, work=work) for day, work in zip(days, works, strict=True)]

    def kept(self, summary: Summary) -> None:
        """Note that a summary is in the store."""
        with self._lock:
            self._kept_until = summary.at
            for day in [day for day in self._days if day < summary.at[:10]]:
                del self._days[day]

    def _drift(self) -> LiveDrift:
        for hour in [hour for hour in self._hours if hour <= _this_hour() - _HOURS]:
            del self._hours[hour]
        tallies, reference = self._hours.values(), self._answerer.usual()
        if reference is None or sum(tally.items for tally in tallies) < FEWEST_ITEMS:
            return LiveDrift()
        return drift_of(summed(tally.counts() for tally in tallies), reference)


def _this_hour() -> int:
    return int(time.time() // 3600)
