"""`deploy.notify`: automations that tell a dataset's owner. They run on the server, as a killed process cannot speak.

A fault is told once, since its trigger fires only on the first bad event after a good one:

    armed   Failed   Failed   Failed   Completed   Completed   Failed
            "failed"                   "works again"           "failed"

Registering sends the event `armed`, which stands for the good run that there may never have been.
"""

import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.events import Event
from prefect.events.actions import DoNothing, SendNotification
from prefect.events.schemas.automations import AutomationCore, CompoundTrigger, EventTrigger, Posture, SequenceTrigger

from shardmill import flows
from shardmill.errors import TransientError
from shardmill.orchestration.dashboard import WAITING
from shardmill.orchestration.events import DRIFT_CLEARED, DRIFT_DETECTED, resource_id
from shardmill.orchestration.models_page import models_link
from shardmill.orchestration.outcomes import MODEL_WAITS, NOT_PROMOTED, NOTHING_NEW

_ARMED, _PROMOTED = "shardmill.notify.armed", "shardmill.model.promoted"
_FOR_EVER = timedelta(days=100 * 365)
_MISSED_AFTER = timedelta(seconds=60)
"""Prefect calls a run Late after 15 seconds, which a worker's ordinary pause can take."""
_LOADING_SECONDS = 60
_EACH_FLOW = {"related:flow:prefect.resource.name"}
_MESSAGE = "prefect.state-message"
_ITS_MESSAGE = "{{ event.resource['prefect.state-message'] | truncate(1500) }}"
_Trigger = EventTrigger | CompoundTrigger | SequenceTrigger


def set_notifications(dataset: str, block: UUID | None, dashboard: str, deployed: Sequence[str]) -> None:
    """Make the dataset's automations send through `block`, or with none remove them. `deployed` names its flows."""
    wanted = list(_automations(dataset, block, dashboard, deployed)) if block else []
    with get_client(sync_client=True) as client:
        for old in client.read_resource_related_automations(_owner(dataset)):
            # One that stays remembers its faults, and that someone has turned it off.
            if same := [new for new in wanted if (new.trigger, new.actions) == (old.trigger, old.actions)]:
                wanted.remove(same[0])
            else:
                client.delete_automation(old.id)
        for new in wanted:
            client.create_automation(new)
        if block:
            _wait_until_loaded(client, dataset)
            client.request("POST", "/events", json=[_armed(dataset, flow) for flow in {*flows.__all__, *deployed}])


def _automations(dataset: str, block: UUID, dashboard: str, deployed: Sequence[str]) -> Iterator[AutomationCore]:
    run = f"{dashboard}/v2/runs/flow-run/{{{{ event.resource.id.rpartition('.')[2] }}}}"
    models = dashboard + models_link(dataset)

    def tell(name: str, trigger: _Trigger, subject: str, cause: str, link: str) -> AutomationCore:
        message = SendNotification(block_document_id=block, subject=f"{dataset}: {subject}", body=f"{cause}\n{link}")
        name = f"{dataset}: tell when {name}"
        return AutomationCore(name=name, trigger=trigger, actions=[message], owner_resource=_owner(dataset))

    # A training step's fault is also that of the run that launched it, so `flows` lacks it.
    runs = {"match_related": [_tag(dataset), _flow(flows.__all__)], "for_each": _EACH_FLOW}
    ended_well, waiting = _states("Completed", NOTHING_NEW, NOT_PROMOTED), _states(WAITING)
    faults = _any([_first(_states(bad), {_ARMED} | ended_well | waiting, **runs) for bad in ("Failed", "Crashed")])
    failed = "{{ flow.name }} {{ event.resource['prefect.state-name'] | lower }}"
    yield tell("a run fails or crashes", faults, failed, _ITS_MESSAGE, run)
    mended = _first(ended_well, _states("Failed", "Crashed"), **runs)
    yield tell("runs work again", mended, "{{ flow.name }} works again", _ITS_MESSAGE, run)

    # The checks that follow a verdict that waits end well, and have settled nothing.
    but_checks = runs | {"match": {_MESSAGE: f"!{MODEL_WAITS}*"}}
    waits, settled = _first(waiting, {_ARMED} | ended_well, **but_checks), _first(ended_well, waiting, **but_checks)
    yield tell("a run waits for you", waits, "{{ flow.name }} waits for you", _ITS_MESSAGE, run)
    yield tell("nothing waits any more", settled, "{{ flow.name }} no longer waits", _ITS_MESSAGE, run)
    refused = EventTrigger(expect=_states(NOT_PROMOTED), **runs)
    yield tell("a model is refused", refused, "a new model was not promoted", _ITS_MESSAGE, run)

    missed, resumed = zip(*(_missed_and_resumed(dataset, flow) for flow in deployed), strict=True)
    cause = "A run is overdue, and nothing has started it. Check that its worker, or `shardmill serve`, is running."
    yield tell("a run is missed", _any(missed), "{{ flow.name }} was missed", cause, run)
    yield tell("runs start again", _any(resumed), "{{ flow.name }} starts again", "A run has started.", run)

    own: dict[str, Any] = {"match": {"prefect.resource.id": resource_id(dataset)}}
    promoted = EventTrigger(expect={_PROMOTED}, **own)
    reason = "{{ event.payload.run }} replaces {{ event.payload.replaced or 'no model' }}: {{ event.payload.reason }}"
    yield tell("a model is promoted", promoted, "a model was promoted", reason, models)
    drifts = _first({DRIFT_DETECTED}, {_ARMED, DRIFT_CLEARED, _PROMOTED}, **own)
    yield tell("the input drifts", drifts, "drift detected", "{{ event.payload.message }}", models)
    cleared = EventTrigger(expect={DRIFT_CLEARED}, **own)
    yield tell("a drift clears", cleared, "drift cleared", "{{ event.payload.message }}", models)


def _first(events: set[str], after: set[str], **scope: Any) -> EventTrigger:
    return EventTrigger(expect=events, after=after, within=_FOR_EVER, **scope)


def _any(triggers: Sequence[_Trigger]) -> CompoundTrigger:
    return CompoundTrigger(triggers=list(triggers), require="any", within=None)


def _missed_and_resumed(dataset: str, flow: str) -> tuple[SequenceTrigger, SequenceTrigger]:
    """The triggers for a flow that has missed a run, and for one that runs again.

    A miss is the lack of an event, so it takes a sequence to find the first one after a start.
    """
    # Without `for_each`, Prefect fires a proactive trigger even if nothing has been Late.
    runs: dict[str, Any] = {"match_related": [_deployment(dataset), _flow(flow)], "for_each": _EACH_FLOW}
    taken = _states("Pending", "Running", "AwaitingConcurrencySlot", "Cancelled")
    miss = EventTrigger(after=_states("Late"), expect=taken, posture=Posture.Proactive, within=_MISSED_AFTER, **runs)
    start = _states("Running")
    return (
        SequenceTrigger(triggers=[EventTrigger(expect=start | {_ARMED}, **runs), miss], within=None),
        SequenceTrigger(triggers=[miss, EventTrigger(expect=start, **runs)], within=None),
    )


def _states(*names: str) -> set[str]:
    return {f"prefect.flow-run.{name}" for name in names}


def _owner(dataset: str) -> str:
    return f"shardmill.notify.{dataset}"


def _tag(dataset: str) -> dict[str, Any]:
    return {"prefect.resource.role": "tag", "prefect.resource.id": f"prefect.tag.{resource_id(dataset)}"}


def _flow(names: str | list[str]) -> dict[str, Any]:
    return {"prefect.resource.role": "flow", "prefect.resource.name": names}


def _deployment(dataset: str) -> dict[str, Any]:
    return {"prefect.resource.role": "deployment", "prefect.resource.name": dataset}


def _armed(dataset: str, flow: str) -> dict[str, Any]:
    """An event with all that the triggers look for in a run's. It is dated back, as this clock may be fast."""
    resource = {"prefect.resource.id": resource_id(dataset), _MESSAGE: "Notifications are on."}
    related = [
        {"prefect.resource.id": _owner(dataset)} | one for one in (_tag(dataset), _flow(flow), _deployment(dataset))
    ]
    occurred = datetime.now(UTC) - timedelta(hours=1)
    event = Event(event=_ARMED, occurred=occurred, resource=resource, related=related, payload={"dataset": dataset})
    return event.model_dump(mode="json")


def _wait_until_loaded(client: SyncPrefectClient, dataset: str) -> None:
    """Wait until the server heeds the new automations, which takes a while. Once a later one fires, all are heeded."""
    ping, resource = "shardmill.notify.ping", {"prefect.resource.id": _owner(dataset)}
    trigger = EventTrigger(expect={ping}, match=resource)
    probe = client.create_automation(
        AutomationCore(name=f"{dataset}: probe", trigger=trigger, actions=[DoNothing()], owner_resource=_owner(dataset))
    )
    fired = {"event": {"name": ["prefect.automation.triggered"]}, "resource": {"id": [f"prefect.automation.{probe}"]}}
    deadline = time.monotonic() + _LOADING_SECONDS
    try:
        while not client.request("POST", "/events/filter", json={"filter": fired, "limit": 1}).json()["events"]:
            if time.monotonic() > deadline:
                raise TransientError("deploy.notify: the Prefect server runs no automations. Start its services.")
            client.request("POST", "/events", json=[Event(event=ping, resource=resource).model_dump(mode="json")])
            time.sleep(1)
    finally:
        client.delete_automation(probe)
