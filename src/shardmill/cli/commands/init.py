"""`shardmill init`."""

import click

from shardmill.cli.options import Options, command
from shardmill.cli.terminal import on_terminal


@command("name", "label")
@click.argument("source", required=False)
@click.option("--force", is_flag=True, help="Replace an existing shardmill.toml.")
def init(options: Options, source: str | None, force: bool) -> None:
    """Write a commented shardmill.toml with what is detected in SOURCE."""
    from shardmill.ingest.starter import write_starter

    with on_terminal():
        result = write_starter(options.config(source), options.flags["store"], force)
    options.print(result, lambda _: [f"Wrote {result['config']}. `shardmill run` in this folder now uses it."])
