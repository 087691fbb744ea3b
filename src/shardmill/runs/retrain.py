"""ingest → train, unless that is done → judge, unless that is done → promote if no worse"""

from typing import Any

from shardmill.config.model import Config
from shardmill.config.resolve import dataset_name, open_store
from shardmill.datasets.describe import describe_run
from shardmill.datasets.diff import compare_versions
from shardmill.ingest.steps import ingest
from shardmill.reports.verdict import verdict_section
from shardmill.running.progress import log
from shardmill.running.runner import Runner
from shardmill.runs import jobs
from shardmill.runs.judge import chosen_metric, judge, judging_settings
from shardmill.runs.scores import Answers
from shardmill.runs.train import check_training, on_version, promote, run_name, train_version
from shardmill.storage.leases import leased
from shardmill.storage.manifest import Manifest
from shardmill.storage.runs import Run, Verdict
from shardmill.storage.store import Shelf


def retrain(config: Config, runner: Runner) -> dict[str, Any]:
    ingested = ingest(config, runner, before_converting=lambda: check_training(config, runner))

    def idle(reason: str) -> dict[str, Any]:
        log.info("%s", reason)
        return {"ingest": ingested, "train": None, "promoted": False, "verdict": None, "reason": reason}

    if ingested["version"] is None:
        return idle("The source is still arriving.")
    config = on_version(config, ingested)
    shelf, manifest = open_store(config).version(dataset_name(config))
    chosen_metric(manifest, config.retrain)
    name = run_name(manifest, config, config.retrain.warm_start)
    run = next(filter(None, (shelf.run(found) for found in shelf.run_ids() if found.startswith(name))), None)
    if run and _is_judged(shelf, run, config):
        return idle(f"{manifest.reference} is already trained and judged.")
    if run is None:
        if (new := _too_few_new_records(shelf, manifest, config)) is not None:
            return idle(f"{manifest.reference} has {new:,} new records, fewer than retrain.min_new_records.")
        runner.workers.release()
        run = train_version(shelf, manifest, config, runner, config.retrain.warm_start)
    verdict = _decide(shelf, manifest, run, config, runner)
    runner.show("verdict", lambda: [verdict_section(verdict)])
    return {
        "ingest": ingested,
        "train": describe_run(shelf, run) | {"promoted": verdict.promoted},
        "promoted": verdict.promoted,
        "verdict": verdict.model_dump(include={"against", "metric", "scores"}),
        "reason": verdict.reason,
    }


def _is_judged(shelf: Shelf, run: Run, config: Config) -> bool:
    """A run that has ever been promoted counts, so a rollback is not undone."""
    verdict = shelf.load(Verdict, f"runs/{run.run}/verdict.json")
    if verdict and (verdict.promoted or verdict.settings == judging_settings(config.retrain)):
        return True
    return any(promotion.run == run.run for promotion in shelf.promotions(last=20))


def _too_few_new_records(shelf: Shelf, manifest: Manifest, config: Config) -> int | None:
    """Counted since the last version that was trained on, so small additions add up."""
    trained = max((run.version for run in shelf.runs()), default=0) if config.retrain.min_new_records else 0
    if not 0 < trained < manifest.version:
        return None
    both = compare_versions((shelf, shelf.manifest(trained)), (shelf, manifest))
    new = int(((both.matched < 0) | both.relabelled | both.changed).sum())
    return new if new < config.retrain.min_new_records else None


def _decide(shelf: Shelf, manifest: Manifest, run: Run, config: Config, runner: Runner) -> Verdict:
    def answer(model: str, split: str) -> Answers:
        name = "Score the candidate" if model == run.run else "Score the promoted model"
        return runner.with_tensorflow(name, jobs.answer, shelf, model, manifest, split, config)

    with leased(shelf, "read", manifest.version, run.run):
        while True:  # Until no other promotion gets in between.
            current = shelf.promoted()
            verdict = judge(shelf, manifest, run, shelf.run(current) if current else None, config.retrain, answer)
            if not verdict.promoted or promote(shelf, run.run, current, verdict.reason, runner):
                break
        shelf.folder.write(f"runs/{run.run}/verdict.json", verdict.to_bytes())
    log.info("%s is %s. %s", run.run, "promoted" if verdict.promoted else "not promoted", verdict.reason)
    return verdict
