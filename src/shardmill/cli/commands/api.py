"""`shardmill api`."""

import sys

import click

from shardmill.cli.flow_command import quieten_prefect
from shardmill.cli.options import Options, command
from shardmill.cli.terminal import on_terminal
from shardmill.orchestration.mode import run_without_prefect


@command()
@click.argument("reference", metavar="MODEL")
@click.option("--host", default="127.0.0.1", show_default=True, help="Any other needs SHARDMILL_API_TOKEN.")
@click.option("--port", default=8000, type=click.IntRange(0, 65535), show_default=True, help="0 takes a free one.")
def api(options: Options, reference: str, host: str, port: int) -> None:
    """Answer requests over HTTP.

    MODEL is a dataset's name, whose promotions it follows, or a run id.
    """
    from shardmill.api.server import serve_model
    from shardmill.config.resolve import open_store

    def ready(url: str, run: str) -> None:
        options.print({"url": url, "run": run}, lambda _: [f"{run} answers at {url}/predict. To try it: {url}/docs"])
        sys.stdout.flush()

    config = options.config_for_input()
    open_store(config).run(reference)
    quieten_prefect()
    if options.direct:
        run_without_prefect()
    with on_terminal():
        serve_model(reference, config, host, port, ready)
