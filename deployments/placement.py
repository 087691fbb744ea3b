"""Where each of a dataset's flows runs: on which work pool, in what kind of job, and with which paths."""

import contextlib
from dataclasses import dataclass

from prefect.client.orchestration import get_client
from prefect.exceptions import ObjectNotFound

from shardmill.config.load import changed
from shardmill.config.resolve import dataset_name
from shardmill.deployments.job_variables import check_variables, merged, wanted_variables
from shardmill.deployments.pools import Variables, work_pool
from shardmill.deployments.visibility import as_seen_by, check_network
from shardmill.orchestration.training_pool import TRAINING_FLOW
from shardmill.schema.settings import Config


@dataclass(frozen=True)
class FlowPlacement:
    """A deployment's settings, and its pool and job variables, which one that is served does not have."""

    config: Config
    pool: str | None = None
    variables: Variables | None = None


def placements(config: Config, flows: list[str]) -> dict[str, FlowPlacement]:
    """A placement on the work pools for each flow, by its name. What cannot work there is refused."""
    settings = config.deploy
    # With two pools, the image may be for the training pool alone.
    main = work_pool(settings.pool, for_containers=bool(settings.image and not settings.train_pool))
    wants_image = bool(settings.image) and main.type == "process"
    training = work_pool(settings.train_pool, for_containers=wants_image) if settings.train_pool else main
    check_variables(settings, main, training)

    if settings.gpus and config.train.device == "auto":  # For every flow, since one may hand its config to training.
        config = changed(config, {"train.device": "gpu"})

    placed = {}
    for flow in flows:
        only_trains = flow in ("train", "tune", TRAINING_FLOW)
        trains = only_trains or (flow in ("pipeline", "retrain") and not settings.train_pool)
        pool = training if only_trains else main
        on_server = _variables_on_server(f"{flow}/{dataset_name(config)}")
        variables = merged(on_server, wanted_variables(settings, pool, trains), pool)
        if trains and flow != "tune" and config.train.hosts > 1:
            check_network(pool, variables)
        placed[flow] = FlowPlacement(as_seen_by(pool, variables, config, flow), pool.name, variables)
    return placed


def _variables_on_server(deployment: str) -> Variables:
    with get_client(sync_client=True) as client, contextlib.suppress(ObjectNotFound):
        return client.read_deployment_by_name(deployment).job_variables or {}
    return {}
