"""The task that trains a model, and the two that stand beside it in Shardmill's own flows."""

from shardmill.errors import HostLostError, TransientError
from shardmill.evaluation.runs import FinishedRun, finished_run
from shardmill.execution.pools import in_training_process, release_workers
from shardmill.ingest.publish.version import Version
from shardmill.orchestration.decorators import task
from shardmill.orchestration.deployment import runs_on_pool
from shardmill.orchestration.training_pool import other_hosts_launched, run_on_training_pool
from shardmill.schema.settings import Config
from shardmill.training import calls
from shardmill.training.files.claims import offer, release
from shardmill.training.plan.job import TrainedModel
from shardmill.training.runs import start_run, train_model


@task("train")
def train(config: Config, version: Version | None = None, *, warm_start: bool = False) -> TrainedModel:
    """Train on a version, or else on the one that `config` names. A run that was killed goes on from its checkpoint.

    With `warm_start`, it starts from the weights of the model in use. `evaluate` finishes the run.
    """
    release_workers()
    job = start_run(version.named_in(config) if version else config, warm_start)
    if job.claim.seat or job.config.train.hosts == 1 or not runs_on_pool():
        return train_model(job)
    try:
        with other_hosts_launched(job.dataset.name, job.config, job.run) as check:
            return train_model(job, while_gathering=check)
    except BaseException as error:
        release(job.claim)
        if isinstance(error, HostLostError):  # Here, another try launches all the hosts again.
            raise TransientError(str(error)) from error
        raise


@task("train")
def train_claimed(config: Config, run: str) -> TrainedModel:
    """Train a run that a flow on another work pool has claimed, or be one of its hosts."""
    return train_model(start_run(config, config.retrain.warm_start, offered=run))


@task("train on the pool {config.deploy.train_pool}")
def train_on_pool(config: Config, version: Version, warm_start: bool) -> FinishedRun:
    """Have `deploy.train_pool` train and evaluate, and wait for it."""
    release_workers()
    job = start_run(version.named_in(config), warm_start, to_offer=True)
    try:
        offer(job.claim)
        run_on_training_pool(job.dataset.name, job.config, job.run)
    finally:
        release(job.claim)
    return finished_run(job)


@task("check the GPU")
def check_gpu(config: Config) -> str:
    """Fail at once if `train.device` asks for a GPU that is not there."""
    return in_training_process(calls.devices_for, config.train, backend=config.train.backend).name
