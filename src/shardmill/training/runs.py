"""train → evaluate → report, and the pipeline that ingests first."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from typing import Any

from filelock import FileLock, Timeout

from shardmill.config.load import changed
from shardmill.config.resolve import cache_dir, dataset_name, located, open_store
from shardmill.errors import KilledError, TrainingError
from shardmill.execution.progress import log
from shardmill.execution.runner import Runner
from shardmill.feed.order import ALGORITHM
from shardmill.ingest.steps import ingest
from shardmill.models.recipe import choose_recipe, model_family
from shardmill.records.hashes import key_of
from shardmill.schema.settings import Config
from shardmill.storage.leases import leased
from shardmill.storage.local import explained
from shardmill.storage.manifest import Manifest
from shardmill.storage.runs import Run
from shardmill.storage.store import DatasetStore
from shardmill.training import jobs
from shardmill.versions.describe import describe_run


def pipeline(config: Config, runner: Runner) -> dict[str, Any]:
    check_training(config, runner)
    ingested = ingest(config, runner)
    if ingested["version"] is None:
        return {"ingest": ingested, "train": None}
    runner.workers.release()
    return {"ingest": ingested, "train": train(on_version(config, ingested), runner)}


def check_training(config: Config, runner: Runner) -> None:
    """Fail before any conversion on what is already known to stop training."""
    if config.train.model:
        model_family(located(config).train.model or "")
    if config.train.device == "gpu" and not runner.trains_elsewhere:
        runner.with_tensorflow("Check the GPU", jobs.check_device, config.train)


def on_version(config: Config, ingested: dict[str, Any]) -> Config:
    return changed(located(config), {"name": f"{ingested['dataset']}@{ingested['version']}"})


def train(config: Config, runner: Runner) -> dict[str, Any]:
    config = located(config)
    dataset, manifest = open_store(config).version(dataset_name(config))
    run = train_version(dataset, manifest, config, runner, warm_start=False)
    if dataset.promoted() is None:
        promote(dataset, run.run, None, "the dataset's first finished run", runner)
    return describe_run(dataset, run) | {"promoted": dataset.promoted() == run.run}


def run_name(manifest: Manifest, config: Config, warm_start: bool) -> str:
    """Equal data and settings give an equal name, by which a killed run is found again."""
    settings = config.train.model_dump(exclude={"device", "checkpoint_seconds"}, exclude_defaults=True)
    shards = [shard.checksum for shard in manifest.shards]
    key = key_of(shards, manifest.classes, settings, config.feed.window, ALGORITHM, warm_start)
    return f"{manifest.dataset}-v{manifest.version}-{key[:8]}"


@contextlib.contextmanager
def _claimed(dataset: DatasetStore, name: str, config: Config) -> Iterator[str]:
    """The first run of that name that is neither finished nor under way on this machine."""
    locks = os.path.join(cache_dir(config), "locks")
    with explained("write", locks):
        os.makedirs(locks, exist_ok=True)
    for number in itertools.count(1):
        run = name if number == 1 else f"{name}-{number}"
        lock = FileLock(os.path.join(locks, key_of(dataset.run_folder(run).url())))
        with contextlib.suppress(Timeout):
            lock.acquire(blocking=False)
        try:
            if lock.is_locked and dataset.run(run) is None:
                yield run
                return
        finally:
            lock.release()


def train_version(dataset: DatasetStore, manifest: Manifest, config: Config, runner: Runner, warm_start: bool) -> Run:
    choose_recipe(manifest, config.train)
    dataset.folder.check_writable()
    config = changed(config, {"name": manifest.reference, "retrain.warm_start": warm_start})
    with _claimed(dataset, run_name(manifest, config, warm_start), config) as run:
        if runner.trains_elsewhere:
            runner.train_elsewhere(config, run)
        else:
            train_here(config, run, runner)
    finished = dataset.run(run)
    if finished is None:
        raise TrainingError(
            f"{run} is not in {dataset.folder.url()} after training. Do all machines see the same store?"
        )
    return finished


def train_here(config: Config, run: str, runner: Runner) -> None:
    dataset, manifest = open_store(config).version(dataset_name(config))
    recipe = choose_recipe(manifest, config.train)
    log.info("%s", recipe.note)
    with leased(dataset, "read", manifest.version, run):
        assignment = jobs.TrainingJob(
            dataset, manifest, run, config, recipe, dataset.promoted() if config.retrain.warm_start else None
        )
        try:
            sections = runner.with_tensorflow("Train and evaluate", jobs.fit, assignment)
        except KilledError as error:
            raise KilledError(f"{error} The batch size is {recipe.batch_size} (train.batch_size).") from error
    runner.show("metrics", lambda: sections[:2])
    runner.show("plots", lambda: sections[2:])


def promote(dataset: DatasetStore, run: str, replacing: str | None, reason: str, runner: Runner) -> bool:
    promoted = dataset.promote(run, replacing, reason)
    if promoted:
        runner.announce("shardmill.model.promoted", dataset.name, {"run": run, "replaced": replacing, "reason": reason})
    return promoted
