"""Put a run's model into use, and show the verdict in its report."""

import contextlib
from collections.abc import Sequence

from shardmill.errors import ConfigError, MissingError
from shardmill.evaluation import jobs
from shardmill.evaluation.contest import Predict
from shardmill.evaluation.runs import FinishedRun
from shardmill.evaluation.verdict import judge
from shardmill.execution.pools import in_training_process
from shardmill.execution.progress import log
from shardmill.reports.html import led_by
from shardmill.reports.sections import Block, Section, Table, Text
from shardmill.storage.leases import leased
from shardmill.storage.runs import Run, Verdict
from shardmill.storage.store import DatasetStore
from shardmill.targets.predictions import Predictions

FIRST_RUN = "the dataset's first finished run"
_PENDING = "pending-verdict.json"
"""A winning verdict, from just before its promotion until it is stored. Nothing could tell it again after a kill."""


def promote_if_first(finished: FinishedRun) -> bool:
    """Promote a run without a verdict, if its dataset has no model in use."""
    return finished.leads and finished.dataset.promote(finished.run.run, None, FIRST_RUN)


def interrupted_verdict(dataset: DatasetStore, run: Run) -> Verdict | None:
    """The verdict that put a run into use, if its process died before it had stored it."""
    pending = dataset.load(Verdict, f"runs/{run.run}/{_PENDING}")
    if pending is None:
        return None
    took_effect = any((last.run, last.reason) == (run.run, pending.reason) for last in dataset.promotions(last=1))
    return pending if took_effect else None


def promote_if_no_worse(finished: FinishedRun, suspicions: Sequence[str] = (), accept: bool = False) -> Verdict:
    """Judge a run against the model in use, promote it if it wins, and store the verdict, also in its report."""
    if not finished.leads:
        raise ConfigError(
            f"Only the host that has written {finished.run.run} may judge it. Ask `finished.leads` first."
        )
    dataset, manifest, run, config = finished.dataset, finished.manifest, finished.run, finished.config

    def predict(model: str, split: str) -> Predictions:
        return in_training_process(
            jobs.predict_split, dataset, model, manifest, split, config, backend=config.train.backend
        )

    with leased(dataset, "read", manifest.version, run.run):
        verdict = interrupted_verdict(dataset, run) or _judge_and_promote(finished, predict, suspicions, accept)
        folder = dataset.run_folder(run.run)
        with contextlib.suppress(MissingError):  # A report that a user has deleted is no reason to lose the verdict.
            folder.write("report.html", led_by(folder.read("report.html"), verdict_section(verdict, run)))
        folder.write("verdict.json", verdict.to_bytes())
        folder.delete([_PENDING])
    log.info("%s is %s. %s", run.run, "promoted" if verdict.promoted else "not promoted", verdict.reason)
    return verdict


def _judge_and_promote(finished: FinishedRun, predict: Predict, suspicions: Sequence[str], accept: bool) -> Verdict:
    dataset, run = finished.dataset, finished.run.run
    while True:  # Until no other promotion gets in between.
        current = dataset.promoted()
        verdict = judge(finished, dataset.run(current) if current else None, predict, suspicions, accept)
        if not verdict.promoted or current == run:
            return verdict
        dataset.run_folder(run).write(_PENDING, verdict.to_bytes())
        if dataset.promote(run, current, verdict.reason):
            return verdict


def verdict_section(verdict: Verdict, run: Run) -> Section:
    """The decision, its warnings beyond the run's own, and the scores behind it."""
    blocks: list[Block] = [Text(f"The candidate is {verdict.run}. {verdict.reason}")]
    blocks += [Text(notice.message, warning=True) for notice in verdict.warnings if notice not in run.warnings]
    if verdict.scores:
        header = ["scored on", "records", f"candidate's {verdict.metric}", f"other model's {verdict.metric}"]
        rows = [
            (on, int(found["records"] or 0), found["candidate"], found.get("promoted"), found.get("tolerance"))
            for on, found in verdict.scores.items()
        ]
        blocks.append(Table([*header, "tolerance"], rows))
    if verdict.slices:
        header = ["slice", "of", "records", "metric", "candidate", "promoted model", "tolerance"]
        by_slice = [
            (f"{one.column}: {one.value}", one.on, one.records, one.metric, one.candidate, one.promoted, one.tolerance)
            for one in verdict.slices
        ]
        blocks.append(Table(header, by_slice))
    incumbent = "The model in use before" if verdict.promoted else "The model that stayed in use"
    blocks.append(Text(f"{incumbent}: {verdict.against or 'none'}."))
    return Section(f"Verdict: {verdict.outcome}", blocks)
