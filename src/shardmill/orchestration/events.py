"""Shardmill's Prefect events. Their resource is the dataset. Under `--direct` nothing listens."""

from typing import Any

from shardmill.orchestration.mode import uses_prefect


def resource_id(dataset: str) -> str:
    """What a trigger matches, to hear of this dataset."""
    return f"shardmill.dataset.{dataset}"


def announce(event: str, dataset: str, details: dict[str, Any]) -> None:
    """Emit an event, with the name of the flow that is running."""
    if uses_prefect():
        from prefect import runtime
        from prefect.events import emit_event

        resource = {
            "prefect.resource.id": resource_id(dataset),
            "prefect.resource.name": dataset,
            "shardmill.flow": runtime.flow_run.flow_name or "none",
        }
        emit_event(event, resource, payload={"dataset": dataset, **details})
