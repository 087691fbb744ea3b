"""What `ui`, `serve` and `deploy` share."""

import shlex
from collections.abc import Callable
from typing import Any

import click


def address(function: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options --host and --port."""
    function = click.option("--port", type=click.IntRange(0, 65535), default=4200, show_default=True)(function)
    return click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")(function)


def deployed(result: dict[str, Any]) -> list[str]:
    """The lines that say what was registered, and where the dashboard is."""
    lines = [f"Registered {', '.join(result['deployments'])}."] if "deployments" in result else []
    for pool, kind in result.get("workers", {}).items():
        lines.append(f"Start a worker with: prefect worker start --pool {shlex.quote(pool)} --type {kind}")
    return [*lines, f"The dashboard is at {result['dashboard']}"]
