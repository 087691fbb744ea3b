"""What a retrain, or a search with its winner, has left to do: nothing, a verdict, or a training and a verdict."""

from dataclasses import dataclass

from shardmill.config.load import changed
from shardmill.config.resolve import dataset_name, open_store
from shardmill.config.tuned import InheritedSettings, given
from shardmill.evaluation.promotion import interrupted_verdict
from shardmill.evaluation.runs import FinishedRun
from shardmill.evaluation.verdict import judging_settings
from shardmill.schema.settings import Config
from shardmill.storage.manifest import Manifest
from shardmill.storage.runs import RUN_ID, Run
from shardmill.storage.store import DatasetStore
from shardmill.training.plan.choices import chosen_metric
from shardmill.training.runs import run_name, trial_job
from shardmill.versions.diff import compare_versions
from shardmill.versions.slices import sliced_features

VERDICT_FIELDS = {"against", "metric", "scores", "slices", "warnings"}
"""What a flow's result has of its verdict."""


@dataclass(frozen=True)
class WorkLeft:
    """What a retrain has to do.

    With a reason for being `idle`, there is none. An `unjudged` run needs only its verdict. Else all is to do.
    """

    idle: str | None = None
    unjudged: FinishedRun | None = None
    waits: bool = False


def work_left(asked: Config, inherited: InheritedSettings | None = None, accept: bool = False) -> WorkLeft:
    """See how far an earlier retrain came with the version that `asked` names. To `accept` reopens a refusal."""
    config = inherited.within(asked) if inherited else asked
    dataset, manifest = open_store(config).version(dataset_name(config))
    chosen_metric(manifest, config.retrain)  # A wrong metric or slice is refused even where there is nothing to do.
    sliced_features(manifest, config.retrain.slices)
    if run := _promoted_as_asked(dataset, manifest, asked) or _trained_with(dataset, manifest, config):
        if _is_judged(dataset, run, config, accept):
            if is_waiting(dataset, run) and (verdict := dataset.verdict(run.run)):
                return WorkLeft(idle=f"{run.run} was judged before. {verdict.reason}", waits=True)
            was_replaced = _was_promoted(dataset, run) and dataset.promoted() != run.run
            way_back = f" To use its model again, run `shardmill promote {run.run}`." if was_replaced else ""
            return WorkLeft(idle=f"{manifest.reference} is already trained and judged.{way_back}")
        return WorkLeft(unjudged=FinishedRun(dataset, manifest, run, config))
    if (new := _too_few_new_records(dataset, manifest, config)) is not None:
        return WorkLeft(idle=f"{manifest.reference} has {new:,} new records, fewer than retrain.min_new_records.")
    return WorkLeft()


def trained_afresh(config: Config, model: str) -> FinishedRun | None:
    """A finished run of this model, with these settings and no warm start. The model in use goes first."""
    job = trial_job(config)
    dataset, manifest = job.dataset, job.manifest
    name, in_use = run_name(dataset, manifest, config, warm_start=False), dataset.promoted()
    named = sorted((run for run in dataset.run_ids() if run.startswith(name)), key=lambda run: run != in_use)
    for run in filter(None, map(dataset.run, named)):
        # The metrics pick its epoch and its threshold.
        if (run.model, run.metric, run.best_by) == (model, job.metric.name, job.best_by):
            return FinishedRun(dataset, manifest, run, config)
    return None


def why_not_to_judge(finished: FinishedRun, accept: bool) -> str | None:
    """Why a run gets no new verdict, if it gets none. To `accept` reopens a refusal."""
    dataset, run, in_use = finished.dataset, finished.run, finished.dataset.run_in_use()
    if _is_judged(dataset, run, finished.config, accept):
        if in_use and in_use.run == run.run:
            return "The model in use already has these settings."
        if _was_promoted(dataset, run) or not (verdict := dataset.verdict(run.run)):
            return f"{run.run} has been in use, and was replaced."
        return f"{run.run} was judged before. {verdict.reason}"
    if in_use and in_use.version > run.version:
        return f"The model in use has learnt from a later version, {dataset.name}@{in_use.version}."
    return None


def is_waiting(dataset: DatasetStore, run: Run) -> bool:
    """Whether a run's verdict still waits for a person."""
    verdict = dataset.verdict(run.run)
    return bool(verdict and verdict.waits and not _was_promoted(dataset, run))


def with_leaks_accepted(config: Config, inherited: InheritedSettings) -> Config:
    """The settings, with the columns that the last run left out until a person accepts them.

    A verdict that waits goes first: an acceptance is for one thing.
    """
    dataset = open_store(config).dataset(dataset_name(config).partition("@")[0])
    runs = dataset.runs()
    verdict = dataset.verdict(runs[-1].run) if runs else None
    if not runs or not runs[-1].new_leaks or (verdict and verdict.waits):
        return config
    return changed(config, {"train.include": [*inherited.within(config).train.include, *runs[-1].new_leaks]})


def _trained_with(dataset: DatasetStore, manifest: Manifest, config: Config) -> Run | None:
    name = run_name(dataset, manifest, config, config.retrain.warm_start)
    return next(filter(None, (dataset.run(found) for found in dataset.run_ids() if found.startswith(name))), None)


def _promoted_as_asked(dataset: DatasetStore, manifest: Manifest, asked: Config) -> Run | None:
    """The version's last promoted run, if nothing is `asked` that it lacks.

    What a retrain inherits may differ from that run's settings, after a rollback or on another back end. That is no
    reason to train again. Nor is a warm start that was chosen for `run` or `train`, which always start afresh.
    """
    promoted = (RUN_ID.fullmatch(promotion.run) for promotion in reversed(dataset.promotions(last=20)))
    last = next((found[0] for found in promoted if found and int(found["version"]) == manifest.version), None)
    run = dataset.run(last) if last else None
    if run is None:
        return None
    explicit = given(asked)
    config = changed(asked, dataset.chosen_for(run) | explicit)
    starts = dict.fromkeys([config.retrain.warm_start, explicit.get("retrain.warm_start", False)])
    return run if any(run.run.startswith(run_name(dataset, manifest, config, warm)) for warm in starts) else None


def _is_judged(dataset: DatasetStore, run: Run, config: Config, accept: bool) -> bool:
    """A run that has ever been promoted counts, so a rollback is not undone."""
    if interrupted_verdict(dataset, run):
        return False
    verdict = dataset.verdict(run.run)
    stands = verdict and verdict.settings == judging_settings(config.retrain) and (verdict.accepted or not accept)
    return bool(stands or (verdict and verdict.promoted)) or _was_promoted(dataset, run)


def _was_promoted(dataset: DatasetStore, run: Run) -> bool:
    return any(promotion.run == run.run for promotion in dataset.promotions(last=20))


def _too_few_new_records(dataset: DatasetStore, manifest: Manifest, config: Config) -> int | None:
    """The count of new or changed records since the last version that was trained on, if too few to train for."""
    trained = max((run.version for run in dataset.runs()), default=0) if config.retrain.min_new_records else 0
    if not 0 < trained < manifest.version:
        return None
    both = compare_versions((dataset, dataset.manifest_or_remainder(trained)), (dataset, manifest))
    new = int(((both.matched < 0) | both.relabelled | both.changed).sum())
    return new if new < config.retrain.min_new_records else None
