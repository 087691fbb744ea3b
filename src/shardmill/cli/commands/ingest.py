"""`shardmill ingest`."""

import click

from shardmill.cli import summaries
from shardmill.cli.flow_command import run_flow
from shardmill.cli.options import Options, command


@command("name", "label", "workers")
@click.argument("source", required=False)
def ingest(options: Options, source: str | None) -> None:
    """Convert SOURCE and publish a version, unless nothing changed."""
    run_flow("ingest", options.config_with_source(source), options, summaries.version)
