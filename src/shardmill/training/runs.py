"""Start a run and have it trained, from outside the training process. No TensorFlow."""

import json

from shardmill.config.load import changed
from shardmill.config.resolve import dataset_name, located, open_store
from shardmill.errors import KilledError
from shardmill.execution.pools import in_training_process
from shardmill.execution.progress import log
from shardmill.feed.order import ALGORITHM
from shardmill.models.recipe import choose_recipe
from shardmill.models.registry import spec_named
from shardmill.records.hashes import key_of
from shardmill.schema.settings import Config, is_code_reference
from shardmill.storage.manifest import Manifest
from shardmill.storage.store import DatasetStore
from shardmill.training import jobs
from shardmill.training.claims import accept_run, claim_run, release
from shardmill.training.jobs import TrainedModel, TrainingJob
from shardmill.training.metric import chosen_metric
from shardmill.training.own_code import code_digest
from shardmill.versions.slices import sliced_features


def check_model_name(config: Config) -> None:
    """Refuse a `train.model` that names nothing, which can be told before there is any data."""
    if config.train.model:
        spec_named(located(config).train.model or "")


def run_name(dataset: DatasetStore, manifest: Manifest, config: Config, warm_start: bool) -> str:
    """Equal data, settings and model code give an equal name, by which a killed run is found again."""
    settings = config.train.model_dump(exclude={"device", "checkpoint_seconds"}, exclude_defaults=True)
    shards = [shard.checksum for shard in manifest.shards]
    facts = (shards, manifest.classes, settings, config.feed.window, ALGORITHM, warm_start)
    plain = f"{manifest.dataset}-v{manifest.version}-{key_of(*facts)[:8]}"
    model = config.train.model or ""
    code = code_digest(model, config.code_dir) if is_code_reference(model) else None
    if code is None:
        return plain
    # The plain name stands for the code that it was first seen with. Runs of format 1 did not record theirs, and so
    # keep their names; only code that differs from the first gets a name of its own.
    edited = f"{manifest.dataset}-v{manifest.version}-{key_of(*facts, code)[:8]}"
    if dataset.run_folder(edited).names():
        return edited
    folder, record = dataset.run_folder(plain), json.dumps({"code": code}).encode()
    if not folder.stat("code.json"):
        folder.create("code.json", record)
    return plain if folder.read("code.json") == record else edited


def start_run(config: Config, warm_start: bool, offered: str | None = None) -> TrainingJob:
    """Claim a run for the version that `config` names: a new one, a killed one, or one that a flow has `offered`."""
    config = located(config)
    dataset, manifest = open_store(config).version(dataset_name(config))
    recipe, metric = choose_recipe(manifest, config.train), chosen_metric(manifest, config.retrain)
    sliced_features(manifest, config.retrain.slices)  # A wrong name is refused before any training.
    dataset.folder.check_writable()
    config = changed(config, {"name": manifest.reference, "retrain.warm_start": warm_start})
    earlier = dataset.promoted() if warm_start else None
    if offered:
        claim = accept_run(dataset, offered, manifest.version)
    else:
        claim = claim_run(dataset, run_name(dataset, manifest, config, warm_start), manifest.version)
    return TrainingJob(dataset, manifest, claim, config, recipe, metric, warm_start=earlier)


def train_model(job: TrainingJob) -> TrainedModel:
    """Train in the training process. The run stays claimed for its evaluation, unless this fails."""
    log.info("%s", job.recipe.note)
    try:
        return in_training_process(jobs.fit, job)
    except BaseException as error:
        release(job.claim)
        if isinstance(error, KilledError):
            raise KilledError(f"{error} The batch size is {job.recipe.batch_size} (train.batch_size).") from error
        raise
