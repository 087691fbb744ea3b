"""What surrounds every flow: a server to talk to, a readable name, credentials, a runner, and the failure event."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Any, cast

from prefect import Flow, runtime
from prefect.blocks.system import Secret
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.exceptions import ObjectNotFound

from shardmill.config.load import validated
from shardmill.config.resolve import dataset_name
from shardmill.errors import ConfigError
from shardmill.orchestration.cluster import ClusterRunner
from shardmill.orchestration.connection import connected
from shardmill.orchestration.dashboard import logging_to_run
from shardmill.orchestration.events import announce
from shardmill.orchestration.runner import PrefectRunner
from shardmill.schema.settings import Config


class _ConnectedFlow(Flow[..., Any]):
    def __call__(self, config: Config | dict[str, Any], *arguments: Any, **options: Any) -> Any:  # type: ignore[override]
        # Validated first, since that takes the secrets out of URLs before Prefect stores the parameter.
        config = validated(config) if isinstance(config, dict) else config
        with connected():
            return super().__call__(config, *arguments, **options)


def shardmill_flow(name: str) -> Callable[[Callable[..., Any]], Flow[..., Any]]:
    def run_name() -> str:
        config = runtime.flow_run.parameters["config"]
        return f"{name} {dataset_name(validated(config) if isinstance(config, dict) else config)}"

    return lambda function: _ConnectedFlow(function, name=name, flow_run_name=run_name, persist_result=False)


def rename_run(name: str) -> None:
    """So that the list of runs shows each one's outcome."""
    with get_client(sync_client=True) as client:
        client.set_flow_run_name(runtime.flow_run.id, name)


@contextlib.contextmanager
def running(config: Config, converts: bool = True, covers_missed_runs: bool = False) -> Iterator[PrefectRunner]:
    kind = ClusterRunner if converts and config.ingest.cluster else PrefectRunner
    try:
        elsewhere = converts and bool(config.deploy.train_pool) and _on_work_pool()
        if covers_missed_runs and runtime.deployment.id:
            drop_missed_runs(runtime.deployment.id)
        with logging_to_run(), _credentials(config.deploy.credentials_block), kind(config, elsewhere) as runner:
            yield runner
    except Exception as error:
        details = {"code": getattr(error, "code", "failed"), "message": str(error)}
        announce("shardmill.run.failed", dataset_name(config).partition("@")[0], details)
        raise


def _on_work_pool() -> bool:
    if not runtime.deployment.id:
        return False
    with get_client(sync_client=True) as client:
        return client.read_deployment(runtime.deployment.id).work_pool_name is not None


def drop_missed_runs(deployment: str) -> None:
    """A retrain sees all that has arrived, so the scheduled runs that are overdue have nothing left to do."""
    overdue = FlowRunFilter(
        deployment_id={"any_": [deployment]},
        state={"type": {"any_": ["SCHEDULED"]}},
        expected_start_time={"before_": datetime.now(UTC)},
        tags={"all_": ["auto-scheduled"]},
    )
    with get_client(sync_client=True) as client:
        while missed := client.read_flow_runs(flow_run_filter=overdue):
            for run in missed:
                with contextlib.suppress(ObjectNotFound):
                    client.delete_flow_run(run.id)


@contextlib.contextmanager
def _credentials(block: str | None) -> Iterator[None]:
    """Put a Secret block's variables into the environment, for the run and its children."""
    if block is None:
        yield
        return
    try:
        value = cast(Secret[Any], Secret.load(block)).get()
        variables = {
            str(name): str(text) for name, text in (json.loads(value) if isinstance(value, str) else value).items()
        }
    except (ValueError, AttributeError):
        raise ConfigError(
            f"deploy.credentials_block: {block} is no Secret block with a JSON object of environment variables."
        ) from None
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, text in before.items():
            os.environ.pop(name) if text is None else os.environ.update({name: text})
