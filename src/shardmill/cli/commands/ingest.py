"""`shardmill ingest`."""

import click

from shardmill.cli import summaries
from shardmill.cli.flow_command import run_flow
from shardmill.cli.options import Options, command


@command("name", "label", "workers", "corrections")
@click.argument("source", required=False)
@click.option("--dry-run", is_flag=True, help="Only show what would be read, as what, with a few records.")
def ingest(options: Options, source: str | None, dry_run: bool) -> None:
    """Convert SOURCE and publish a version, unless nothing changed."""
    config = options.config_with_source(source)
    if dry_run:
        from shardmill.cli import dry_run as previewing

        previewing.dry_run(config, options)
    else:
        run_flow("ingest", config, options, summaries.version)
