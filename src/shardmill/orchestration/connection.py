"""Talk to the user's Prefect server if one is configured, else to that of a `serve`, else to an embedded one."""

import contextlib
import time
from collections.abc import Iterator
from urllib.parse import urlsplit
from uuid import UUID

from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import TaskRunFilter
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogHandler
from prefect.settings import PREFECT_API_URL, PREFECT_CLIENT_MAX_RETRIES, get_current_settings, temporary_settings

from shardmill.errors import ShardmillError
from shardmill.orchestration.background import Lane
from shardmill.orchestration.local_server import served_api_url
from shardmill.orchestration.server import configured_api_url, embedded_server

_unrecorded: set[UUID] = set()
"""The task runs that the embedded server must have recorded before it may end."""

_RECORDING_SECONDS, _ASKED_AT_ONCE = 15, 500
_FINAL_STATES = ["COMPLETED", "FAILED", "CRASHED", "CANCELLED"]


def expect_task_run(identifier: UUID) -> None:
    """Note a task run that has ended."""
    _unrecorded.add(identifier)


def has_dashboard() -> bool:
    """Whether a server is configured, or earlier runs have left a local database for `ui` to show."""
    return bool(configured_api_url()) or (get_current_settings().home / "prefect.db").exists()


def require_server(url: str) -> None:
    """Raise an error that says what to do, unless the server answers."""
    try:
        with (
            temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}),
            get_client({"timeout": 10}, sync_client=True) as client,
        ):
            client.hello()
    except Exception as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = (
            "refuses the credentials (PREFECT_API_AUTH_STRING or PREFECT_API_KEY)"
            if status in (401, 403)
            else "does not answer"
        )
        parts = urlsplit(url)
        raise ShardmillError(
            f"The Prefect server at {parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path} {cause}. Start it, "
            "unset PREFECT_API_URL to use an embedded one, or add --direct to run without Prefect."
        ) from None


def running_api_url() -> str | None:
    """The configured server, or else that of a `serve` on this machine, if it lets this process in."""
    if url := configured_api_url():
        return url
    if url := served_api_url():
        with contextlib.suppress(ShardmillError), temporary_settings({PREFECT_API_URL: url}):
            require_server(url)
            return url
    return None


@contextlib.contextmanager
def connected() -> Iterator[None]:
    """Within this block, Prefect's client has a server to talk to."""
    if url := running_api_url():
        with temporary_settings({PREFECT_API_URL: url}):
            require_server(url)
            yield
        _unrecorded.clear()
        return
    with temporary_settings({PREFECT_API_URL: embedded_server().wait_until_ready()}):
        try:
            yield
        finally:
            recording = Lane(patience=60)  # A dashboard with gaps is no reason to fail a run, or to hang.
            recording.send("all the task runs", _wait_until_recorded)
            recording.wait()


def _wait_until_recorded() -> None:
    """Wait until the task runs are in the database. Their queue is lost when the embedded server ends."""
    EventsWorker.instance().wait_until_empty()
    APILogHandler().flush()
    deadline, waiting = time.monotonic() + _RECORDING_SECONDS, list(_unrecorded)
    _unrecorded.clear()
    with get_client(sync_client=True) as client:
        while waiting and time.monotonic() < deadline:
            some = waiting[:_ASKED_AT_ONCE]
            ended = TaskRunFilter(id={"any_": some}, state={"type": {"any_": _FINAL_STATES}})
            body = {"task_runs": ended.model_dump(mode="json", exclude_unset=True)}
            if client.request("POST", "/task_runs/count", json=body).json() == len(some):
                del waiting[:_ASKED_AT_ONCE]
            else:
                time.sleep(0.1)
