"""What differs when a run was started by a deployment, and not by hand."""

import contextlib
from datetime import UTC, datetime

from shardmill.orchestration.dashboard import in_background
from shardmill.orchestration.mode import uses_prefect
from shardmill.schema.settings import Config

_SCHEDULED = "auto-scheduled"  # Prefect's tag.


def deployment_id() -> str | None:
    """The deployment that started this run, if one did."""
    if not uses_prefect():
        return None
    from prefect import runtime

    return runtime.deployment.id


def settle_seconds(config: Config) -> float:
    """How long a file must have been still, to be taken. By hand, every file is."""
    return config.deploy.settle_seconds if deployment_id() else 0


def is_scheduled() -> bool:
    """Whether a deployment's schedule started this run, so that another will follow."""
    if deployment_id() is None:
        return False
    from prefect import runtime

    return _SCHEDULED in runtime.flow_run.tags


def trains_on_pool(config: Config) -> bool:
    """Whether this run hands its training to `deploy.train_pool`. Only one that runs on a work pool does."""
    return bool(config.deploy.train_pool) and runs_on_pool()


def runs_on_pool() -> bool:
    """Whether a work pool's worker started this run."""
    deployment = deployment_id()
    if deployment is None:
        return False
    from prefect import get_client

    with get_client(sync_client=True) as client:
        return client.read_deployment(deployment).work_pool_name is not None


def catch_up() -> None:
    """Let this run stand for those that its deployment has missed, if a deployment started it."""
    if deployment := deployment_id():
        in_background("the removal of missed runs", lambda: drop_missed_runs(deployment))


def drop_missed_runs(deployment: str) -> None:
    """Delete the scheduled runs that are overdue. A retrain sees all that has arrived, so they would find nothing."""
    from prefect import get_client
    from prefect.client.schemas.filters import FlowRunFilter
    from prefect.exceptions import ObjectNotFound

    overdue = FlowRunFilter(
        deployment_id={"any_": [deployment]},
        state={"type": {"any_": ["SCHEDULED"]}},
        expected_start_time={"before_": datetime.now(UTC)},
        tags={"all_": [_SCHEDULED]},
    )
    with get_client(sync_client=True) as client:
        while missed := client.read_flow_runs(flow_run_filter=overdue):
            for run in missed:
                with contextlib.suppress(ObjectNotFound):
                    client.delete_flow_run(run.id)
