"""ingest → train, unless that is done → judge, unless that is done → promote if no worse"""

from typing import Any

from shardmill.config.resolve import dataset_name, open_store
from shardmill.evaluation.verdict import chosen_metric, judge, judging_settings
from shardmill.evaluation.verdict_report import verdict_section
from shardmill.execution.progress import log
from shardmill.execution.runner import Runner
from shardmill.ingest.steps import ingest
from shardmill.schema.settings import Config
from shardmill.storage.leases import leased
from shardmill.storage.manifest import Manifest
from shardmill.storage.runs import Run, Verdict
from shardmill.storage.store import DatasetStore
from shardmill.targets.scores import Predictions
from shardmill.training import jobs
from shardmill.training.runs import check_training, on_version, promote, run_name, train_version
from shardmill.versions.describe import describe_run
from shardmill.versions.diff import compare_versions


def retrain(config: Config, runner: Runner) -> dict[str, Any]:
    ingested = ingest(config, runner, before_converting=lambda: check_training(config, runner))

    def idle(reason: str) -> dict[str, Any]:
        log.info("%s", reason)
        return {"ingest": ingested, "train": None, "promoted": False, "verdict": None, "reason": reason}

    if ingested["version"] is None:
        return idle("The source is still arriving.")
    config = on_version(config, ingested)
    dataset, manifest = open_store(config).version(dataset_name(config))
    chosen_metric(manifest, config.retrain)
    name = run_name(manifest, config, config.retrain.warm_start)
    run = next(filter(None, (dataset.run(found) for found in dataset.run_ids() if found.startswith(name))), None)
    if run and _is_judged(dataset, run, config):
        return idle(f"{manifest.reference} is already trained and judged.")
    if run is None:
        if (new := _too_few_new_records(dataset, manifest, config)) is not None:
            return idle(f"{manifest.reference} has {new:,} new records, fewer than retrain.min_new_records.")
        runner.workers.release()
        run = train_version(dataset, manifest, config, runner, config.retrain.warm_start)
    verdict = _decide(dataset, manifest, run, config, runner)
    runner.show("verdict", lambda: [verdict_section(verdict)])
    return {
        "ingest": ingested,
        "train": describe_run(dataset, run) | {"promoted": verdict.promoted},
        "promoted": verdict.promoted,
        "verdict": verdict.model_dump(include={"against", "metric", "scores"}),
        "reason": verdict.reason,
    }


def _is_judged(dataset: DatasetStore, run: Run, config: Config) -> bool:
    """A run that has ever been promoted counts, so a rollback is not undone."""
    verdict = dataset.load(Verdict, f"runs/{run.run}/verdict.json")
    if verdict and (verdict.promoted or verdict.settings == judging_settings(config.retrain)):
        return True
    return any(promotion.run == run.run for promotion in dataset.promotions(last=20))


def _too_few_new_records(dataset: DatasetStore, manifest: Manifest, config: Config) -> int | None:
    """Counted since the last version that was trained on, so small additions add up."""
    trained = max((run.version for run in dataset.runs()), default=0) if config.retrain.min_new_records else 0
    if not 0 < trained < manifest.version:
        return None
    both = compare_versions((dataset, dataset.manifest(trained)), (dataset, manifest))
    new = int(((both.matched < 0) | both.relabelled | both.changed).sum())
    return new if new < config.retrain.min_new_records else None


def _decide(dataset: DatasetStore, manifest: Manifest, run: Run, config: Config, runner: Runner) -> Verdict:
    def answer(model: str, split: str) -> Predictions:
        name = "Score the candidate" if model == run.run else "Score the promoted model"
        return runner.with_tensorflow(name, jobs.answer, dataset, model, manifest, split, config)

    with leased(dataset, "read", manifest.version, run.run):
        while True:  # Until no other promotion gets in between.
            current = dataset.promoted()
            verdict = judge(dataset, manifest, run, dataset.run(current) if current else None, config.retrain, answer)
            if not verdict.promoted or promote(dataset, run.run, current, verdict.reason, runner):
                break
        dataset.folder.write(f"runs/{run.run}/verdict.json", verdict.to_bytes())
    log.info("%s is %s. %s", run.run, "promoted" if verdict.promoted else "not promoted", verdict.reason)
    return verdict
