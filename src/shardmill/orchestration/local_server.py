"""The one server that `ui` and `serve` share, among all that have the same Prefect home.

Servers on one database see each other's runs, but not each other's events, so a Cancel in one would never reach a run
that listens to another. Whoever holds the lock runs the server. The others use it, and wait for the lock.
"""

import contextlib
import json
import threading
import time
from contextvars import copy_context
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout
from prefect.settings import get_current_settings

from shardmill.errors import ConfigError
from shardmill.execution.progress import log
from shardmill.orchestration.server import Server, url_of, wait_until_ready


def _file(suffix: str) -> Path:
    home = get_current_settings().home
    home.mkdir(parents=True, exist_ok=True)
    return home / f"shardmill-server.{suffix}"


class LocalServer:
    """The server that runs, or else a new one at `host` and `port`. `serves` says that it has deployments."""

    def __init__(self, host: str, port: int, serves: bool) -> None:
        self._running = FileLock(_file("lock"), thread_local=False)
        self._server: Server | None = None
        with FileLock(_file("json.lock")):
            if _took(self._running):
                self._server = Server(host, port, dashboard=True)
                port = self._server.port
            else:
                found = json.loads(_file("json").read_text())
                host, port, serves = found["host"], found["port"], serves or found["serves"]
                log.info("Joining the Prefect server that this machine already has, at %s.", url_of(host, port))
                threading.Thread(target=copy_context().run, args=(self._take_over, host, port), daemon=True).start()
            _file("json").write_text(json.dumps({"host": host, "port": port, "serves": serves}))
        self.url = url_of(host, port)

    def _take_over(self, host: str, port: int) -> None:
        self._running.acquire(poll_interval=0.5)
        while self._server is None:
            with contextlib.suppress(ConfigError):  # The last server may hold the port for a moment yet.
                self._server = Server(host, port, dashboard=True)
            time.sleep(0.5)

    def wait_until_ready(self) -> str:
        """Wait for the server to answer, and return its API's URL."""
        return self._server.wait_until_ready() if self._server else wait_until_ready(self.url)

    def wait_until_stopped(self) -> None:
        """Block for as long as there is a server."""
        while self._server is None:
            time.sleep(0.5)
        self._server.wait_until_stopped()

    def stop(self) -> None:
        """End the server, if this process runs it."""
        if self._server:
            self._server.stop()
            self._running.release()


def served_api_url() -> str | None:
    """The server that a `serve` uses, whose automations must hear of what is done by hand too."""
    with contextlib.suppress(OSError), FileLock(_file("json.lock")):  # A home that is read-only has no server.
        running = FileLock(_file("lock"))
        if _took(running):
            running.release()
        elif (found := json.loads(_file("json").read_text()))["serves"]:
            return f"{url_of(found['host'], found['port'])}/api"
    return None


def _took(lock: BaseFileLock) -> bool:
    with contextlib.suppress(Timeout):
        lock.acquire(blocking=False)
    return lock.is_locked
