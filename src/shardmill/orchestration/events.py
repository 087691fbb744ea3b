"""Shardmill's Prefect events. Their resource is the dataset. Under `--direct` nothing listens."""

from typing import Any

from shardmill.orchestration.mode import uses_prefect

DRIFT_DETECTED, DRIFT_CLEARED = "shardmill.drift.detected", "shardmill.drift.cleared"


def resource_id(dataset: str) -> str:
    """What a trigger matches, to hear of this dataset. It is also the tag of the dataset's runs."""
    return f"shardmill.dataset.{dataset}"


def resource_of(dataset: str, flow: str) -> dict[str, str]:
    """The resource of an event that `flow` has caused."""
    return {"prefect.resource.id": resource_id(dataset), "prefect.resource.name": dataset, "shardmill.flow": flow}


def running_flow() -> str:
    """The flow's name, or `none` for a task that was called outside one."""
    from prefect import runtime

    return runtime.flow_run.flow_name or "none"


def announce(event: str, dataset: str, details: dict[str, Any]) -> None:
    """Emit an event that is lost if the server is down. For those that must arrive, see `owed_events`."""
    if uses_prefect():
        from prefect.events import emit_event

        emit_event(event, resource_of(dataset, running_flow()), payload={"dataset": dataset, **details})
