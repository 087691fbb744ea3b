"""`shardmill serve`."""

import os
from typing import Any

import click

from shardmill.cli.options import Options, address, command
from shardmill.cli.summaries import deployed
from shardmill.cli.terminal import on_terminal


@command("name", "label", "model", "epochs")
@click.argument("config", nargs=-1)
@address
def serve(options: Options, config: tuple[str, ...], host: str, port: int) -> None:
    """Schedule and run the flows here; to answer requests, see `api`.

    It registers each CONFIG's deployments with Prefect, shows the dashboard, and runs them until it is stopped.
    """
    settings = [options.config_with_source(one) for one in config or [None]]
    os.environ.setdefault("DO_NOT_TRACK", "1")
    from shardmill.deployments import serve as serving

    def announce(result: dict[str, Any]) -> None:
        options.print(result, deployed)
        os.dup2(2, 1)  # From here on there are only the runs' logs.

    with on_terminal():
        serving.serve(settings, host, port, announce)
