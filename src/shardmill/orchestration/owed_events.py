"""Each published version and each promotion is announced, if not by its own run then by the dataset's next.

Before the commit, a note in the store says that its event is owed: `events/versions/000002.json` for
`versions/000002.json`. The note goes once the server has recorded the event. An event's id follows from its commit,
so one that did arrive is not sent again.
"""

import contextlib
import json
import time
import uuid
from collections.abc import Iterator
from typing import Any, Literal

from shardmill.errors import MissingError, TransientError
from shardmill.orchestration import background
from shardmill.orchestration.events import resource_of, running_flow
from shardmill.orchestration.mode import uses_prefect
from shardmill.storage.manifest import Manifest
from shardmill.storage.runs import RUN_ID, Promotion
from shardmill.storage.store import DatasetStore

Commits = Literal["versions", "promotions"]
_RECORDING_SECONDS = 30


@contextlib.contextmanager
def announcing(dataset: DatasetStore, commits: Commits, flow: str | None = None) -> Iterator[None]:
    """What this block commits is owed an event, however the process ends. Under `--direct` nothing listens."""
    if not uses_prefect():
        yield
        return
    note = json.dumps({"flow": flow or running_flow()}).encode()
    expected = max(dataset.numbers(commits), default=0) + 1
    dataset.folder.write(_note_path(commits, expected), note)
    yield
    last = max(dataset.numbers(commits), default=0)
    if last < expected:
        dataset.folder.delete([_note_path(commits, expected)])
    elif last > expected:  # Another process took that number.
        dataset.folder.create(_note_path(commits, last), note)


def send_owed_events(dataset: DatasetStore) -> None:
    """Send them in their order, while the work goes on."""
    if uses_prefect():
        background.events.send("an event, which the next run will send", lambda: _send_all(dataset))


def _note_path(commits: Commits, number: int) -> str:
    return f"events/{commits}/{number:06d}.json"


def _send_all(dataset: DatasetStore) -> None:
    kinds: tuple[Commits, ...] = ("versions", "promotions")
    for commits in kinds:
        for number in dataset.numbers(f"events/{commits}"):
            if number <= max(dataset.numbers(commits), default=0):  # Else it is yet to be committed.
                with contextlib.suppress(MissingError):  # Another run has just sent it.
                    flow = json.loads(dataset.folder.read(_note_path(commits, number)))["flow"]
                    _send(dataset, commits, number, flow)
                dataset.folder.delete([_note_path(commits, number)])


def _send(dataset: DatasetStore, commits: Commits, number: int, flow: str) -> None:
    path = f"{commits}/{number:06d}.json"
    if commits == "versions" and (manifest := dataset.load(Manifest, path)):
        details = {"version": manifest.version, "records": manifest.count()}
        _deliver("shardmill.version.published", dataset, flow, details, manifest.created)
    elif commits == "promotions" and (promotion := dataset.load(Promotion, path)):
        run = RUN_ID.fullmatch(promotion.run)
        promoted = promotion.model_dump(include={"run", "replaced", "reason"}) | {
            "version": run and int(run["version"])
        }
        _deliver("shardmill.model.promoted", dataset, flow, promoted, promotion.at)


def _deliver(name: str, dataset: DatasetStore, flow: str, details: dict[str, Any], committed: str) -> None:
    """Send an event, and wait until it is recorded. `emit_event` does not say whether one arrived."""
    from prefect import get_client, runtime
    from prefect.events import Event

    run = runtime.flow_run.id
    event = Event(
        id=uuid.uuid5(uuid.NAMESPACE_URL, ascii((dataset.folder.url(), name, committed))),
        event=name,
        resource=resource_of(dataset.name, flow),
        related=[{"prefect.resource.id": f"prefect.flow-run.{run}", "prefect.resource.role": "flow-run"}]
        if run
        else [],
        payload={"dataset": dataset.name, **details},
    )
    with get_client(sync_client=True) as client:

        def recorded() -> bool:
            wanted = {"filter": {"id": {"id": [str(event.id)]}}, "limit": 1}
            return bool(client.request("POST", "/events/filter", json=wanted).json()["events"])

        if not recorded():
            client.request("POST", "/events", json=[event.model_dump(mode="json")])
        deadline = time.monotonic() + _RECORDING_SECONDS
        while not recorded():  # Until then it is only in the server's memory.
            if time.monotonic() > deadline:
                raise TransientError("it was not recorded")
            time.sleep(0.2)
