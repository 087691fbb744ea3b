"""The part of the models page that shows the model in use at work."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from shardmill.reports.plots import panel, png
from shardmill.reports.sections import Block, Figure, Section, Table, Text, span_text
from shardmill.storage.store import DatasetStore
from shardmill.watch.drift import FAR
from shardmill.watch.summaries import AnsweredItems, Summary, TrueScore, summaries

_DAYS, _LISTED = 90, 10
_WHAT = {"evaluate": "evaluate", "arrivals": "what arrived up to version {}"}

Days = dict[datetime, list[AnsweredItems]]


def watch_section(dataset: DatasetStore) -> Section:
    """The section on a model at work. It has no blocks until something has been scored."""
    found = summaries(dataset, _DAYS)
    days: Days = {}
    for summary in found:
        if summary.work:
            days.setdefault(datetime.fromisoformat(f"{summary.at[:10]}T12:00Z"), []).append(summary.work)
    scored = [(summary, summary.true) for summary in found if summary.true]
    latest = {summary.writer: summary for summary in found if summary.work and summary.work.drift is not None}
    blocks: list[Block] = [
        Text(f"{one.at[:10]}, by {one.writer}: {one.work.alarm}", warning=True)
        for one in latest.values()
        if one.work and one.work.alarm
    ]
    if found:
        changes = [_time(one.at) for one in dataset.promotions(last=100)]
        plots = _Plots(_time(found[0].at), _time(found[-1].at), changes)
        blocks += filter(None, [plots.volume(days), plots.drift(days), plots.expected(days), plots.true(scored)])
        blocks.append(Text("Days are in UTC. A grey line is a promotion."))
    if scored:
        blocks.append(Table(["day", "run", "on", "records", "metric", "score", "95% interval"], _rows(scored)))
    return Section(f"The model in use, over the last {_DAYS} days", blocks)


def _time(at: str) -> datetime:
    return datetime.fromisoformat(at).astimezone(UTC)


def _rows(scored: Sequence[tuple[Summary, TrueScore]]) -> list[list[object]]:
    rows: list[list[object]] = []
    for one, true in reversed(scored[-_LISTED:]):
        what, span = _WHAT[one.writer].format(true.version), span_text(true.interval)
        rows.append([one.at[:10], one.run, what, true.records, true.metric, true.score, span])
    return rows


class _Plots:
    """The plots of a model's work. All have the same days, and mark the promotions."""

    def __init__(self, first: datetime, last: datetime, promotions: Sequence[datetime]) -> None:
        self._span = min(first - timedelta(1), last - timedelta(6)), last + timedelta(1)
        self._promotions = promotions

    def volume(self, days: Days) -> Figure | None:
        answered, rejected = (
            [sum(getattr(w, name) for w in days[day]) for day in days] for name in ("items", "rejected")
        )
        if not days:
            return None
        axes = self._axes("Items a day, with the rejects in red")
        axes.bar(list(days), answered)
        axes.bar(list(days), rejected, bottom=answered, color="C3")
        return self._done(axes)

    def drift(self, days: Days) -> Figure | None:
        scores = {day: [one.drift for one in works if one.drift is not None] for day, works in days.items()}
        if not (worst := {day: max(some) for day, some in scores.items() if some}):
            return None
        axes = self._axes("Drift: the day's largest")
        axes.plot(list(worst), list(worst.values()), "o-", markersize=4)
        axes.axhline(FAR, color="C3", linestyle="--", linewidth=1, label="alarm")
        axes.set_ylim(bottom=-0.05)
        axes.legend(frameon=False)
        return self._done(axes)

    def expected(self, days: Days) -> Figure | None:
        rated = {day: [one for one in works if one.right is not None and one.items] for day, works in days.items()}
        shares = {
            day: sum(one.right or 0 for one in works) / sum(one.items for one in works)
            for day, works in rated.items()
            if works
        }
        if not shares:
            return None
        axes = self._axes("Accuracy to expect, by its probabilities")
        axes.plot(list(shares), list(shares.values()), "o-", markersize=4)
        return self._done(axes)

    def true(self, scored: Sequence[tuple[Summary, TrueScore]]) -> Figure | None:
        if not scored:
            return None
        metric = scored[-1][1].metric
        axes = self._axes(f"True {metric} on new labels")
        for summary, true in scored:
            if true.metric == metric and true.score is not None:
                axes.plot([_time(summary.at)] * 2, true.interval or [true.score] * 2, color="C0", alpha=0.4)
                axes.plot([_time(summary.at)], [true.score], "o", color="C0", markersize=4)
        return self._done(axes)

    def _axes(self, title: str) -> Any:
        axes = panel(2.6)[1]
        axes.set_title(title, fontsize="medium")
        return axes

    def _done(self, axes: Any) -> Figure:
        from matplotlib import dates

        for at in self._promotions:
            axes.axvline(dates.date2num(at), color="grey", linewidth=1, zorder=0)
        axes.set_xlim(*dates.date2num(self._span))
        axes.xaxis.set_major_locator(dates.AutoDateLocator(minticks=3, maxticks=6))
        axes.xaxis.set_major_formatter(dates.DateFormatter("%b %d"))
        axes.grid(alpha=0.3)
        return png(axes.figure, axes.get_title())
