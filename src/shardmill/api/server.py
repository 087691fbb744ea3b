"""Start the server: check its address, load the model, and only then listen."""

import contextlib
import ipaddress
import os
import signal
import socket
from collections.abc import Callable, Iterator

from shardmill.config.load import changed
from shardmill.errors import ConfigError
from shardmill.execution.pools import TENSORFLOW_ENVIRONMENT, require_backend
from shardmill.orchestration.watching import ServersKeeper
from shardmill.schema.settings import Config

TOKEN = "SHARDMILL_API_TOKEN"
_STOP_SECONDS = 20


def serve_model(reference: str, config: Config, host: str, port: int, ready: Callable[[str, str], None]) -> None:
    """Answer until a signal comes. `ready` is given the URL and the run."""
    token = os.environ.get(TOKEN, "").strip() or None
    with _bound(host, port, token) as listener:
        require_backend(config.train.backend)
        os.environ.update(TENSORFLOW_ENVIRONMENT | dict(os.environ), KERAS_BACKEND=config.train.backend)
        with _libraries_silenced():
            import uvicorn

            from shardmill.api.app import app_for
            from shardmill.api.in_use import InUse

            # An upload may unpack to little more than the 64 MB that any file may.
            model = InUse(reference, changed(config, {"limits.expansion": 1}), ServersKeeper())
        options = uvicorn.Config(
            app_for(model, token), log_level="warning", lifespan="off", timeout_graceful_shutdown=_STOP_SECONDS
        )
        server = uvicorn.Server(options)
        # Once it has answered what waits, uvicorn raises the signal again. The last summary is yet to be kept.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, server.handle_exit)
        with model.following():
            listener.listen(options.backlog)
            ready(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}", model.run)
            server.run([listener])


@contextlib.contextmanager
def _libraries_silenced() -> Iterator[None]:
    """Hide the errors that are none, which TensorFlow writes past Python as it starts. Python's own still show."""
    errors = open(os.dup(2), "w", buffering=1, errors="backslashreplace")  # noqa: SIM115 (A library may keep it.)
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stderr(errors):
        if not os.environ.get("SHARDMILL_DEBUG"):
            os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(errors.fileno(), 2)


def _bound(host: str, port: int, token: str | None) -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not (token or ipaddress.ip_address(address[0]).is_loopback):
            raise ConfigError(f"On {host} other machines can ask the model, so set {TOKEN} to a long random secret.")
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError as error:
        raise ConfigError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from None
    return listener
