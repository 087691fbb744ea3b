"""What a job can see. A container has its image and its mounts, and none of the deployer's files."""

import os
from importlib.machinery import PathFinder
from pathlib import PurePosixPath
from urllib.parse import urlsplit

from prefect.client.schemas.objects import WorkPool

from shardmill.config.catalog import CATALOG
from shardmill.config.load import ENVIRONMENT, validated
from shardmill.deployments.pools import Variables, job_of, runs_containers, values_named
from shardmill.errors import ConfigError
from shardmill.execution.progress import log
from shardmill.orchestration.training_pool import TRAINING_FLOW
from shardmill.schema.settings import Config, is_code_reference
from shardmill.storage.locations import absolute, is_url

IMAGE_FOLDER = "/app"
"""The Dockerfile's working folder, where an image holds the user's own files."""


class Container:
    """The job that a container pool makes of a deployment's variables."""

    def __init__(self, pool: WorkPool, variables: Variables) -> None:
        self._pool, self._job = pool, job_of(pool, variables)
        self._where = f"a container of the {pool.type} pool {pool.name}"

    def sees(self, location: str) -> bool:
        """Whether a path or URL means something in the container."""
        if is_url(location):  # Docker's worker puts a job on the host's network, if the server is there.
            return self._pool.type == "docker" or urlsplit(location).hostname not in ("localhost", "127.0.0.1", "::1")
        return any(map(PurePosixPath(location).is_relative_to, self._mounts()))

    def holds(self, location: str) -> bool:
        """Whether it sees a location, or its image may have it. What is written into an image is lost."""
        return self.sees(location) or PurePosixPath(location).is_relative_to(IMAGE_FOLDER)

    def _mounts(self) -> list[str]:
        volumes = self._job.get("volumes") or [] if self._pool.type == "docker" else []
        bound = [volume.split(":")[1] for volume in volumes if ":" in volume]
        return [*bound, *values_named("mountPath", self._job), *values_named("containerPath", self._job)]

    def check(self, config: Config, flow: str) -> None:
        """Refuse what the flow would fail on in the container, or lose with it."""
        self._check_image()
        mount = "or mount a volume there with deploy.job_variables or the pool's job template"
        written, read = [("store", config.store)], []
        references = []
        if flow in ("ingest", "pipeline", "retrain"):
            read += [("source.uri", config.source.uri), ("download.mirror", config.download.mirror)]
        if flow == "predict":
            written += [("predict.output", config.predict.output), ("predict.masks", config.predict.masks)]
            read += [("predict.inputs", location) for location in config.predict.inputs]
            read += [("predict.submission", config.predict.submission)]
        if flow not in ("train", "tune", TRAINING_FLOW):
            references += [config.source.format, config.source.transform]
        if flow != "ingest":  # Whoever judges a model loads it, even if another pool trains it.
            references += [config.train.model]
            read += [("train.model", config.train.model)] if os.path.isabs(config.train.model or "") else []

        for key, location in written:
            if location and not self.sees(location):
                raise self._unseen(key, location, f"Use s3://bucket/prefix, {mount}.")
        for key, location in read:
            if location and location not in CATALOG and not self.holds(location):
                place = f"the image's {IMAGE_FOLDER}" if key == "train.model" else "a bucket"
                raise self._unseen(key, location, f"Put it in {place}, {mount}.")
        self._check_code(config.code_dir, references)

    def _check_image(self) -> None:
        images = [image for image in values_named("image", self._job) if isinstance(image, str)]
        installs = any(values_named("pip_packages", self._job)) or "EXTRA_PIP_PACKAGES" in str(self._job)
        if not installs and all("prefecthq/prefect" in image for image in images):
            raise ConfigError(
                f"The {self._pool.type} pool {self._pool.name} would run Prefect's own image, which lacks Shardmill. "
                "Build deployments/Dockerfile, and set deploy.image."
            )

    def _check_code(self, code_dir: str | None, references: list[str | None]) -> None:
        if not code_dir or self.holds(code_dir):
            return
        for reference in filter(is_code_reference, filter(None, references)):
            package = reference.partition(":")[0].partition(".")[0]
            if PathFinder.find_spec(package, [code_dir]):
                raise self._unseen(
                    "code_dir",
                    code_dir,
                    f"{reference} is loaded from there. Build an image with your code (FROM Shardmill's, then "
                    f'`COPY . {IMAGE_FOLDER}`), and set code_dir = "{IMAGE_FOLDER}". Or mount the folder as a volume.',
                )

    def _unseen(self, key: str, location: str, remedy: str) -> ConfigError:
        return ConfigError(f"{key} is {location}, which {self._where} cannot see. {remedy}")


def check_network(pool: WorkPool, variables: Variables) -> None:
    """Refuse jobs for several hosts that could not reach each other from two machines."""
    if pool.type != "docker":
        return
    job = job_of(pool, variables)
    if {job.get("network_mode"), *(job.get("networks") or [])} <= {None, "bridge", "default", "none"}:
        raise ConfigError(
            f"train.hosts: other machines cannot reach a job of {pool.name} on Docker's bridge network. Set "
            'deploy.train_job_variables.network_mode = "host", or name an overlay network in its networks.'
        )


def as_seen_by(pool: WorkPool, variables: Variables, config: Config, flow: str) -> Config:
    """The settings for a flow's jobs on a pool, without the paths that hold only for the deployer."""
    values = config.model_dump(exclude_unset=True)
    cache, own_cache = config.cache.dir, os.environ.get(ENVIRONMENT["cache.dir"])
    if own_cache and cache == absolute(own_cache):  # Each worker has an environment of its own.
        cache = None
        del values["cache"]["dir"]
    if not runs_containers(pool):
        return validated(values)
    container = Container(pool, variables)
    container.check(config, flow)
    if cache and not container.sees(cache):
        log.warning("cache.dir is on no volume of the pool %s, so its containers use their own cache.", pool.name)
        del values["cache"]["dir"]
    # A folder that is not on this machine can only be meant for the image.
    if config.code_dir and os.path.isdir(config.code_dir) and not container.holds(config.code_dir):
        del values["code_dir"]
    return validated(values)
