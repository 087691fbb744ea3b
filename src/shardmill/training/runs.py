"""Start a run and have it trained, from outside the training process. No TensorFlow."""

import json
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import attrs

from shardmill.config.load import changed
from shardmill.config.resolve import dataset_name, located, open_store
from shardmill.config.tuned import chosen
from shardmill.errors import ExportError, KilledError
from shardmill.execution.pools import (
    end_training_process,
    in_process_without_gpu,
    in_training_process,
    is_installed,
    require_backend,
)
from shardmill.execution.progress import log
from shardmill.feed.order import ALGORITHM
from shardmill.models.specs.registry import spec_named
from shardmill.records.checksums import key_of
from shardmill.schema.notice import Notice, WarningCode
from shardmill.schema.settings import Config, is_code_reference
from shardmill.storage.manifest import Manifest
from shardmill.storage.store import DatasetStore
from shardmill.training import calls
from shardmill.training.files.claims import Claim, accept_run, claim_run, release
from shardmill.training.hosts.gathering import Gathering, lead_or_join
from shardmill.training.plan.choices import chosen_metric, opening_setup
from shardmill.training.plan.job import TrainedModel, TrainingJob
from shardmill.training.plan.own_code import code_digest
from shardmill.versions.slices import sliced_features


def check_model_name(config: Config) -> None:
    """Refuse a `train.model` that names nothing, which can be told before there is any data."""
    if config.train.model:
        spec_named(located(config).train.model or "")


def run_name(dataset: DatasetStore, manifest: Manifest, config: Config, warm_start: bool) -> str:
    """Equal data, settings and model code give an equal name, by which a killed run is found again."""
    facts, code = _facts(manifest, config, warm_start), _own_code(config)
    plain = f"{manifest.dataset}-v{manifest.version}-{key_of(*facts)[:8]}"
    if code is None:
        return plain
    # The plain name stands for the code that it was first seen with. Only other code gets a name of its own.
    edited = f"{manifest.dataset}-v{manifest.version}-{key_of(*facts, code)[:8]}"
    if dataset.run_folder(edited).names():
        return edited
    folder, record = dataset.run_folder(plain), json.dumps({"code": code}).encode()
    if not folder.stat("code.json"):
        folder.create("code.json", record)
    return plain if folder.read("code.json") == record else edited


def training_key(manifest: Manifest, config: Config) -> str:
    """A hash of the data, the settings and the model code that a training depends on."""
    return key_of(*_facts(manifest, config, warm_start=False), _own_code(config))


def _facts(manifest: Manifest, config: Config, warm_start: bool) -> tuple[object, ...]:
    settings = config.train.model_dump(
        exclude={"device", "checkpoint_seconds", "hosts", "address"}, exclude_defaults=True
    )
    shards = [shard.checksum for shard in manifest.shards]
    return shards, manifest.classes, settings, config.feed.window, ALGORITHM, warm_start


def _own_code(config: Config) -> str | None:
    model = config.train.model or ""
    return code_digest(model, config.code_dir) if is_code_reference(model) else None


def trial_job(config: Config) -> TrainingJob:
    """A job for a model that is not kept, and so needs no run. Its claim never stands."""
    config = located(config)
    dataset, manifest = open_store(config).version(dataset_name(config))
    setup, metric = opening_setup(dataset, manifest, config.train), chosen_metric(manifest, config.retrain)
    sliced_features(manifest, config.retrain.slices)
    claim = Claim(dataset, "trial", manifest.version, number=-1)
    return TrainingJob(dataset, manifest, claim, config, setup, metric, warm_start=None, chosen={}, trial=True)


def start_run(config: Config, warm_start: bool, offered: str | None = None, to_offer: bool = False) -> TrainingJob:
    """Claim a run for the version that `config` names: a new one, a killed one, or one that a flow has `offered`.

    With several hosts, the first claims it and the others join. A run that is claimed `to_offer` it is not joined.
    """
    if not to_offer:
        require_backend(config.train.backend)
    config = located(config)
    dataset, manifest = open_store(config).version(dataset_name(config))
    setup, metric = opening_setup(dataset, manifest, config.train), chosen_metric(manifest, config.retrain)
    sliced_features(manifest, config.retrain.slices)  # A wrong name is refused before any training.
    dataset.folder.check_create_only()
    choices = chosen(config)
    config = changed(config, {"name": manifest.reference, "retrain.warm_start": warm_start})
    earlier = dataset.promoted() if warm_start else None
    taking = partial(lead_or_join, hosts=1 if to_offer else config.train.hosts)
    if offered:
        claim = accept_run(dataset, offered, manifest.version, taking)
    else:
        claim = claim_run(dataset, run_name(dataset, manifest, config, warm_start), manifest.version, taking)
    return TrainingJob(dataset, manifest, claim, config, setup, metric, warm_start=earlier, chosen=choices)


def train_model(job: TrainingJob, while_gathering: Callable[[], object] = lambda: None) -> TrainedModel:
    """Train in the training process. The run stays claimed for its evaluation, unless this fails."""
    try:
        trained = _fit(job) if job.config.train.hosts == 1 else _fit_together(job, while_gathering)
        return _with_saved_model(trained) if trained.awaits_export else trained
    except BaseException:
        release(job.claim)
        raise


def _fit(job: TrainingJob) -> TrainedModel:
    try:
        return in_training_process(calls.fit, job, backend=job.config.train.backend)
    except KilledError as error:
        each = "" if job.config.train.batch_size else " for each device"
        raise KilledError(f"{error} The batch size is {job.setup.batch_size}{each} (train.batch_size).") from error


def _fit_together(job: TrainingJob, while_gathering: Callable[[], object]) -> TrainedModel:
    """Train with other hosts, each try in a new process: one can connect only once, and before it computes."""
    settings = job.config.train
    stop = partial(end_training_process, settings.backend)
    gathering = Gathering(job.claim, settings.hosts, stop)
    stop()
    try:
        with gathering.attended(settings.address):
            # Once it answers, it has its libraries. So the hosts connect together, and no port is long unconfined.
            in_training_process(os.getpid, backend=settings.backend)
            hosts, warm_start = gathering.hosts(job.warm_start, while_gathering)
            return _fit(attrs.evolve(job, hosts=hosts, warm_start=warm_start))
    finally:
        stop()


def _with_saved_model(trained: TrainedModel) -> TrainedModel:
    """Add the SavedModel. Another process makes it from the `.keras` file, so back end and device do not matter."""
    cause = "TensorFlow is not installed."
    if is_installed("tensorflow"):
        try:
            return replace(trained, files=(*trained.files, *in_process_without_gpu(calls.export, trained.job)))
        except (ExportError, KilledError) as error:
            cause = str(error)
    notice = Notice(code=WarningCode.NO_SAVED_MODEL, message=f"The SavedModel was left out. {cause}")
    log.warning("%s", notice.message)
    return replace(trained, notes=(*trained.notes, notice.message), warnings=(*trained.warnings, notice))
