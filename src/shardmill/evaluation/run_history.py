"""A dataset's runs side by side: the model in use and why, their scores, their verdicts and how they differ."""

import contextlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from shardmill.errors import MissingError
from shardmill.evaluation.new_records import NewRecordsCheck, new_records_check
from shardmill.reports.markdown import PageLink
from shardmill.reports.plots import canvas_of, png
from shardmill.reports.sections import Block, Code, Figure, Section, Table, Text, cell_text, span_text
from shardmill.storage.manifest import Manifest
from shardmill.storage.runs import TOO_FEW, Promotion, Run, Verdict
from shardmill.storage.store import DatasetStore

_MOST_RUNS = 50
_SPREAD = 0.5
"""The width, in versions, over which the runs of one version are plotted."""
_COLOURS = {"in use": "C2", "replaced": "C0", "not promoted": "C3", "waits for you": "C1", "not judged": "C7"}


@dataclass(frozen=True)
class Score:
    """The figure that a run goes by."""

    split: str
    metric: str
    value: float
    interval: tuple[float, float] | None
    too_few: bool = False

    @property
    def span(self) -> str:
        """The 95% interval, if there is one."""
        return TOO_FEW if self.too_few else span_text(self.interval)

    def __str__(self) -> str:
        interval = f" (95% interval: {self.span})" if self.interval else ""
        interval = f", on records that are {TOO_FEW}" if self.too_few else interval
        return f"a {self.split} {self.metric} of {cell_text(self.value)}{interval}"


def score_of(run: Run, metric: str | None = None) -> Score | None:
    """A run's score on the test split, else on validation. It is by the run's own metric, unless another is given."""
    split = next((split for split in ("test", "validation") if run.metrics.get(split)), None)
    if split is None:
        return None
    metric = metric or run.metric
    value = run.metrics[split].get(metric)
    too_few = split in run.too_few
    return None if value is None else Score(split, metric, value, run.intervals.get(split, {}).get(metric), too_few)


def warnings_of(*warned: Manifest | Run | Verdict | NewRecordsCheck | None, but_in: str) -> list[str]:
    """The messages of all that warns about a run, each once, less those that the text `but_in` already quotes."""
    messages = dict.fromkeys(notice.message for one in warned if one for notice in one.warnings)
    return [message for message in messages if message not in but_in]


@dataclass(frozen=True)
class _RunInHistory:
    """A run with what became of it. `status` is a key of `_COLOURS`."""

    run: Run
    score: Score | None
    status: str
    reason: str
    settings: dict[str, Any]
    link: PageLink
    check: NewRecordsCheck | None
    warnings: list[str]


def history_sections(dataset: DatasetStore, link_to: Callable[[str], str | None]) -> list[Section]:
    """Empty for a dataset without a finished run. `link_to` gives the URL of a report, from its location."""
    runs, promotions = dataset.runs(), dataset.promotions(last=10 * _MOST_RUNS)
    if not runs:
        return []
    in_use = next((run for run in runs if promotions and run.run == promotions[-1].run), None)
    leading = score_of(in_use or runs[-1])
    metric = leading.metric if leading else None

    def entry(run: Run) -> _RunInHistory:
        verdict, check = dataset.verdict(run.run), new_records_check(dataset, run.run)
        status, reason = _fate(run, verdict, promotions)
        warnings = warnings_of(manifests.get(run.version), run, verdict, check, but_in=reason)
        link = PageLink(run.run, link_to(dataset.run_folder(run.run).url("report.html")))
        settings = {}
        with contextlib.suppress(MissingError):  # A file that a user has deleted is no reason to lose the page.
            settings = settings_of(dataset, run)
        return _RunInHistory(run, score_of(run, metric), status, reason, settings, link, check, warnings)

    shown = [run for at, run in enumerate(reversed(runs)) if at < _MOST_RUNS or run is in_use]
    versions = sorted({run.version for run in shown} & {*dataset.versions()})
    manifests = dict(zip(versions, dataset.folder.fetch_each(dataset.manifest, versions), strict=True))
    entries = list(dataset.folder.fetch_each(entry, shown))
    title = "All runs" if len(shown) == len(runs) else f"The latest {_MOST_RUNS} of {len(runs):,} runs"
    sections = [
        _in_use(dataset, next((one for one in entries if one.run is in_use), None), promotions),
        Section(f"{title}, the newest first", _scores(entries, leading)),
        Section("Why", [Table(["run", "verdict"], [(one.run.run, one.reason) for one in entries])]),
        Section("Checks and warnings", _checks(dataset, entries, link_to)),
        Section("Settings that differ", _differences(entries)),
    ]
    return [section for section in sections if section.blocks]


def _fate(run: Run, verdict: Verdict | None, promotions: Sequence[Promotion]) -> tuple[str, str]:
    own = [promotion for promotion in promotions if promotion.run == run.run]
    if own:
        reason = own[-1].reason
        if verdict and verdict.reason != reason:
            reason = f"{reason.rstrip('.')}. The verdict was: {verdict.outcome}. {verdict.reason}"
        return "in use" if own[-1] is promotions[-1] else "replaced", reason
    if verdict:
        return "replaced" if verdict.promoted else verdict.outcome, verdict.reason
    return "not judged", "Only retrain compares a model with the one in use."


def _in_use(dataset: DatasetStore, entry: _RunInHistory | None, promotions: Sequence[Promotion]) -> Section:
    if entry is None:
        why = f"{promotions[-1].run} was promoted, and is missing." if promotions else "None has been promoted."
        return Section(f"{dataset.name} has no model in use", [Text(why)])
    run, promotion = entry.run, promotions[-1]
    rows = [
        ("model", f"{run.model}, trained on {dataset.name}@{run.version}"),
        ("score", str(entry.score or "none").removeprefix("a ")),
        ("in use since", f"{promotion.at[:16].replace('T', ' ')} UTC"),
        ("why", entry.reason),
        ("it replaced", promotion.replaced or "none"),
        (
            "report",
            PageLink("Open the full report", entry.link.url) if entry.link.url else "report.html, in its folder",
        ),
    ]
    warnings = [Text(warning, warning=True) for warning in entry.warnings]
    return Section(f"In use: {run.run}", [Table(["", ""], rows), Code(dataset.run_folder(run.run).url()), *warnings])


def _checks(
    dataset: DatasetStore, entries: Sequence[_RunInHistory], link_to: Callable[[str], str | None]
) -> list[Block]:
    rows: list[tuple[str, object]] = []
    for one in entries:
        if one.check:
            is_kept = dataset.folder.stat(one.check.report)  # `gc` frees the page with its version.
            url = link_to(dataset.folder.url(one.check.report)) if is_kept else None
            rows.append((one.run.run, PageLink(str(one.check), url)))
        rows += [(one.run.run, f"Warning: {warning}") for warning in one.warnings]
    return [Table(["run", "finding"], rows)] if rows else []


def _scores(entries: Sequence[_RunInHistory], leading: Score | None) -> list[Block]:
    def comparable(score: Score | None) -> Score | None:
        return score if score and leading and score.split == leading.split else None

    title = f"{leading.split} {leading.metric}" if leading else "score"
    scored = [(one, score) for one in entries if (score := comparable(one.score))]
    beside = [leading.metric] if leading and leading.split != "validation" else []
    rows = []
    for one in entries:
        score, validation = comparable(one.score), map(one.run.metrics.get("validation", {}).get, beside)
        rows.append((one.link, one.run.version, *validation, score and score.value, score and score.span, one.status))
    table = Table(["run", "version", *(f"validation {name}" for name in beside), title, "95% interval", "status"], rows)
    caution = Text("Each score is on its own version's records. A verdict compares two models on the same records.")
    return [table, _plot(scored, title), caution] if scored else [table]


def _plot(scored: Sequence[tuple[_RunInHistory, Score]], title: str) -> Figure:
    canvas = canvas_of(7, 3)
    axes = canvas.subplots()
    places = _side_by_side([one.run.version for one, _ in scored])
    for status, colour in _COLOURS.items():
        points = [(place, score) for place, (one, score) in zip(places, scored, strict=True) if one.status == status]
        if points:
            across, values = [place for place, _ in points], [score.value for _, score in points]
            marker, layer = ("*", 3) if status == "in use" else ("o", 2)
            axes.scatter(across, values, color=colour, label=status, marker=marker, s=90, zorder=layer)
        for place, score in points:
            axes.vlines(place, *(score.interval or (score.value, score.value)), color=colour, alpha=0.4)
    axes.set(xlabel="dataset version", ylabel=title)
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes.grid(alpha=0.3)
    canvas.legend(loc="outside upper center", ncols=len(_COLOURS), frameon=False)
    return png(canvas, "The score over versions")


def _side_by_side(versions: Sequence[int]) -> list[float]:
    """Where to plot runs that are given newest first. Those of one version would hide each other's marks."""
    return [
        version + _SPREAD * (0.5 - (versions[:at].count(version) + 0.5) / versions.count(version))
        for at, version in enumerate(versions)
    ]


def settings_of(dataset: DatasetStore, run: Run) -> dict[str, Any]:
    """A run's settings by dotted key, with the defaults as the run settled them."""
    sections = json.loads(dataset.run_folder(run.run).read("config.json"))
    return {
        f"{section}.{key}": value
        for section, values in sections.items()
        if section not in ("name", "store")
        for key, value in values.items()
    }


def _differences(entries: Sequence[_RunInHistory]) -> list[Block]:
    keys = []
    for key in dict.fromkeys(key for one in entries for key in one.settings):
        values = [one.settings[key] for one in entries if key in one.settings]
        if any(value != values[0] for value in values):
            keys.append(key)
    rows = [(one.run.run, *(_as_typed(one.settings.get(key, "")) for key in keys)) for one in entries]
    return [Table(["run", *keys], rows)] if keys else []


def _as_typed(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
