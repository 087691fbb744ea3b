"""Shardmill's Prefect events. Their resource is the dataset."""

from typing import Any

from prefect import runtime
from prefect.events import emit_event

from shardmill.errors import ShardmillError
from shardmill.orchestration.connection import require_server
from shardmill.orchestration.server import configured_api_url


def resource_id(dataset: str) -> str:
    return f"shardmill.dataset.{dataset}"


def announce(event: str, dataset: str, details: dict[str, Any]) -> None:
    flow = runtime.flow_run.flow_name or "none"
    resource = {"prefect.resource.id": resource_id(dataset), "prefect.resource.name": dataset, "shardmill.flow": flow}
    emit_event(event, resource, payload={"dataset": dataset, **details})


def announce_to_configured_server(event: str, dataset: str, details: dict[str, Any]) -> None:
    """Outside a flow. A rollback must work when the server is down, and is not worth starting one for."""
    if url := configured_api_url():
        try:
            require_server(url)
        except ShardmillError:
            return
        announce(event, dataset, details)
