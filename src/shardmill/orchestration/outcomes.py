"""How a flow ends: the run's name, its state, its message and its summary. The flow's caller gets `result`.

Prefect repeats the message in the run's last log line. Under `--direct` these functions only return the result.
"""

from collections.abc import Sequence
from typing import Any

from shardmill.evaluation.new_records import new_records_check
from shardmill.evaluation.retrain import is_waiting
from shardmill.evaluation.run_history import score_of, warnings_of
from shardmill.evaluation.runs import FinishedRun
from shardmill.ingest.attempts import NoVersion
from shardmill.ingest.publish.version import Version
from shardmill.orchestration.dashboard import VerdictWaitsError, completed, in_background, put_page, rename_run, waiting
from shardmill.orchestration.events import running_flow
from shardmill.orchestration.mode import uses_prefect
from shardmill.orchestration.models_page import models_link, show_models
from shardmill.orchestration.owed_events import send_owed_events
from shardmill.orchestration.report_links import report_links
from shardmill.reports.markdown import PageLink, render_location, render_markdown
from shardmill.reports.sections import Section, Text
from shardmill.storage.manifest import Manifest
from shardmill.storage.runs import Verdict
from shardmill.storage.store import DatasetStore

NOTHING_NEW, NOT_PROMOTED = "NothingNew", "NotPromoted"
MODEL_WAITS = "A model waits for you."
"""How a check's message begins while a verdict waits."""
_MODEL, _CHECK = "Model", "check"


def ingested(result: dict[str, Any], version: Version | NoVersion, remark: str = "", waits: bool = False) -> Any:
    """The end of a run that has trained nothing. `remark` says why, if it might have, as when a verdict `waits`."""
    if not uses_prefect():
        return result
    waits = waits or bool(remark and _earlier_model_waits(version))
    if isinstance(version, NoVersion) or not version.changed:
        return _nothing_new(result, version, remark, waits)
    rename_run(f"{running_flow()} {version.reference}" + (": not trained" if remark else ""))
    sentences = [
        MODEL_WAITS * waits,
        f"Published {version.reference}, with {version.manifest.count():,} records.",
        remark,
        _waiting(version),
    ]
    warnings = [notice.message for notice in version.manifest.warnings]
    places = _dataset_report(version.dataset, version.manifest)
    show_models(version.dataset, unless_current=True)
    _show_summary(version.dataset, f"Published {version.reference}", sentences, warnings, places)
    return completed(result, _message(sentences, warnings, places), NOTHING_NEW if remark else "Completed")


def trained(result: dict[str, Any], finished: FinishedRun, verdict: Verdict | None = None, remark: str = "") -> Any:
    """The end of a run that has a model, whether or not it was judged."""
    if not uses_prefect() or not finished.leads:
        return result
    dataset, run = finished.dataset, finished.run
    if verdict:
        rename_run(f"{running_flow()} {finished.manifest.reference}: {verdict.outcome}")
    decision = f"{verdict.outcome.capitalize()}. {verdict.reason}" if verdict else ""
    score, in_use, check = score_of(run), dataset.promoted(), new_records_check(dataset, run.run)
    sentences = [
        f"{run.run} has {score}." if score else f"{run.run} has no score, for lack of held-out records.",
        decision,
        str(check or ""),
        "It is the model in use." if in_use == run.run else f"The model in use is {in_use or 'none'}.",
        "" if verdict or in_use == run.run else f"`shardmill promote {run.run}` replaces that.",
        remark,
    ]
    folder = dataset.run_folder(run.run)
    places = {"Report": folder.url("report.html"), _MODEL: folder.url("model.keras")}
    places |= {"Check of the new records": dataset.folder.url(check.report)} if check else {}
    warnings = warnings_of(finished.manifest, run, verdict, check, but_in=decision)
    card = ("In use" if in_use == run.run else "Not in use") + (f": {score.metric} {score.value:.4g}" if score else "")
    _show_summary(dataset, card, sentences, warnings, places | _dataset_report(dataset, finished.manifest))
    if verdict and verdict.waits:
        return waiting(dataset.name, VerdictWaitsError(_message(sentences, warnings, places), result))
    state = NOT_PROMOTED if verdict and not verdict.promoted else "Completed"
    return completed(result, _message(sentences, warnings, places), state)


def _nothing_new(result: dict[str, Any], version: Version | NoVersion, remark: str, waits: bool) -> Any:
    dataset, in_use = version.dataset, version.dataset.promoted()
    name = f"{running_flow()} {dataset.name}: nothing new"
    rename_run(name + (f", {version.waiting:,} waiting" if version.waiting else "") + ", a model waits for you" * waits)
    in_background("the removal of earlier checks", lambda: _delete_earlier_checks(dataset.name, name))
    send_owed_events(dataset)  # A source that is still arriving never reaches `publish`.
    show_models(dataset, unless_current=True)
    state = "The source is still arriving." if isinstance(version, NoVersion) else f"{version.reference} is up to date."
    sentences = [MODEL_WAITS * waits, remark or state, _waiting(version)]
    sentences += [f"The model in use is {in_use}."] if in_use else []
    if in_use:
        _show_check(dataset.name, f"In use: {in_use}", sentences)
    return completed(result, _message(sentences, [], {}), NOTHING_NEW)


def _earlier_model_waits(version: Version | NoVersion) -> bool:
    """A source that is still arriving, or has too little that is new, settles no verdict."""
    last = next(reversed(version.dataset.runs()), None)
    if last is None or not (isinstance(version, NoVersion) or last.version < version.manifest.version):
        return False
    return is_waiting(version.dataset, last)


def _waiting(version: Version | NoVersion) -> str:
    files = (
        "1 file is too new, and waits" if version.waiting == 1 else f"{version.waiting:,} files are too new, and wait"
    )
    return f"{files} for the next run." if version.waiting else ""


def _dataset_report(dataset: DatasetStore, manifest: Manifest) -> dict[str, str]:
    return {"Dataset report": dataset.folder.url(manifest.report)} if manifest.report else {}


def _message(sentences: Sequence[str], warnings: Sequence[str], places: dict[str, str]) -> str:
    labelled = [*(("Warning", warning) for warning in warnings), *places.items()]
    return " ".join([*filter(None, sentences), *(f"{title}: {text}" for title, text in labelled)])


def _show_summary(
    dataset: DatasetStore, card: str, sentences: Sequence[str], warnings: Sequence[str], places: dict[str, str]
) -> None:
    """The page `NAME-summary`. Its `card` among the artifacts has room for a few words."""

    def put() -> None:
        link_to = report_links()
        blocks = [*map(Text, filter(None, sentences)), *(Text(warning, warning=True) for warning in warnings)]
        parts = [render_markdown([Section(f"Summary of this run of {dataset.name}", blocks)])]
        for title, location in places.items():
            parts.append(render_location(PageLink(title, None if title == _MODEL else link_to(location)), location))
        if _MODEL in places or dataset.promoted():
            parts.append(_all_models(dataset.name))
        put_page(dataset.name, "summary", card, "\n\n".join(parts))

    in_background("the page summary", put)


def _show_check(dataset: str, card: str, sentences: Sequence[str]) -> None:
    """The page `NAME-check`. After a quiet week a check is the only run listed, and so the only way to the models."""
    page = render_markdown([Section(f"Nothing new for {dataset}", [*map(Text, filter(None, sentences))])])
    in_background(f"the page {_CHECK}", lambda: put_page(dataset, _CHECK, card, f"{page}\n\n{_all_models(dataset)}"))


def _all_models(dataset: str) -> str:
    return PageLink(f"All models of {dataset}", models_link(dataset)).markdown


def _delete_earlier_checks(dataset: str, name: str) -> None:
    from shardmill.orchestration.repeats import delete_earlier_checks

    delete_earlier_checks(dataset, name, NOTHING_NEW, _CHECK)
