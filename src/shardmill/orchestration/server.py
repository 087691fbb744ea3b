"""Start a Prefect server in a child process, on Prefect's own local database.

Prefect can start a temporary server itself, but that one outlives a killed parent, dies of the Ctrl-C
that it should record, and cannot start while other work goes on.
"""

import contextlib
import http.client
import os
import socket
import threading
import time
from collections.abc import Callable, Mapping
from functools import cache
from urllib.parse import urlsplit

from shardmill.errors import ConfigError, ShardmillError, TransientError
from shardmill.execution.children import Child

LOOPBACK = "127.0.0.1"
_STARTUP_SECONDS = 180
_DEFAULTS = {
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "DO_NOT_TRACK": "1",
    # Leases in memory are lost in a restart, and a deployment's run whose lease is gone is cancelled.
    "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": "prefect.server.concurrency.lease_storage.filesystem",
    # With Prefect's own values, a short-lived server has recorded few of the task runs when it ends.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "100",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_READ_BATCH_SIZE": "100",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",  # Prefect rounds it down, and at 0 spins.
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL": "0.3",
}


def configured_api_url() -> str | None:
    """The server that PREFECT_API_URL or the user's Prefect profile names."""
    from prefect.settings import get_current_settings

    return get_current_settings().api.url


def _serve(host: str, port: int, dashboard: bool, settings: Mapping[str, str]) -> None:
    os.environ.update(settings)
    import uvicorn
    from filelock import FileLock
    from prefect.settings import get_current_settings

    from shardmill.orchestration.report_links import SERVES_REPORTS
    from shardmill.orchestration.server_app import server_app

    home = get_current_settings().home
    home.mkdir(parents=True, exist_ok=True)
    # Two servers that start at once would both migrate the database.
    starting = FileLock(home / "shardmill-start.lock", thread_local=False)
    starting.acquire()
    app, headers = server_app(dashboard), [(SERVES_REPORTS, "yes")]
    server = uvicorn.Server(uvicorn.Config(app, host, port, log_level="error", lifespan="on", headers=headers))

    def release_when_started() -> None:
        while not server.started:
            time.sleep(0.05)
        starting.release()

    threading.Thread(target=release_when_started, daemon=True).start()
    server.run()


def url_of(host: str, port: int) -> str:
    """Where this machine finds a server that listens there."""
    return f"http://{LOOPBACK if host == '0.0.0.0' else host}:{port}"


def wait_until_ready(url: str, failure: Callable[[], str] = str) -> str:
    """Wait for the server at `url` to answer, unless there is a `failure`. Returns its API's URL."""
    deadline = time.monotonic() + _STARTUP_SECONDS
    while not failure() and time.monotonic() < deadline:
        with (
            contextlib.suppress(OSError),
            contextlib.closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=5)) as api,
        ):
            api.request("GET", "/api/health")
            if api.getresponse().status == 200:
                return f"{url}/api"
        time.sleep(0.1)
    raise TransientError(f"Prefect's server did not start. {failure()} To run without Prefect, add --direct.")


class Server:
    """A Prefect server. It starts at once, in the background, and ends with this process. Port 0 is any free one."""

    def __init__(self, host: str = LOOPBACK, port: int = 0, dashboard: bool = False) -> None:
        from prefect.settings import get_current_settings

        try:
            with socket.create_server((host, port)) as probe:
                self.port = probe.getsockname()[1]
        except OSError as error:
            raise ConfigError(
                f"Cannot listen on {host}:{port}: {os.strerror(error.errno or 0)}. Choose another --port."
            ) from None
        self.url = url_of(host, self.port)
        current = get_current_settings()
        settings = current.to_environment_variables(exclude_unset=True) | {"PREFECT_SERVER_UI_API_URL": "/api"}
        settings["PREFECT_SERVER_UI_ENABLED"] = str(dashboard)
        # By default the dashboard is copied to where Prefect is installed, which a user may not write to.
        settings.setdefault("PREFECT_SERVER_UI_STATIC_DIRECTORY", str(current.home / "ui"))
        self._child, self._failure = Child([], _DEFAULTS | os.environ), ""
        threading.Thread(target=self._run, args=((host, self.port, dashboard, settings),), daemon=True).start()

    def _run(self, arguments: tuple[object, ...]) -> None:
        try:
            self._child.call(_serve, arguments)
        except ShardmillError as error:
            self._failure = str(error)
        self._failure = self._failure or "It stopped."

    def wait_until_ready(self) -> str:
        """Wait for the server to answer, and return its API's URL."""
        return wait_until_ready(self.url, lambda: self._failure)

    def wait_until_stopped(self) -> None:
        """Block for as long as the server runs."""
        while not self._failure:
            time.sleep(0.5)
        raise TransientError(f"Prefect's server has ended. {self._failure}")

    def stop(self) -> None:
        """End the server."""
        self._child.close()


@cache
def embedded_server() -> Server:
    """The one server of a process that has none configured."""
    return Server()
