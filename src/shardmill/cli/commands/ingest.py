"""`shardmill ingest`."""

from dataclasses import replace

import click

from shardmill.cli import summaries
from shardmill.cli.flow_command import run_flow
from shardmill.cli.options import Options, accept_option, command


@command("name", "label", "workers", "corrections")
@click.argument("source", required=False)
@click.option("--dry-run", is_flag=True, help="Only show what would be read, as what, with a few records.")
@click.option("--guess-again", is_flag=True, help="Guess the dataset's recipe afresh, and show how it differs.")
@accept_option
def ingest(options: Options, source: str | None, dry_run: bool, guess_again: bool, accept: bool) -> None:
    """Convert SOURCE and publish a version, unless nothing changed."""
    if guess_again:
        options = replace(options, flags=options.flags | {"ingest.guess_again": True})
    config = options.config_with_source(source)
    if dry_run:
        from shardmill.cli import dry_run as previewing

        previewing.dry_run(config, options, accept)
    else:
        run_flow("ingest", config, options, summaries.version, accept=accept)
