"""Register a dataset's deployments. Doing it again updates them, and makes no second set."""

import contextlib
from collections.abc import Iterator
from datetime import timedelta
from typing import Any, cast
from uuid import UUID

from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import GlobalConcurrencyLimitCreate
from prefect.client.schemas.objects import ConcurrencyLimitConfig, StateType
from prefect.deployments.runner import DeploymentApplyError, RunnerDeployment
from prefect.events import DeploymentEventTrigger
from prefect.events.actions import ChangeFlowRunState
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture
from prefect.exceptions import ObjectLimitReached, ObjectNotFound, PrefectHTTPStatusError
from prefect.runner import Runner
from prefect.schedules import Cron, Interval, Schedule
from prefect.types.entrypoint import EntrypointType

from shardmill.config.load import changed
from shardmill.config.resolve import dataset_name, inherited, located, open_store
from shardmill.deployments.notify import set_notifications
from shardmill.deployments.notify_block import notification_block
from shardmill.deployments.placement import FlowPlacement, placements
from shardmill.deployments.pools import refusal
from shardmill.errors import ConfigError, ShardmillError
from shardmill.execution.progress import log
from shardmill.flows import ingest, pipeline, predict, retrain, train, tune
from shardmill.flows.train_step import train_step
from shardmill.orchestration.events import DRIFT_DETECTED, resource_id
from shardmill.schema.secrets import database_scheme, with_secrets
from shardmill.schema.settings import Config, DeploySettings

DATA_ARRIVED = "shardmill.data.arrived"
TAG = "shardmill"
_SILENCE = timedelta(seconds=100)
# A pool may have to start a machine and pull a large image, and Prefect would give a job's place away after 5 minutes.
_ONE_JOB = ConcurrencyLimitConfig(limit=1, grace_period_seconds=1800)


def schedule_of(settings: DeploySettings) -> Schedule | None:
    """When to retrain, if a schedule is set."""
    try:
        if settings.cron:
            return Cron(settings.cron, timezone=settings.timezone)
        return Interval(timedelta(seconds=settings.interval), timezone=settings.timezone) if settings.interval else None
    except ValueError as error:
        raise ConfigError(f"deploy.cron or deploy.timezone is wrong: {error}") from None


def _predict_schedules(config: Config) -> list[Schedule]:
    settings = config.deploy
    if not settings.predict_cron:
        return []
    if not (_has_input(config) and config.predict.output):
        raise ConfigError("deploy.predict_cron needs predict.output, and predict.inputs or predict.split.")
    return [Cron(settings.predict_cron, timezone=settings.timezone)]


def _has_input(config: Config) -> bool:
    return bool(config.predict.inputs or config.predict.split)


def deployable(config: Config) -> Config:
    """The settings as a deployment needs them: with absolute paths, and with those that the last version gives.

    A run starts in another folder, and what a worker must be able to see is checked against these settings.
    """
    if not config.source.uri:
        raise ConfigError(
            "source.uri is not set, and a deployment needs a source. `shardmill init SOURCE` writes a config."
        )
    config = located(config)
    if config.ingest.guess_again:
        log.warning("A deployment obeys the dataset's recipe. To change that, run `shardmill ingest --guess-again`.")
        config = changed(config, {"ingest.guess_again": False})
    store = open_store(config)
    dataset = store.dataset(dataset_name(config))
    if with_secrets(uri := config.source.uri or "") != config.source.uri:
        if database_scheme(uri):
            log.warning("A deployment never holds a password. Give it to the workers as PGPASSWORD or MYSQL_PWD.")
        else:
            log.warning("A deployment never holds a URL's query. Give it to the workers as SHARDMILL_SOURCE_QUERY.")
    try:
        return inherited(config, dataset.latest())
    except ShardmillError:  # The credentials may be on the workers alone.
        return changed(config, {})


def place_name(dataset: str) -> str:
    """The concurrency limit that a dataset's deployments share."""
    return f"shardmill-{dataset}"


def _deployments(config: Config, on_pools: bool) -> Iterator[RunnerDeployment]:
    name, settings = dataset_name(config), config.deploy
    resource = {"prefect.resource.id": resource_id(name)}
    arrived = DeploymentEventTrigger(name=f"{name}: retrain on new data", expect={DATA_ARRIVED}, match=resource)
    drifted = DeploymentEventTrigger(name=f"{name}: retrain on drift", expect={DRIFT_DETECTED}, match=resource)
    retrain_on = [arrived, drifted] if settings.retrain_on_drift else [arrived]
    # A pipeline or a retrain trains on what it publishes, so only an ingest's versions need the trigger.
    published = DeploymentEventTrigger(
        name=f"{name}: train on a new version",
        expect={"shardmill.version.published"},
        match=resource | {"shardmill.flow": "ingest"},
    )
    flows: list[tuple[Any, dict[str, Any]]] = [
        (ingest, {}),
        (train, {"triggers": [published] if settings.train_on_publish else []}),
        (pipeline, {}),
        (retrain, {"triggers": retrain_on, "schedules": list(filter(None, [schedule_of(settings)]))}),
        (tune, {}),
        *([(train_step, {})] if on_pools and (settings.train_pool or config.train.hosts > 1) else []),
    ]
    if (schedules := _predict_schedules(config)) or _has_input(config):
        flows.append((predict, {"schedules": schedules}))
    placed = placements(config, [flow.name for flow, _ in flows]) if on_pools else {}
    for flow, options in flows:
        placement = placed.get(flow.name, FlowPlacement(config))
        yield RunnerDeployment.from_flow(
            flow,
            name=name,
            parameters={"config": placement.config.model_dump(mode="json", exclude_unset=True)},
            tags=[TAG, resource_id(name)],
            # A training step runs in the place of the run that launched it.
            concurrency_limit=None if flow is train_step else _ONE_JOB if on_pools else 1,
            entrypoint_type=EntrypointType.MODULE_PATH,
            work_pool_name=placement.pool,
            job_variables=placement.variables,
            **options,
        )


def register(config: Config, dashboard: str, server: Runner | None = None) -> dict[UUID, RunnerDeployment]:
    """Register the deployments on `server`, or else on work pools. They share one place, so runs never overlap."""
    try:
        block = notification_block(config.deploy.notify) if config.deploy.notify else None
        deployments = list(_deployments(config, on_pools=server is None))
        set_notifications(dataset_name(config), block, dashboard, [str(one.flow_name) for one in deployments])
        registered = {cast(UUID, server.add_deployment(one) if server else one.apply()): one for one in deployments}
        limited = {identifier: found for identifier, found in registered.items() if found.concurrency_limit}
        # Predicting publishes nothing, so it keeps a place of its own and need not wait for a training.
        sharing = [identifier for identifier, found in limited.items() if found.flow_name != predict.name]
        _share_one_place(dataset_name(config), sharing)
        _crash_silent_runs()
    except ConfigError:
        raise
    except (ValueError, DeploymentApplyError) as error:
        raise ConfigError(f"Prefect refuses the deployment, or the settings in [deploy]: {_cause(error)}") from None
    except PrefectHTTPStatusError as error:
        raise ShardmillError(f"Prefect refuses to register {dataset_name(config)}: {refusal(error)}") from None
    return registered


def _cause(error: Exception) -> str:
    """Why a call failed. Prefect's error for a limit of the plan has no text, and hides the reply that has."""
    return refusal(error.__cause__.http_exc) if isinstance(error.__cause__, ObjectLimitReached) else str(error)


def _share_one_place(dataset: str, deployments: list[UUID]) -> None:
    """Swap the limit that Prefect made for each deployment for one that they share.

    They are applied with a limit of 1, since applying with none would delete the shared one under a running run.
    """
    with get_client(sync_client=True) as client:
        try:
            place = client.read_global_concurrency_limit_by_name(place_name(dataset)).id
        except ObjectNotFound:
            wanted = GlobalConcurrencyLimitCreate(name=place_name(dataset), limit=1)
            place = client.create_global_concurrency_limit(wanted)
        for identifier in deployments:
            # The server has this field, and the client's own model of an update lacks it.
            body = {"global_concurrency_limit_id": str(place)}
            client.request("PATCH", "/deployments/{id}", path_params={"id": identifier}, json=body)
            with contextlib.suppress(ObjectNotFound):
                client.delete_global_concurrency_limit_by_name(f"deployment:{identifier}")


def _crash_silent_runs() -> None:
    """A run whose machine died stays Running, and keeps its place, until something says otherwise."""
    name = "shardmill: mark silent runs as crashed"
    trigger = EventTrigger(
        after={"prefect.flow-run.heartbeat"},
        expect={"prefect.flow-run.*"},
        match={"prefect.resource.id": "prefect.flow-run.*"},
        match_related={"prefect.resource.id": f"prefect.tag.{TAG}", "prefect.resource.role": "tag"},
        for_each={"prefect.resource.id"},
        posture=Posture.Proactive,
        within=_SILENCE,
    )
    action = ChangeFlowRunState(
        state=StateType.CRASHED, message="Its heartbeats stopped. The next run goes on with its work."
    )
    with get_client(sync_client=True) as client:
        if not client.read_automations_by_name(name):
            client.create_automation(AutomationCore(name=name, trigger=trigger, actions=[action]))
