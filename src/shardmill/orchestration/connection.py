"""Talk to the user's Prefect server if one is configured, else to an embedded one."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator
from urllib.parse import urlsplit
from uuid import UUID

from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogHandler
from prefect.settings import PREFECT_API_URL, PREFECT_CLIENT_MAX_RETRIES, temporary_settings

from shardmill.errors import ShardmillError
from shardmill.orchestration.server import configured_api_url, embedded_server

finished_tasks: Counter[UUID] = Counter()
"""By flow run, so that we know when the embedded server has recorded them all."""

_RECORDING_SECONDS = 15


def require_server(url: str) -> None:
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


@contextlib.contextmanager
def connected() -> Iterator[None]:
    if url := configured_api_url():
        require_server(url)
        yield
        return
    with temporary_settings({PREFECT_API_URL: embedded_server().wait_until_ready()}):
        try:
            yield
        finally:
            with contextlib.suppress(Exception):  # A dashboard with gaps is no reason to fail a run.
                _wait_until_recorded()


def _wait_until_recorded() -> None:
    """Task runs reach the database through a queue, which is lost when the embedded server ends."""
    EventsWorker.instance().wait_until_empty()
    APILogHandler().flush()
    deadline, expected = time.monotonic() + _RECORDING_SECONDS, finished_tasks.total()
    filters = {
        "flow_runs": FlowRunFilter(id={"any_": list(finished_tasks)}),
        "task_runs": TaskRunFilter(state={"type": {"any_": ["COMPLETED", "FAILED", "CRASHED", "CANCELLED"]}}),
    }
    body = {name: found.model_dump(mode="json", exclude_unset=True) for name, found in filters.items()}
    with get_client(sync_client=True) as client:
        while expected and time.monotonic() < deadline:
            if client.request("POST", "/task_runs/count", json=body).json() >= expected:
                break
            time.sleep(0.1)
    finished_tasks.clear()
