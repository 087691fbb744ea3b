"""Start a run and have it trained, from outside the training process. No TensorFlow."""

from shardmill.config.load import changed
from shardmill.config.resolve import dataset_name, located, open_store
from shardmill.errors import KilledError
from shardmill.execution.pools import in_training_process
from shardmill.execution.progress import log
from shardmill.feed.order import ALGORITHM
from shardmill.models.recipe import choose_recipe
from shardmill.models.registry import spec_named
from shardmill.records.hashes import key_of
from shardmill.schema.settings import Config
from shardmill.storage.manifest import Manifest
from shardmill.training import jobs
from shardmill.training.claims import claim_run, release_run
from shardmill.training.jobs import TrainedModel, TrainingJob


def check_model_name(config: Config) -> None:
    """Refuse a `train.model` that names nothing, which can be told before there is any data."""
    if config.train.model:
        spec_named(located(config).train.model or "")


def run_name(manifest: Manifest, config: Config, warm_start: bool) -> str:
    """Equal data and settings give an equal name, by which a killed run is found again."""
    settings = config.train.model_dump(exclude={"device", "checkpoint_seconds"}, exclude_defaults=True)
    shards = [shard.checksum for shard in manifest.shards]
    key = key_of(shards, manifest.classes, settings, config.feed.window, ALGORITHM, warm_start)
    return f"{manifest.dataset}-v{manifest.version}-{key[:8]}"


def start_run(config: Config, warm_start: bool, run: str | None = None) -> TrainingJob:
    """Claim a run for the version that `config` names, unless `run` is one that another machine has claimed for us."""
    config = located(config)
    dataset, manifest = open_store(config).version(dataset_name(config))
    recipe = choose_recipe(manifest, config.train)
    dataset.folder.check_writable()
    config = changed(config, {"name": manifest.reference, "retrain.warm_start": warm_start})
    earlier = dataset.promoted() if warm_start else None
    run = run or claim_run(dataset, run_name(manifest, config, warm_start), manifest.version, config)
    return TrainingJob(dataset, manifest, run, config, recipe, earlier)


def train_model(job: TrainingJob) -> TrainedModel:
    """Train in the training process. The run stays claimed for its evaluation, unless this fails."""
    log.info("%s", job.recipe.note)
    try:
        return in_training_process(jobs.fit, job)
    except BaseException as error:
        release_run(job.dataset, job.run)
        if isinstance(error, KilledError):
            raise KilledError(f"{error} The batch size is {job.recipe.batch_size} (train.batch_size).") from error
        raise
