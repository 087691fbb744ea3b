"""What surrounds every Prefect flow: a server to talk to, a readable name, credentials, logs, and the failure event."""

import functools
from collections.abc import Callable
from typing import Any

from prefect import Flow, runtime

from shardmill.config.load import validated
from shardmill.config.resolve import dataset_name
from shardmill.orchestration.connection import connected
from shardmill.orchestration.credentials import credentials_from
from shardmill.orchestration.events import announce
from shardmill.orchestration.run_logs import logging_to_run
from shardmill.schema.settings import Config


class _ConnectedFlow(Flow[..., Any]):
    """A flow that finds or starts its Prefect server when it is called."""

    def __call__(self, config: Config | dict[str, Any], *arguments: Any, **options: Any) -> Any:  # type: ignore[override]
        config = _as_config(config)  # That takes the secrets out of URLs, before Prefect stores the parameter.
        with connected():
            return super().__call__(config, *arguments, **options)


def prefect_flow(function: Callable[..., Any], name: str) -> Flow[..., Any]:
    """The function as a flow, whose runs are named for their dataset."""

    def run_name() -> str:
        return f"{name} {dataset_name(_as_config(runtime.flow_run.parameters['config']))}"

    @functools.wraps(function)
    def run(config: Config, *arguments: Any, **options: Any) -> Any:
        try:
            with logging_to_run(), credentials_from(config.deploy.credentials_block):
                return function(config, *arguments, **options)
        except Exception as error:
            details = {"code": getattr(error, "code", "failed"), "message": str(error)}
            announce("shardmill.run.failed", dataset_name(config).partition("@")[0], details)
            raise

    return _ConnectedFlow(run, name=name, flow_run_name=run_name, persist_result=False)


def _as_config(config: Config | dict[str, Any]) -> Config:
    return validated(config) if isinstance(config, dict) else config
