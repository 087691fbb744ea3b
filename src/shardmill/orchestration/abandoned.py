"""Runs started by hand whose process is gone. No worker watches them, so they would stay Running for ever.

Each holds a lock on a file named for it in Prefect's home. A file that nobody holds is a run that has ended.
"""

import contextlib
import fcntl
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from uuid import UUID

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter, TaskRunFilter
from prefect.exceptions import ObjectNotFound
from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, get_current_settings, temporary_settings
from prefect.states import Crashed

_MESSAGE = "Its process has ended. The same command goes on with its work."
_UNFINISHED = {"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}}
_MONTH, _PAUSE_SECONDS = 30 * 86400, 5


def _folder() -> Path:
    return get_current_settings().home / "shardmill-runs"


@contextlib.contextmanager
def watched(run: str) -> Iterator[None]:
    """Hold a run's lock. If this block does not end well, `crash_abandoned_runs` will see to the run."""
    _folder().mkdir(parents=True, exist_ok=True)
    unlocked = _folder() / f"{run}.new"
    with unlocked.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        locked = unlocked.rename(_folder() / f"{run}.lock")
        yield
        locked.unlink(missing_ok=True)


def crash_abandoned_runs() -> None:
    """Mark this machine's abandoned runs as Crashed, with their unfinished tasks."""
    for path in _folder().glob("*.lock"):
        with contextlib.suppress(BlockingIOError, FileNotFoundError), path.open("r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            try:
                with get_client(sync_client=True) as client:
                    _crash(client, UUID(path.stem))
            except ObjectNotFound:
                if time.time() - path.stat().st_mtime < _MONTH:
                    continue  # It may be another server's.
            path.unlink()


def keep_crashing_abandoned_runs(url: str) -> None:
    """Call `crash_abandoned_runs` every few seconds, on the server at `url`, for as long as this process lives."""
    settings = get_current_settings()
    password = settings.api.auth_string or settings.server.api.auth_string  # `ui` is given only the server's.

    def look() -> None:
        with temporary_settings({PREFECT_API_URL: url, PREFECT_API_AUTH_STRING: password}):
            while True:
                with contextlib.suppress(httpx.HTTPError, OSError):
                    crash_abandoned_runs()
                time.sleep(_PAUSE_SECONDS)

    threading.Thread(target=look, daemon=True).start()


def _crash(client: SyncPrefectClient, run: UUID) -> None:
    state = client.read_flow_run(run).state
    if state and not state.is_final():
        client.set_flow_run_state(run, Crashed(message=_MESSAGE), force=True)
    of_run, unfinished = FlowRunFilter(id={"any_": [run]}), TaskRunFilter(state=_UNFINISHED)
    for task in client.read_task_runs(flow_run_filter=of_run, task_run_filter=unfinished):
        client.set_task_run_state(task.id, Crashed(message=_MESSAGE), force=True)
